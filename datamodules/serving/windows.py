"""Batches in which each row is one window of running text."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..basics.arrays import Array
from ..corpus.corpus import Corpus
from ..plans.mixed_rows import MixedWindowPlan
from ..plans.windows import WindowPlan
from .base import Server
from .batches import UNSCORED, LMBatch
from .copying import SLAB_TOKENS, lm_batches
from .dealing import Placement, with_filler

_ROWS_PLANNED_AT_ONCE = 1 << 14


class WindowServer(Server):
    plan: WindowPlan | MixedWindowPlan

    def __init__(
        self,
        plan: WindowPlan | MixedWindowPlan,
        corpus: Corpus,
        pad: int,
        skipped: dict[str, int] | None = None,
        *,
        indexed: bool,
    ) -> None:
        super().__init__(plan, skipped)
        self._corpus, self._pad, self._indexed = corpus, pad, indexed

    def batches(self, epoch: int, first: int, placement: Placement) -> Iterator[LMBatch]:
        plan, hand = self.plan, placement.block_of(self.plan.rows)
        at_once = max(_ROWS_PLANNED_AT_ONCE // plan.rows, 1)
        for begin in range(first, plan.steps, at_once):
            steps = np.arange(begin, min(begin + at_once, plan.steps))
            batches = self._gathered(epoch, steps, hand.rows)
            if hand.real < len(hand.rows):
                batches = (with_filler(batch, hand, {"inputs": self._pad}) for batch in batches)
            if plan.last_width < plan.seq_len and steps[-1] == plan.steps - 1:
                batches = map(self._narrowed, batches, steps.tolist())
            yield from batches

    def _gathered(self, epoch: int, steps: Array, rows: Array) -> Iterator[LMBatch]:
        windows, width = self.plan.windows(epoch, steps), self.plan.seq_len
        totals, resets = windows.targets.tolist(), self.plan.resets(steps)[:, None]
        starts, lengths, context = (values.take(rows, 1) for values in windows)
        ragged = ((lengths - context).min(1) < width).tolist()
        at_once, read = max(SLAB_TOKENS // (len(rows) * width), 1), self._corpus.reader(starts, width + 1)
        for offset in range(0, len(steps), at_once):
            slab = slice(offset, offset + at_once)
            ids = read(slab, width + 1)  # [steps, rows, width + 1]
            inputs, targets = ids[..., :-1].astype(np.int64), ids[..., 1:].astype(np.int64)
            reset = np.zeros(inputs.shape, bool)
            reset[:, :, 0] = resets[slab]
            if any(ragged[slab]):
                columns = np.arange(width)
                beyond = columns >= lengths[slab, :, None]
                inputs[beyond] = self._pad
                targets[beyond | (columns < context[slab, :, None])] = UNSCORED
            index = None
            if self._indexed:
                index = np.where(targets == UNSCORED, -1, starts[slab, :, None] + np.arange(1, width + 1))
            yield from lm_batches(inputs, targets, reset, totals[slab], None, index)

    def _narrowed(self, batch: LMBatch, step: int) -> LMBatch:
        if step < self.plan.steps - 1:
            return batch
        width = self.plan.last_width
        inputs, targets, reset = (rows[:, :width].contiguous() for rows in (batch.inputs, batch.targets, batch.reset))
        return replace(batch, inputs=inputs, targets=targets, reset=reset)
