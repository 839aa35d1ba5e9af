"""A large corpus is planned a block of records at a time, so that memory doesn't grow with it.

A shuffled block takes a stretch of consecutive records from every part of the corpus. With 3 blocks:

    stretch   0 1 2 | 3 4 5 | 6 7 8
    block     1 2 0 | 0 1 2 | 2 0 1

Every constant here decides the order, and so is part of the checkpoint format.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ..basics.arrays import Array, offsets_of
from ..basics.shuffling import key_of, permutation, scramble
from .base import Batching, Plan

BLOCK_RECORDS = 1 << 20
_STRETCHES_IN_A_BLOCK = 1 << 10


@dataclass(frozen=True)
class Blocks:
    places: int
    size: int | None
    """The most places in a block. None makes one of them all."""
    are_spread: bool

    def __len__(self) -> int:
        return max(-(-self.places // self.size), 1) if self.size else 1

    def stretches(self, block: int) -> tuple[Array, Array]:
        """Their starts and stops."""
        count = len(self)
        if count == 1 or not self.are_spread or not self.size:
            return np.array([self.places * block // count]), np.array([self.places * (block + 1) // count])
        length = max(self.size // _STRETCHES_IN_A_BLOCK, 1)
        rounds = np.arange(-(-self.places // (length * count)))
        turns = (scramble(rounds, key_of("blocks")) % np.uint64(count)).astype(np.int64)
        starts = np.minimum((rounds * count + (block + turns) % count) * length, self.places)
        return starts, np.minimum(starts + length, self.places)


def batching_of(block: int, batching: Batching) -> Batching:
    """Each block has shuffles of its own."""
    return replace(batching, seed=batching.key(0, f"block {block}"))


class Figures(NamedTuple):
    """What must be known of every block before any is served."""

    steps: int
    tokens: int
    padding: float
    left_out: dict[str, int]


class BlockPlan(Plan):
    """An epoch is all the blocks' plans, one after another, in a new order."""

    def __init__(self, figures: list[Figures], plan_of: Callable[[int], Plan], batching: Batching) -> None:
        self._figures, self._plan_of, self._batching = figures, plan_of, batching
        self._steps = np.array([each.steps for each in figures])
        self.steps = int(self._steps.sum())
        self._latest: tuple[int, Array, Array] | None = None

    @property
    def has_independent_steps(self) -> bool:  # type: ignore[override]
        return self._plan_of(0).has_independent_steps

    def blocks_from(self, epoch: int, step: int) -> Iterator[tuple[int, int]]:
        """The blocks that have that step and the later ones, each with the number of its own first step."""
        if self._latest is None or self._latest[0] != epoch:
            order = permutation(len(self._steps), self._batching.key(epoch, "blocks"))
            self._latest = epoch, order, offsets_of(self._steps[order])
        _, order, firsts = self._latest
        places = range(int(firsts.searchsorted(step, "right")) - 1, len(order))
        return ((int(order[place]), int(firsts[place])) for place in places if self._steps[order[place]])

    def parts(self, epoch: int, steps: Array) -> Iterator[tuple[Plan, Array]]:
        for block, first in self.blocks_from(epoch, int(steps[0])):
            if first > steps[-1]:
                break
            yield self._plan_of(block), steps[(steps >= first) & (steps < first + self._steps[block])] - first

    def targets(self, epoch: int, steps: Array) -> Array:
        return np.concatenate([plan.targets(epoch, own) for plan, own in self.parts(epoch, steps)])

    def tokens(self) -> int:
        return sum(each.tokens for each in self._figures)

    def padding(self) -> float:
        return sum(each.padding * each.steps for each in self._figures) / max(self.steps, 1)

    def left_out(self) -> dict[str, int]:
        return dict(sum((Counter(each.left_out) for each in self._figures), Counter[str]()))
