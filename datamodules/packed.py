"""Sequences of any length, end to end in lanes."""

from typing import Any

from .corpus.part import Part
from .errors import DataError, check_count
from .language import LMDataModule
from .plans.base import Dealing, Plan
from .plans.packed import PackedPlan


class PackedDataModule(LMDataModule):
    """Fills lanes with shuffled sequences, each once an epoch, with `reset` at every start."""

    layout = "sequences"

    def __init__(
        self,
        train: Any = None,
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
            max_len: Leave records with more tokens than this, marks aside, out of training.
        """
        check_count(max_len=max_len)
        self.separator, self.whole, self.max_len = separator, whole, max_len
        super().__init__(train, **options)
        if separator and whole and self.seq_len < 2:
            raise DataError("With `whole`, a row must hold a separator and an input. Raise `seq_len`.")

    def _marks(self) -> tuple[str, ...]:
        return (*super()._marks(), "pad") if self.separator else super()._marks()

    def _plan_options(self) -> dict[str, Any]:
        options = {"seq_len": self.seq_len, "separator": self.separator, "whole": self.whole, "max_len": self.max_len}
        return {"layout": "packed", **options}

    def _make_plan(self, part: Part, dealing: Dealing, *, training: bool) -> Plan:
        corpus = part.corpora[0]
        tokens = corpus.lengths(part.records) - 2 * part.framed
        # A blank line gets its prediction like any other.
        short = tokens < (int(not dealing.indexed) if part.framed else 2)
        long = tokens > (self.max_len if training and self.max_len else tokens)
        skipped = {
            "blank lines" if part.framed else "sequences too short for a target": int(short.sum()),
            "records longer than max_len": int(long.sum()),
        }
        return PackedPlan(
            corpus,
            part.records[~short & ~long],
            self.seq_len,
            0 if corpus.ids.dtype.kind == "f" else self._pad,
            dealing,
            separator=self.separator,
            whole=self.whole,
            skipped=skipped,
        )
