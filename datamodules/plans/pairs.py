"""Pairs in groups: by length, or as their file stored them. A pair is known by its place in the arrays of lengths."""

from abc import abstractmethod
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ..basics.arrays import Array, offsets_of, run_offsets
from ..basics.shuffling import sorted_by
from .base import Batching, Plan


class Lengths(NamedTuple):
    """`[pairs]` each: the positions that a pair takes in a batch."""

    source: Array
    target: Array

    @property
    def longest(self) -> Array:
        return np.asarray(np.maximum(self.source, self.target))


class Sorting(NamedTuple):
    """`[pairs]` each."""

    bins: Array
    """No batch holds pairs of two bins."""
    keys: Array
    """Pairs are batched in this order, which must keep the bins in theirs."""


def in_file_order(lengths: Lengths) -> Sorting:
    return Sorting(*[np.zeros(len(lengths.source), np.int64)] * 2)


def by_length(lengths: Lengths) -> Sorting:
    longest = lengths.longest
    # Rising and falling in turn, so that a batch which spans two lengths still holds like pairs.
    difference = (lengths.source - lengths.target) * (1 - 2 * (longest % 2))
    return Sorting(np.zeros(len(longest), np.int64), longest * (2 * longest.max(initial=0) + 1) + difference)


def in_source_bins(lengths: Lengths, *, by_target: bool) -> Sorting:
    """Within a bin, pairs go by their targets' lengths, or else stay in file order as in MIXER."""
    bins = lengths.source
    return Sorting(bins, bins * (lengths.target.max(initial=0) + 1) + lengths.target if by_target else bins)


class Groups(NamedTuple):
    """Group n is `pairs[offsets[n]:offsets[n + 1]]`. An epoch takes the groups in `order`."""

    pairs: Array
    offsets: Array
    order: Array

    def at(self, place: int) -> Array:
        """The pairs of the epoch's group at this place. Past the last there are none."""
        if place >= len(self.order):
            return self.pairs[:0]
        group = self.order[place]
        return self.pairs[self.offsets[group] : self.offsets[group + 1]]


