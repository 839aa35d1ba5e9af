"""Mixtures in which each row of a step may come from another corpus."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..basics.arrays import Array, every_place, offsets_of
from .base import Plan
from .mixing import Draw, MixedPlan, Mixing, T
from .packed import Filling
from .windows import Windows


class Joining(NamedTuple):
    """How the corpora lie end to end."""

    bases: Array
    prefixed: Sequence[bool]
    """Whose records begin with a token that isn't stored."""


class MixedRowPlan(MixedPlan[T]):
    def __init__(self, plans: Sequence[Plan], mixing: Mixing, seq_len: int, joining: Joining) -> None:
        super().__init__(plans, mixing, seq_len)
        self.seq_len = self.last_width = seq_len
        self._bases, self._prefixed = joining


class MixedWindowPlan(MixedRowPlan[Array]):
    def windows(self, epoch: int, steps: Array) -> Windows:
        return Windows(*np.concatenate([each[:, chosen] for _, each, chosen in self._covering(epoch, steps)], 1))

    def resets(self, steps: Array) -> Array:
        return np.ones(len(steps), bool)

    def targets(self, epoch: int, steps: Array) -> Array:
        return self.windows(epoch, steps).targets

    def _laid_out(self, draws: Iterator[Draw], slots: int) -> Array:
        fields = np.zeros((len(Windows._fields), slots), np.int64)
        for draw in draws:
            windows = draw.plan.windows(draw.epoch, draw.steps)
            fields[0, draw.slots] = windows.starts[:, 0] + self._bases[draw.corpus]
            fields[1, draw.slots] = windows.lengths[:, 0]
        return fields.reshape(len(fields), -1, self.rows)


class _Rows(NamedTuple):
    """The runs of slot n are the `counts[n]` from `firsts[n]` on. Their `places` count from the start of their row."""

    runs: list[Array]
    firsts: Array
    counts: Array
    targets: Array


class MixedPackedPlan(MixedRowPlan[_Rows]):
    def filling(self, epoch: int, steps: Array, rows: Array, *, indexed: bool = False) -> tuple[Filling, Array]:
        found, passed = [], 0
        for _, stretch, chosen in self._covering(epoch, steps):
            firsts, counts = stretch.firsts[chosen, rows].ravel(), stretch.counts[chosen, rows].ravel()
            wanted = every_place(firsts, counts)
            runs = Filling(*(values.take(wanted) for values in stretch.runs))
            runs.places[:] += np.repeat(np.arange(passed, passed := passed + len(counts)) * self.seq_len, counts)
            found.append(runs[:5])
        filling = Filling(*(map(np.concatenate, zip(*found, strict=True)) if found[1:] else found[0]))
        return filling, self.targets(epoch, steps)

    def targets(self, epoch: int, steps: Array) -> Array:
        return np.concatenate([stretch.targets[chosen] for _, stretch, chosen in self._covering(epoch, steps)])

    def _laid_out(self, draws: Iterator[Draw], slots: int) -> _Rows:
        found, only_row, passed = [], np.zeros(1, np.int64), 0
        firsts, counts, targets = np.empty((3, slots), np.int64)
        for draw in draws:
            runs, targets[draw.slots] = draw.plan.filling(draw.epoch, draw.steps, only_row)
            rows, columns = np.divmod(runs.places, self.seq_len)
            counts[draw.slots] = own_counts = np.bincount(rows, minlength=len(draw.slots))
            firsts[draw.slots], passed = passed + offsets_of(own_counts)[:-1], passed + len(rows)
            opens = runs.opens & self._prefixed[draw.corpus]
            found.append((runs.starts + self._bases[draw.corpus], runs.lengths, columns, runs.resets, opens))
        firsts, counts, targets = (values.reshape(-1, self.rows) for values in (firsts, counts, targets))
        return _Rows(list(map(np.concatenate, zip(*found, strict=True))), firsts, counts, targets.sum(1))
