"""Batches in which only some of the tokens are scored."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from ..basics.arrays import Array
from ..basics.spread import Spread
from ..corpus.corpus import Corpus
from ..corpus.part import Part
from ..plans.base import Plan
from .base import MakeServer, Request, Server
from .batches import UNSCORED, LMBatch
from .dealing import Placement


def with_labels(make: MakeServer, part: Part, request: Request) -> Server:
    return scoring_only(make(part, request), part.corpora[0], part.prepared.scored)


def scoring_only(server: Server, corpus: Corpus, scored: Spread | None) -> Server:
    """A second server gathers the marks of the scored tokens, by the same plan, as if they were ids."""
    if scored is None:
        return server
    return _ScoredServer(server, server.reading(replace(corpus, ids=scored, prefix=(0,) * len(corpus.prefix))))


class _ScoredPlan(Plan):
    def __init__(self, marks: Any) -> None:
        self._marks, self.steps = marks, marks.plan.steps
        self.has_independent_steps = marks.plan.has_independent_steps
        self.is_endless, self.spare_rows = marks.plan.is_endless, marks.plan.spare_rows

    def totals(self, epoch: int, first: int) -> Iterator[int]:
        """Of all ranks' rows."""
        every_row = self._marks.batches(epoch, first, Placement(0, 1))
        return (int(np.count_nonzero(batch.targets.numpy() == 1)) for batch in every_row)

    def targets(self, epoch: int, steps: Array) -> Array:
        return np.fromiter(islice(self.totals(epoch, int(steps[0])), len(steps)), np.int64)

    def tokens(self) -> int:
        return int(self._marks.plan.tokens())

    def padding(self) -> float:
        return float(self._marks.plan.padding())

    def left_out(self) -> dict[str, int]:
        return dict(self._marks.left_out())


class _ScoredServer(Server):
    plan: _ScoredPlan

    def __init__(self, ids: Any, marks: Any) -> None:
        super().__init__(_ScoredPlan(marks))
        self._ids, self._marks = ids, marks

    def batches(self, epoch: int, first: int, placement: Placement) -> Iterator[LMBatch]:
        own = (server.batches(epoch, first, placement) for server in (self._ids, self._marks))
        totals = self.plan.totals(epoch, first) if placement.devices > 1 else None
        for batch, marks in zip(*own, strict=True):
            unscored = marks.targets.numpy() != 1
            np.putmask(batch.targets.numpy(), unscored, UNSCORED)
            if batch.index is not None:
                np.putmask(batch.index.numpy(), unscored, -1)
            batch.total_targets = next(totals) if totals else unscored.size - int(np.count_nonzero(unscored))
            yield batch