class PairPlan(Plan):
    groups_per_step = 1
    has_independent_steps = True

    def __init__(self, lengths: Lengths, batching: Batching) -> None:
        self._lengths, self.batching = lengths, batching
        self._latest: tuple[object, Groups, Array] | None = None

    @abstractmethod
    def _group(self, epoch: int) -> Groups: ...

    def groups(self, epoch: int) -> Groups:
        return self._epoch(epoch)[0]

    def targets(self, epoch: int, steps: Array) -> Array:
        return np.asarray(self._epoch(epoch)[1][steps])

    def tokens(self) -> int:
        groups = self.groups(0)
        return int(self._tokens_in(groups.pairs, groups.offsets)[groups.order].sum())

    def padding(self) -> float:
        groups = self.groups(0)
        if not len(groups.pairs):
            return 0.0
        sides = [lengths[groups.pairs] for lengths in self._lengths]
        widths = sum(np.maximum.reduceat(lengths, groups.offsets[:-1]) for lengths in sides)
        return 1 - int(np.sum(sides)) / max(int((widths * np.diff(groups.offsets)).sum()), 1)

    def left_out(self) -> dict[str, int]:
        groups = self.groups(0)
        served = int(np.diff(groups.offsets)[groups.order].sum())
        return {"pairs in a last, short batch (drop_last)": len(self._lengths.source) - served}

    def _tokens_in(self, pairs: Array, offsets: Array) -> Array:
        return np.diff(offsets_of(np.add(*self._lengths)[pairs])[offsets])

    def _order(self, pairs: Array, offsets: Array, epoch: int) -> Array:
        sizes = self._tokens_in(pairs, offsets) if self.batching.is_stratified(epoch) else np.diff(offsets)
        return self.batching.order(sizes, epoch, "batches")

    def _epoch(self, epoch: int) -> tuple[Groups, Array]:
        key = self.batching.key(epoch, "pairs"), self.batching.is_stratified(epoch)
        if self._latest is None or self._latest[0] != key:
            groups = self._group(epoch)
            sums = np.diff(offsets_of(self._lengths.target[groups.pairs])[groups.offsets])[groups.order]
            totals = np.bincount(np.arange(len(sums)) // self.groups_per_step, sums, self.steps).astype(np.int64)
            self._latest = key, groups, totals
        return self._latest[1:]


class Budget(NamedTuple):
    """A step may hold this many `shares`, in each of which rows x longest side is at most `max_tokens`."""

    max_tokens: int
    shares: int


class SortedPlan(PairPlan):
    """Pairs are sorted, in a new order among equals each epoch, and cut at fixed places within each bin."""

    def __init__(self, lengths: Lengths, sorting: Sorting, budget: Budget | None, batching: Batching) -> None:
        super().__init__(lengths, batching)
        self._keys = np.unique(sorting.keys, return_inverse=True)[1]
        order = sorted_by(self._keys)
        longest = lengths.longest[order]
        sizes, kept = [], []
        for start, stop in pairwise(run_offsets(sorting.bins[order]).tolist()):
            for size, is_full in self._cut(longest[start:stop], budget):
                sizes.append(size)
                kept.append(is_full or not batching.drop_last)
        # Without a budget any pairs of a bin can be the ones dropped, so that it isn't always the longest.
        self._dropped_by = sorting.bins if budget is None else self._keys
        self._kept = np.repeat(np.array(kept, bool), sizes)
        self._offsets = offsets_of(np.array(sizes, np.int64)[kept])
        self.steps = len(self._offsets) - 1

    def left_out(self) -> dict[str, int]:
        ((reason, count),) = super().left_out().items()
        if not count:
            return {}
        # Shuffling only swaps a dropped pair with a kept one of its kind.
        kinds = np.sort(self._dropped_by)
        never = count if self.batching.seed is None else int((~np.isin(kinds, kinds[self._kept])).sum())
        return {reason: count - never, "pairs that no epoch serves, as they fill no batch (drop_last)": never}

    def _cut(self, longest: Array, budget: Budget | None) -> list[tuple[int, bool]]:
        """The size of each batch of one bin, and whether it is full."""
        rows = self.batching.rows or len(longest) + 1
        if budget is None:
            whole, rest = divmod(len(longest), rows)
            return [(rows, True)] * whole + [(rest, False)] * (rest > 0)
        sizes, left = [], len(longest)
        while left:  # from the longest pair down, since it decides how many fit
            fitting = min(budget.max_tokens // int(longest[left - 1]) * budget.shares, rows)
            sizes.append((min(fitting, left), fitting <= left))
            left -= sizes[-1][0]
        return sizes[::-1]

    def _group(self, epoch: int) -> Groups:
        key = self.batching.key(epoch, "pairs")
        if self.batching.drop_last:
            kept = sorted_by(self._dropped_by, key)[self._kept]
            pairs = kept[sorted_by(self._keys[kept])]
        else:
            pairs = sorted_by(self._keys, key)
        return Groups(pairs, self._offsets, self._order(pairs, self._offsets, epoch))


class StoredPlan(PairPlan):
    """The file's own batches, several to a step. `batch_numbers` gives each pair's."""

    def __init__(self, lengths: Lengths, batch_numbers: Array, groups_per_step: int, batching: Batching) -> None:
        super().__init__(lengths, batching)
        self.groups_per_step, self._offsets = groups_per_step, run_offsets(batch_numbers)
        self.steps = batching.steps_for(len(self._offsets) - 1, groups_per_step)

    def _group(self, epoch: int) -> Groups:
        order = self._order(pairs := np.arange(self._offsets[-1]), self._offsets, epoch)
        return Groups(pairs, self._offsets, order[: self.steps * self.groups_per_step])
