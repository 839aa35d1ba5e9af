"""Serves a run's rows in their planned order, but in steps of another size."""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np
from torch import from_numpy

from ..basics.arrays import Array
from ..plans.base import Plan
from .base import Server
from .batches import Batch
from .dealing import Hand, Placement, or_filler, with_filler


class Regrouping(NamedTuple):
    planned_rows: int
    rows: int
    has_fixed_shape: bool
    """Otherwise a planned step may have fewer rows and any width, and `rows` must divide `planned_rows`."""
    used: tuple[int, int] | None = None
    """An epoch, and how many of its rows were trained on before the change. They aren't served again."""


class _RegroupedPlan(Plan):
    has_independent_steps = True

    def __init__(self, planned: Server, regrouping: Regrouping) -> None:
        self._planned, self._regrouping, self.is_endless = planned, regrouping, planned.plan.is_endless
        self._all_rows = planned.plan.steps * regrouping.planned_rows - planned.plan.spare_rows
        self.steps = -(-self._all_rows // regrouping.rows)

    def contents(self, epoch: int, first: int) -> Iterator[tuple[list[Batch], Array, int]]:
        """For each step: the planned batches that it draws on, its rows among theirs, and its number of targets."""
        planned_rows, rows, _, used = self._regrouping
        unused, held = used[1] if used and used[0] == epoch else 0, list[Batch]()
        first_held = first * rows // planned_rows
        coming = self._planned.batches(epoch, first_held, Placement(0, 1))
        for step in range(first, self.steps):
            start, stop = step * rows, min((step + 1) * rows, self._all_rows)
            held, first_held = held[start // planned_rows - first_held :], start // planned_rows
            held += islice(coming, -(-stop // planned_rows) - first_held - len(held))
            targets = np.concatenate([batch.mask.sum(1).numpy() for batch in held])
            own = np.arange(max(start, unused), stop) - first_held * planned_rows
            own = own[own < len(targets)]
            yield held, own, int(targets[own].sum())

    def targets(self, epoch: int, steps: Array) -> Array:
        return np.array([total for *_, total in islice(self.contents(epoch, int(steps[0])), len(steps))])

    def tokens(self) -> int:
        return self._planned.plan.tokens()

    def padding(self) -> float:
        return self._planned.plan.padding()

    def left_out(self) -> dict[str, int]:
        return self._planned.left_out()


class RegroupedServer(Server):
    plan: _RegroupedPlan

    def __init__(self, planned: Server, regrouping: Regrouping) -> None:
        super().__init__(_RegroupedPlan(planned, regrouping))
        self._regrouping = regrouping

    def batches(self, epoch: int, first: int, placement: Placement) -> Iterator[Batch]:
        each = self._regrouping.rows // placement.devices
        for held, rows, total in self.plan.contents(epoch, first):
            own = rows[placement.rank * each :][:each]
            if self._regrouping.has_fixed_shape:
                hand = Hand(np.pad(own, (0, each - len(own))), len(own))
            else:
                hand = or_filler(own, np.zeros(1, np.int64))
            batch = with_filler(type(held[0]).of_rows(held, from_numpy(hand.rows)), hand, {})
            batch.total_targets = total
            yield batch
