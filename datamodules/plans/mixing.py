"""A mixture is an endless row of *slots*. Each goes to one corpus, which fills it with its next row or batch.

The corpora take turns by a fixed pattern, so a slot's number tells all: its corpus, that corpus's pass, and the place
in that pass. With shares of 3/4 and 1/4, and 2 rows in a pass of b:

    slot     0  1  2  3  4  5  6  7  8
    corpus   b  a  a  a  b  a  a  a  b
    pass     0  0  0  0  0  0  0  0  1

The pattern is part of the checkpoint format.
"""

from abc import abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from ..basics.arrays import Array, every_place, run_offsets
from ..basics.shuffling import evenly_spread, sorted_by
from .base import Plan

T = TypeVar("T")
_MOST_SLOTS_AT_ONCE, _MOST_TOKENS_AT_ONCE = 1 << 16, 1 << 24


class Pattern:
    """Turn n of a corpus comes at the time (n + its phase) / its share. The phases keep like corpora apart."""

    def __init__(self, shares: dict[str, float]) -> None:
        self.shares = np.array(list(shares.values()))
        self._ranks = np.argsort(np.argsort(list(shares)))  # by name, so that the order given has no effect
        self._phases = (evenly_spread(len(shares), 1 << 63) / 2.0**64)[self._ranks]

    def at(self, first: int, count: int) -> tuple[Array, Array]:
        """The corpus of each of some slots, and how many slots each corpus had before them."""
        # At any time, the number of slots so far is within one for each corpus of that time.
        margin = len(self.shares) + 1
        start, stop = max(first - margin, 0), first + count + margin
        lowest = np.maximum((start * self.shares).astype(np.int64) - 2, 0)
        counts = ((stop * self.shares).astype(np.int64) + 2 - lowest) * (self.shares > 0)
        corpora = np.repeat(by_rank := np.argsort(self._ranks), counts[by_rank])
        times = (every_place(lowest[by_rank], counts[by_rank]) + self._phases[corpora]) / self.shares[corpora]
        corpora, passed = corpora[np.argsort(times, kind="stable")], first - int(lowest.sum())
        return corpora[passed : passed + count], lowest + np.bincount(corpora[:passed], minlength=len(lowest))


class Mixing(NamedTuple):
    pattern: Pattern
    taken: Sequence[int]
    """The rows or batches that each corpus had given, in all its passes, when the pattern began."""
    first_step: int
    """The step of the run at which it began."""
    slots_per_step: int
    steps_per_epoch: int


class Draw(NamedTuple):
    """Consecutive rows or batches of one pass over one corpus."""

    corpus: int
    plan: Any
    epoch: int
    steps: Array
    slots: Array
    """Where they go, counted from the first slot that was asked for."""


class MixedPlan(Plan, Generic[T]):
    """Each step of the corpora's `plans` fills one slot. A *stretch* of many steps is worked out at once."""

    has_independent_steps = is_endless = True

    def __init__(self, plans: Sequence[Plan], mixing: Mixing, slot_tokens: int = 1) -> None:
        self.plans, self.mixing, self.steps, self.rows = plans, mixing, mixing.steps_per_epoch, mixing.slots_per_step
        self._passes_per_slot: Array = mixing.pattern.shares / [max(plan.steps, 1) for plan in plans]
        # Each pass costs a shuffle, so a stretch is short where a small corpus comes round often.
        passes_per_slot = float(self._passes_per_slot.sum())
        slots = min((2 * len(plans) + 64) / passes_per_slot, _MOST_SLOTS_AT_ONCE, _MOST_TOKENS_AT_ONCE / slot_tokens)
        self._stretch_steps = max(min(int(slots) // self.rows, self.steps), 1)
        self._stretches: dict[int, tuple[Array, T]] = {}

    @abstractmethod
    def _laid_out(self, draws: Iterator[Draw], slots: int) -> T: ...

    def corpora(self, epoch: int, steps: Array) -> Array:
        """`[steps, slots]`"""
        return np.concatenate([corpora[chosen] for corpora, _, chosen in self._covering(epoch, steps)])

    def turns_before(self, epoch: int, step: int) -> Array:
        """How many rows or batches each corpus has given, in all its passes."""
        return self._slots(epoch + step - self.mixing.first_step, 0)[1]

    def passes(self) -> Array:
        """Over each corpus, in an epoch."""
        return self._passes_per_slot * (self.steps * self.rows)

    def tokens(self) -> int:
        return round(float(self.passes() @ [plan.tokens() for plan in self.plans]))

    def padding(self) -> float:
        positions = self.passes() @ [plan.tokens() / (1 - plan.padding() or 1) for plan in self.plans]
        return max(1 - self.tokens() / float(positions), 0.0)

    def left_out(self) -> dict[str, int]:
        return dict(sum((Counter(plan.left_out()) for plan in self.plans), Counter[str]()))

    def _covering(self, epoch: int, steps: Array) -> Iterator[tuple[Array, T, slice]]:
        """The stretches that hold some consecutive steps, each with its slice of them."""
        size, first = self._stretch_steps, epoch + int(steps[0]) - self.mixing.first_step
        for number in range(first // size, (first + len(steps) - 1) // size + 1):
            if number not in self._stretches:
                self._stretches = dict(list(self._stretches.items())[-1:])
                # Only a look at the data asks for steps from before the pattern began. It gets later ones.
                corpora, turns = self._slots(max(number, -number - 1) * size, size)
                laid_out = self._laid_out(self._draws(corpora, turns), len(corpora))
                self._stretches[number] = corpora.reshape(size, -1), laid_out
            start = first - number * size
            yield *self._stretches[number], slice(max(start, 0), min(start + len(steps), size))

    def _slots(self, first_step: int, steps: int) -> tuple[Array, Array]:
        corpora, before = self.mixing.pattern.at(first_step * self.rows, steps * self.rows)
        return corpora, before + self.mixing.taken

    def _draws(self, corpora: Array, turns: Array) -> Iterator[Draw]:
        by_corpus = sorted_by(corpora)
        for slots in np.split(by_corpus, run_offsets(corpora[by_corpus])[1:-1]):
            corpus = int(corpora[slots[0]])
            plan, turn = self.plans[corpus], int(turns[corpus])
            while len(slots):
                epoch, step = divmod(turn, plan.steps)
                for part, steps in plan.parts(epoch, np.arange(step, min(step + len(slots), plan.steps))):
                    yield Draw(corpus, part, epoch, steps, slots[: len(steps)])
                    slots, turn = slots[len(steps) :], turn + len(steps)


class MixedBatchPlan(MixedPlan[Array]):
    """Each step is a whole batch of one corpus."""

    def __init__(self, plans: Sequence[Plan], mixing: Mixing) -> None:
        super().__init__(plans, mixing, _MOST_TOKENS_AT_ONCE >> 6)  # it mustn't run blocks ahead of the servers

    def targets(self, epoch: int, steps: Array) -> Array:
        return np.concatenate([targets[chosen] for _, targets, chosen in self._covering(epoch, steps)])

    def _laid_out(self, draws: Iterator[Draw], slots: int) -> Array:
        targets = np.empty(slots, np.int64)
        for draw in draws:
            targets[draw.slots] = draw.plan.targets(draw.epoch, draw.steps)
        return targets
