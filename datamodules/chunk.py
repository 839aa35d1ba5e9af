"""Shuffled, independent windows of running text."""

from typing import Any

from .corpus.part import Part
from .errors import DataError, check_count
from .language import LMDataModule
from .plans.base import Dealing, Plan
from .plans.windows import ChunkPlan


class ChunkDataModule(LMDataModule):
    """Cuts running text into fixed windows, and serves them in a new order every epoch."""

    layout = "running"
    default_tokenizer = "char"

    def __init__(
        self, train: Any = None, *, shuffle_split: bool = False, eval_stride: int | None = None, **options: Any
    ) -> None:
        """Cut running text into fixed windows.

        Args:
            shuffle_split: Deal shuffled windows to the splits, rather than three contiguous stretches.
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

    def _plan_options(self) -> dict[str, Any]:
        return {"layout": "chunks", "seq_len": self.seq_len}

    def _make_plan(self, part: Part, dealing: Dealing, *, training: bool) -> Plan:
        stride = self.seq_len if training else self.eval_stride or self.seq_len
        spans = part.spans(joined=self.shuffle_split)
        return ChunkPlan(part.corpora[0].ids, spans, self.seq_len, stride, self._pad, dealing)
