"""Running text, as independent windows or as lanes read window by window."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..arrays import Array, offsets_of
from ..batches import UNSCORED, LMBatch
from .base import Dealing, Plan
from .gather import SLAB_TOKENS, RowReader, lm_batches
from .order import shuffled_at

_ROWS_PLANNED_AT_ONCE = 1 << 14


class Windows(NamedTuple):
    """`[steps, rows]`: where each window starts, how many inputs it has, and how many of them are context only."""

    starts: Array
    lengths: Array
    context: Array


class WindowPlan(Plan):
    def __init__(self, ids: Array, seq_len: int, pad: int, dealing: Dealing, available: int) -> None:
        self.dealing = dealing
        self._read = RowReader(ids)
        self._seq_len, self._pad, self._available = seq_len, pad, available
        self._rows = dealing.rows or 1

    @abstractmethod
    def _windows(self, epoch: int, steps: Array) -> Windows: ...

    @abstractmethod
    def _mark_resets(self, reset: Array, first: int) -> None: ...

    @abstractmethod
    def _served(self) -> tuple[int, int]:
        """An epoch's targets, and its inputs."""

    def targets(self, epoch: int, steps: Array) -> Array:
        windows = self._windows(epoch, steps)
        return np.asarray((windows.lengths - windows.context).sum(1))

    def padding(self) -> float:
        return 1 - self._served()[1] / max(self.steps * self._rows * self._seq_len, 1)

    def left_out(self) -> dict[str, int]:
        return {"targets in the tail (drop_last)": self._available - self._served()[0]}

    def batches(self, epoch: int, first: int, rank: int) -> Iterator[LMBatch]:
        at_once = max(SLAB_TOKENS // (self.dealing.rows_each * self._seq_len), 1)
        planned = max(_ROWS_PLANNED_AT_ONCE // self._rows, 1)
        for begin in range(first, self.steps, planned):
            windows = self._windows(epoch, np.arange(begin, min(begin + planned, self.steps)))
            totals = (windows.lengths - windows.context).sum(1).tolist()
            if filler := self.dealing.rows_each * self.dealing.devices - self._rows:
                windows = Windows(*(np.pad(values, ((0, 0), (0, filler))) for values in windows))
            starts, lengths, context = (np.ascontiguousarray(rows[:, self.dealing.share(rank)]) for rows in windows)
            ragged = ((lengths - context).min(1) < self._seq_len).tolist()
            for offset in range(0, len(totals), at_once):
                slab = slice(offset, offset + at_once)
                rows = self._read(starts[slab], self._seq_len + 1)
                inputs, targets = rows[..., :-1].astype(np.int64), rows[..., 1:].astype(np.int64)
                reset = np.zeros(inputs.shape, bool)
                self._mark_resets(reset, begin + offset)
                if any(ragged[slab]):
                    columns = np.arange(self._seq_len)
                    beyond = columns >= lengths[slab, :, None]
                    inputs[beyond] = self._pad
                    targets[beyond | (columns < context[slab, :, None])] = UNSCORED
                index = None
                if self.dealing.indexed:
                    index = np.where(targets == UNSCORED, -1, starts[slab, :, None] + np.arange(1, self._seq_len + 1))
                yield from lm_batches(inputs, targets, reset, totals[slab], None, index)


class ChunkPlan(WindowPlan):
    """Each span is cut into windows `stride` apart. Where they overlap, the later one reads but doesn't score."""

    def __init__(
        self, ids: Array, spans: tuple[Array, Array], seq_len: int, stride: int, pad: int, dealing: Dealing
    ) -> None:
        self._span_starts, self._span_lengths = spans
        super().__init__(ids, seq_len, pad, dealing, int(self._span_lengths.sum()))
        self._stride = stride
        further = -(-np.maximum(self._span_lengths - seq_len, 0) // stride)
        self._first_windows = offsets_of((self._span_lengths > 0) + further)
        self._count = int(self._first_windows[-1])
        self._overlap = int(further.sum()) * (seq_len - stride)
        if dealing.drop_last:  # training, where windows don't overlap: only whole ones count
            self._first_windows = offsets_of(self._span_lengths // seq_len)
            self._count = int(self._first_windows[-1])
        self.steps = self._count // self._rows if dealing.drop_last else -(-self._count // self._rows)

    def _windows(self, epoch: int, steps: Array) -> Windows:
        places = (steps[:, None] * self._rows + np.arange(self._rows)).ravel()
        real = places < self._count
        numbers = places * real
        if (key := self.dealing.key(epoch, "windows")) is not None:
            numbers = shuffled_at(numbers, self._count, key)
        span = np.searchsorted(self._first_windows, numbers, "right") - 1 if len(self._span_starts) > 1 else 0
        within = (numbers - self._first_windows[span]) * self._stride
        lengths = np.minimum(self._span_lengths[span] - within, self._seq_len) * real
        context = ((within > 0) & real) * (self._seq_len - self._stride)
        return Windows(*(v.reshape(len(steps), -1) for v in (self._span_starts[span] + within, lengths, context)))

    def _mark_resets(self, reset: Array, first: int) -> None:
        reset[:, :, 0] = True

    def _served(self) -> tuple[int, int]:
        targets = self.steps * self._rows * self._seq_len if self.dealing.drop_last else self._available
        return targets, targets + self._overlap


class StreamPlan(WindowPlan):
    """One span in contiguous lanes. A lane starts with the last target of the lane before, so none is lost.

    With `drop_last` the lanes are the classic ones instead: equal, disjoint, and without padding.
    """

    def __init__(self, ids: Array, spans: tuple[Array, Array], seq_len: int, pad: int, dealing: Dealing) -> None:
        start, available = int(spans[0][0]), int(spans[1][0])
        super().__init__(ids, seq_len, pad, dealing, available)
        lanes = np.arange(self._rows)
        if dealing.drop_last:
            tokens = (available + 1) // self._rows
            self._lane_starts, self._lane_lengths = start + lanes * tokens, np.full(self._rows, max(tokens - 1, 0))
        else:
            self._lane_lengths = available // self._rows + (lanes < available % self._rows)
            self._lane_starts = start + offsets_of(self._lane_lengths)[:-1]
        self.steps = -(-int(self._lane_lengths[0]) // seq_len)

    def batches(self, epoch: int, first: int, rank: int) -> Iterator[LMBatch]:
        batches = super().batches(epoch, first, rank)
        return map(self._without_padding, batches) if self.dealing.drop_last else batches

    def padding(self) -> float:
        return 0.0 if self.dealing.drop_last else super().padding()

    def _without_padding(self, batch: LMBatch) -> LMBatch:
        if (width := batch.total_targets // self._rows) == self._seq_len:
            return batch
        inputs, targets, reset = (rows[:, :width].contiguous() for rows in (batch.inputs, batch.targets, batch.reset))
        return LMBatch(inputs, targets, reset, batch.total_targets)

    def _windows(self, epoch: int, steps: Array) -> Windows:
        passed = steps[:, None] * self._seq_len
        lengths = np.clip(self._lane_lengths - passed, 0, self._seq_len)
        return Windows(self._lane_starts + passed, lengths, np.zeros_like(lengths))

    def _mark_resets(self, reset: Array, first: int) -> None:
        if first == 0:
            reset[0, :, 0] = True

    def _served(self) -> tuple[int, int]:
        targets = int(self._lane_lengths.sum())
        return targets, targets
