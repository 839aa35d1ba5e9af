"""Which of a step's rows each rank gets. A rank that is short of rows gets filler, never a second copy."""

from collections.abc import Mapping
from typing import NamedTuple, TypeVar

import numpy as np

from ..basics.arrays import Array
from .batches import UNSCORED, Batch

B = TypeVar("B", bound=Batch)


class Hand(NamedTuple):
    """The rows to gather, of which the first `real` are the rank's own. The others stand in for filler."""

    rows: Array
    real: int


class Placement(NamedTuple):
    """A process among those that get different rows."""

    rank: int
    devices: int

    def block_of(self, count: int) -> Hand:
        """Consecutive ones of `count` rows, as many for every rank."""
        each = -(-count // self.devices)
        rows = np.arange(self.rank * each, (self.rank + 1) * each)
        return Hand(np.where(rows < count, rows, 0), int((rows < count).sum()))


def or_filler(own: Array, others: Array) -> Hand:
    """A rank's own rows, or if it has none, one of the others' to stand in."""
    return Hand(own, len(own)) if len(own) else Hand(others[:1], 0)


def with_filler(batch: B, hand: Hand, blanks: Mapping[str, int]) -> B:
    """Blank the rows that stood in. They keep the shape of real ones, so that no model trips over them.

    `blanks` gives the fields of inputs, each with what it is filled with.
    """
    if hand.real < len(hand.rows):
        for name, blank in {"targets": UNSCORED, "index": -1, "corpus": -1, "scored": False, **blanks}.items():
            if (tensor := getattr(batch, name, None)) is not None:
                tensor[hand.real :] = blank
        if references := getattr(batch, "references", None):
            references[hand.real :] = [""] * (len(hand.rows) - hand.real)
    return batch
