"""Batches with one record in each row, which are only as wide as their longest."""

from collections.abc import Iterator

import numpy as np

from ..corpus.corpus import Corpus
from ..plans.packed import Filling, Pieces
from ..plans.pairs import PairPlan
from .batches import LMBatch
from .dealing import Placement, or_filler, with_filler
from .packed import RunServer


class PaddedServer(RunServer):
    """Its plan groups the `pieces` as it would pairs that have no sources."""

    plan: PairPlan

    def __init__(
        self, plan: PairPlan, pieces: Pieces, corpus: Corpus, pad: int, skipped: dict[str, int], *, indexed: bool
    ) -> None:
        super().__init__(plan, corpus, pad, skipped, indexed=indexed)
        self._pieces = pieces

    def batches(self, epoch: int, first: int, placement: Placement) -> Iterator[LMBatch]:
        groups = self.plan.groups(epoch)
        for step in range(first, self.plan.steps):
            hand = or_filler((group := groups.at(step))[placement.rank :: placement.devices], group)
            records, starts, sizes, _, opens = (values[hand.rows] for values in self._pieces)
            rows, width = len(sizes), int(sizes.max())
            places, resets = np.arange(rows) * width, np.ones(rows, bool)
            runs = Filling(starts, sizes, places, resets, opens, records if self._indexed else None)
            (batch,) = self._gathered(runs, (1, rows, width), self.plan.targets(epoch, np.array([step])), 1)
            yield with_filler(batch, hand, {"inputs": self._pad})

    def left_out(self) -> dict[str, int]:
        return {reason.replace("pairs", "records"): count for reason, count in super().left_out().items()}
