"""Running text, where each row holds one window: as independent chunks, or as lanes read window by window."""

from abc import abstractmethod
from typing import NamedTuple

import numpy as np

from ..basics.arrays import Array, offsets_of
from ..basics.shuffling import shuffled_at
from .base import Batching, Plan


class Windows(NamedTuple):
    """Each array is `[steps, rows]`."""

    starts: Array
    """Where the window's first input lies in the corpus."""
    lengths: Array
    """How many inputs it has. The rest of the row is padding."""
    context: Array
    """How many of the first inputs are read but not scored."""

    @property
    def targets(self) -> Array:
        return np.asarray((self.lengths - self.context).sum(1))


class WindowPlan(Plan):
    def __init__(self, seq_len: int, batching: Batching, available: int) -> None:
        """`available` is the number of targets that the text holds."""
        self.seq_len, self.rows = seq_len, batching.rows or 1
        self.last_width = seq_len
        """The last batch may be narrower than the others, rather than padded."""
        self.batching, self._available = batching, available

    @abstractmethod
    def windows(self, epoch: int, steps: Array) -> Windows: ...

    @abstractmethod
    def resets(self, steps: Array) -> Array:
        """For each step, whether its windows begin anew rather than continue those before."""

    @abstractmethod
    def served(self) -> tuple[int, int]:
        """An epoch's number of targets, and of inputs."""

    def targets(self, epoch: int, steps: Array) -> Array:
        return self.windows(epoch, steps).targets

    def tokens(self) -> int:
        return self.served()[1]

    def padding(self) -> float:
        positions = self.rows * ((self.steps - 1) * self.seq_len + self.last_width)
        return 1 - self.served()[1] / positions if self.steps else 0.0

    def left_out(self) -> dict[str, int]:
        return {"targets in the tail (drop_last)": self._available - self.served()[0]}


class ChunkPlan(WindowPlan):
    """Each span is cut into windows `stride` apart. Where they overlap, the later one reads but doesn't score."""

    has_independent_steps = True

    def __init__(self, spans: tuple[Array, Array], seq_len: int, stride: int, batching: Batching) -> None:
        self._span_starts, self._span_lengths = spans
        super().__init__(seq_len, batching, int(self._span_lengths.sum()))
        self._stride = stride
        further = -(-np.maximum(self._span_lengths - seq_len, 0) // stride)
        self._overlap = int(further.sum()) * (seq_len - stride)
        # Only training drops the tail, and there windows don't overlap.
        counts = self._span_lengths // seq_len if batching.drop_last else (self._span_lengths > 0) + further
        self._first_windows = offsets_of(counts)
        self._count = int(self._first_windows[-1])
        self.steps = batching.steps_for(self._count, self.rows)
        self.spare_rows = max(self.steps * self.rows - self._count, 0)

    def windows(self, epoch: int, steps: Array) -> Windows:
        places = (steps[:, None] * self.rows + np.arange(self.rows)).ravel()
        real = places < self._count
        numbers = places * real
        if (key := self.batching.key(epoch, "windows")) is not None:
            numbers = shuffled_at(numbers, self._count, key)
        span = np.searchsorted(self._first_windows, numbers, "right") - 1 if len(self._span_starts) > 1 else 0
        within = (numbers - self._first_windows[span]) * self._stride
        lengths = np.minimum(self._span_lengths[span] - within, self.seq_len) * real
        context = ((within > 0) & real) * (self.seq_len - self._stride)
        return Windows(*(v.reshape(len(steps), -1) for v in (self._span_starts[span] + within, lengths, context)))

    def resets(self, steps: Array) -> Array:
        return np.ones(len(steps), bool)

    def served(self) -> tuple[int, int]:
        targets = self.steps * self.rows * self.seq_len if self.batching.drop_last else self._available
        return targets, targets + self._overlap


class LanePlan(WindowPlan):
    """One span in contiguous lanes. A lane starts with the last target of the lane before, so none is lost.

    With `drop_last` the lanes are the classic ones instead: equal, disjoint, and without padding.
    """

    def __init__(self, spans: tuple[Array, Array], seq_len: int, batching: Batching) -> None:
        start, available = int(spans[0][0]), int(spans[1][0])
        super().__init__(seq_len, batching, available)
        lanes = np.arange(self.rows)
        if batching.drop_last:
            tokens = (available + 1) // self.rows
            self._lane_starts, self._lane_lengths = start + lanes * tokens, np.full(self.rows, max(tokens - 1, 0))
            self.last_width = (tokens - 1) % seq_len or seq_len
        else:
            self._lane_lengths = available // self.rows + (lanes < available % self.rows)
            self._lane_starts = start + offsets_of(self._lane_lengths)[:-1]
        self.steps = -(-int(self._lane_lengths[0]) // seq_len)

    def windows(self, epoch: int, steps: Array) -> Windows:
        passed = steps[:, None] * self.seq_len
        lengths = np.clip(self._lane_lengths - passed, 0, self.seq_len)
        return Windows(self._lane_starts + passed, lengths, np.zeros_like(lengths))

    def resets(self, steps: Array) -> Array:
        return np.asarray(steps == 0)

    def served(self) -> tuple[int, int]:
        targets = int(self._lane_lengths.sum())
        return targets, targets
