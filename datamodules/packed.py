"""Sequences of any length, end to end in lanes."""

from typing import Any

from .basics.errors import DataError, check_count
from .basics.options import with_flat_options
from .corpus.layouts import Records
from .corpus.part import Part
from .formats.registry import Data
from .language import LMDataModule
from .plans.mixed_rows import MixedPackedPlan
from .plans.packed import PackedLanePlan, PackedRowPlan, Pieces
from .serving.base import Request, Server
from .serving.mixing import RowMixer
from .serving.packed import PackedServer


@with_flat_options
class PackedDataModule(LMDataModule):
    """Fills lanes with shuffled sequences, each once an epoch, with `reset` at every start."""

    plan_name = "packed"
    layout = Records()

    def __init__(
        self,
        train: Data | None = None,
        *,
        separator: bool = False,
        whole: bool = False,
        max_len: int | None = None,
        **options: Any,
    ) -> None:
        """Fill lanes with sequences.

        Args:
            separator: Put a blank, unscored step before each sequence.
            whole: Fit whole sequences into rows, cutting only those longer than `seq_len`. For models without state.
            max_len: Leave records with more tokens than this, BOS and EOS aside, out of training.
        """
        check_count(max_len=max_len)
        self.separator, self.whole, self.max_len = separator, whole, max_len
        super().__init__(train, **options)
        if separator and whole and self.seq_len < 2:
            raise DataError("With `whole`, a row must hold a separator and an input. Raise `seq_len`.")

    def _special_tokens(self) -> tuple[str, ...]:
        return (*super()._special_tokens(), "pad") if self.separator else super()._special_tokens()

    def plan_options(self) -> dict[str, Any]:
        return {"seq_len": self.seq_len, "separator": self.separator, "whole": self.whole, "max_len": self.max_len}

    def row_mixer(self) -> RowMixer | None:
        return RowMixer(MixedPackedPlan, PackedServer, self.seq_len, self._pad) if self.whole else None

    def _check_can_mix(self) -> None:
        if not self.whole:
            raise DataError(
                "Packed lanes carry a model's state from batch to batch, so they can't serve a mixture. "
                "Pass whole=True, or give `train` a list of the sources to read them as one corpus."
            )

    def make_server(self, part: Part, request: Request) -> Server:
        corpus, (starts, lengths), (tokens,) = part.corpora[0], part.bounds[0], part.text_lengths()
        # A blank line gets its prediction like any other.
        short = tokens < (int(not request.predicting) if corpus.frame_size else 2)
        long = tokens > (self.max_len if request.training and self.max_len else tokens)
        skipped = {
            "blank lines" if corpus.frame_size else "sequences too short for a target": int(short.sum()),
            "records longer than max_len": int(long.sum()),
        }
        kept = ~short & ~long
        pieces = Pieces.of_records(part.records[kept], starts[kept], lengths[kept] - 1, separator=self.separator)
        plan = (PackedRowPlan if self.whole else PackedLanePlan)(pieces, self.seq_len, request.batching)
        return PackedServer(plan, corpus, self._pad, skipped, indexed=request.predicting)
