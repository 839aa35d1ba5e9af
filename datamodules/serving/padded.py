"""Batches with one record in each row, which are only as wide as their longest."""

from collections.abc import Iterator
from itertools import pairwise, repeat, starmap

import numpy as np
from torch import from_numpy

from ..basics.arrays import Array, offsets_of
from ..corpus.corpus import Corpus
from ..plans.packed import Pieces
from ..plans.pairs import PairPlan
from .base import Server
from .batches import LMBatch
from .dealing import Placement, with_filler
from .grouped import hands_of, inputs_and_targets


class PaddedServer(Server):
    """Its plan groups the `pieces` as it would pairs that have no sources."""

    plan: PairPlan

    def __init__(
        self, plan: PairPlan, pieces: Pieces, corpus: Corpus, pad: int, skipped: dict[str, int], *, indexed: bool
    ) -> None:
        super().__init__(plan, skipped)
        self._pieces, self._corpus, self._pad, self._indexed = pieces, corpus, pad, indexed

    def batches(self, epoch: int, first: int, placement: Placement) -> Iterator[LMBatch]:
        for hands, totals in hands_of(self.plan, epoch, first, placement):
            batches = self._padded([hand.rows for hand in hands], totals)
            yield from map(with_filler, batches, hands, repeat({"inputs": self._pad}))

    def _padded(self, groups: list[Array], totals: list[int]) -> Iterator[LMBatch]:
        """A batch of each group of pieces. All are looked up together, which is faster."""
        pieces, offsets = np.concatenate(groups), offsets_of(list(map(len, groups)))
        records, starts, sizes, _, opens = (values.take(pieces) for values in self._pieces)
        widths = np.maximum.reduceat(sizes, offsets[:-1]).tolist()
        read, columns = self._corpus.ids.reader(starts, max(widths) + 1), np.arange(max(widths))
        for own, width, total in zip(starmap(slice, pairwise(offsets.tolist())), widths, totals, strict=True):
            beyond = columns[:width] >= sizes[own, None]
            inputs, targets = inputs_and_targets(read(own, width + 1), beyond, self._pad)
            if self._corpus.prefix:
                inputs[opens[own], 0] = self._corpus.prefix[0]
            reset = np.zeros(inputs.shape, bool)
            reset[:, 0] = True
            index = from_numpy(np.where(beyond, -1, records[own, None])) if self._indexed else None
            yield LMBatch(from_numpy(inputs), from_numpy(targets), from_numpy(reset), total, index=index)

    def left_out(self) -> dict[str, int]:
        return {reason.replace("pairs", "records"): count for reason, count in super().left_out().items()}
