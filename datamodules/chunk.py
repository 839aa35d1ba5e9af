"""Shuffled, independent windows of running text."""

from typing import Any

from .basics.errors import DataError, check_count
from .basics.options import with_flat_options
from .corpus.layouts import RunningText
from .corpus.part import Part
from .formats.registry import Data
from .language import LMDataModule
from .plans.mixed_rows import MixedWindowPlan
from .plans.windows import ChunkPlan
from .serving.base import Request, Server
from .serving.mixing import RowMixer
from .serving.windows import WindowServer


@with_flat_options
class ChunkDataModule(LMDataModule):
    """Cuts running text into fixed windows, and serves them in a new order every epoch."""

    plan_name = "chunks"
    layout = RunningText()
    default_tokenizer = "char"

    def __init__(
        self, train: Data | None = None, *, shuffle_split: bool = False, eval_stride: int | None = None, **options: Any
    ) -> None:
        """Cut running text into fixed windows.

        Args:
            shuffle_split: Split the chunks at random, rather than hold out the end of the text.
            eval_stride: Outside training, start windows this far apart and score only the new targets, so that each
                has at least `seq_len - eval_stride` tokens of context.
        """
        self.shuffle_split, self.eval_stride = shuffle_split, eval_stride
        super().__init__(train, **options)
        check_count(eval_stride=eval_stride)
        if eval_stride is not None and eval_stride > self.seq_len:
            raise DataError(f"`eval_stride` ({eval_stride}) would skip targets. Keep it to `seq_len` ({self.seq_len}).")

    def _split_chunk(self) -> int | None:
        return self.seq_len if self.shuffle_split else None

    def plan_options(self) -> dict[str, Any]:
        return {"seq_len": self.seq_len}

    def row_mixer(self) -> RowMixer:
        return RowMixer(MixedWindowPlan, WindowServer, self.seq_len, self._pad)

    def make_server(self, part: Part, request: Request) -> Server:
        stride = self.seq_len if request.training else self.eval_stride or self.seq_len
        plan = ChunkPlan(part.spans(joined=self.shuffle_split), self.seq_len, stride, request.batching)
        return WindowServer(plan, part.corpora[0], self._pad, indexed=request.predicting)
