"""Pairs in batches: grouped by length here, or as their file stored them."""

from abc import abstractmethod
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from torch import from_numpy

from ..arrays import Array, offsets_of, run_offsets
from ..batches import UNSCORED, PairBatch
from ..corpus.part import Part
from ..tokenizing.base import Tokenizer
from .base import Dealing, Plan
from .gather import RowReader
from .order import permutation, sorted_by


class Framing(NamedTuple):
    """Which marks a source keeps."""

    start: bool = False
    end: bool = True


class Pairs:
    """Some records of a part, with their lengths as batches hold them. A pair is known by its place among them."""

    def __init__(self, part: Part, records: Array, framing: Framing, tokenizers: list[Tokenizer]) -> None:
        source, target = part.corpora[0], part.corpora[-1]
        self._part, self._tokenizer, self.records = part, tokenizers[-1], records
        self._source_starts = source.offsets[records] + (not framing.start)
        self.source_lengths = source.lengths(records) - 2 + sum(framing)
        self._target_starts = target.offsets[records]
        self.target_lengths = (target.lengths(records) - 1) * (len(part.corpora) == 2)
        self._read_source, self._read_target = RowReader(source.ids), RowReader(target.ids)
        self._source_pad, self._target_pad = (tokenizer.pad_id or 0 for tokenizer in tokenizers)

    def __len__(self) -> int:
        return len(self.records)

    def batch(self, pairs: Array, total_targets: int, *, with_references: bool) -> PairBatch:
        source_lengths, target_lengths = self.source_lengths[pairs], self.target_lengths[pairs]
        width = max(int(source_lengths.max()), 1)
        source = self._read_source(self._source_starts[pairs], width).astype(np.int64)
        np.putmask(source, np.arange(width) >= source_lengths[:, None], self._source_pad)
        width = int(target_lengths.max())
        rows = self._read_target(self._target_starts[pairs], width + 1)
        inputs, targets = rows[:, :-1].astype(np.int64), rows[:, 1:].astype(np.int64)
        beyond = np.arange(width) >= target_lengths[:, None]
        np.putmask(inputs, beyond, self._target_pad)
        np.putmask(targets, beyond, UNSCORED)
        records, references = self.records[pairs], None
        if with_references and self._part.references:
            references = list(map(self._tokenizer.clean, self._part.references.texts(records)))
        elif with_references:
            references = [self._tokenizer.decode(row).rstrip("\n") for row in targets]
        return PairBatch(
            from_numpy(source),
            from_numpy(source_lengths),
            from_numpy(inputs),
            from_numpy(targets),
            from_numpy(records),
            total_targets,
            references,
        )

    def filler(self, like: Array, total_targets: int, *, with_references: bool) -> PairBatch:
        """One row that weighs nothing, shaped like a real one so that no model trips over it."""
        batch = self.batch(like[:1], total_targets, with_references=False)
        batch.source.fill_(self._source_pad)
        batch.target_inputs.fill_(self._target_pad)
        batch.targets.fill_(UNSCORED)
        batch.index.fill_(-1)
        batch.references = [""] if with_references else None
        return batch


class Groups(NamedTuple):
    """Group n is `pairs[offsets[n]:offsets[n + 1]]`. An epoch takes the groups in `order`."""

    pairs: Array
    offsets: Array
    order: Array

    def members(self, group: int) -> Array:
        return self.pairs[self.offsets[group] : self.offsets[group + 1]]


class PairPlan(Plan):
    _groups_per_step = 1

    def __init__(self, pairs: Pairs, dealing: Dealing, skipped: dict[str, int], *, with_references: bool) -> None:
        self.dealing = dealing
        self._pairs, self._skipped, self._with_references = pairs, skipped, with_references
        self._planned: tuple[object, Groups, Array] | None = None

    @abstractmethod
    def _group(self, epoch: int) -> Groups: ...

    @abstractmethod
    def _rows(self, groups: Groups, step: int, rank: int) -> Array: ...

    def _epoch(self, epoch: int) -> tuple[Groups, Array]:
        key = self.dealing.key(epoch, "pairs")
        if self._planned is None or self._planned[0] != key:
            groups = self._group(epoch)
            sums = np.diff(offsets_of(self._pairs.target_lengths[groups.pairs])[groups.offsets])[groups.order]
            totals = np.bincount(np.arange(len(sums)) // self._groups_per_step, sums, self.steps).astype(np.int64)
            self._planned = key, groups, totals
        return self._planned[1:]

    def targets(self, epoch: int, steps: Array) -> Array:
        return np.asarray(self._epoch(epoch)[1][steps])

    def batches(self, epoch: int, first: int, rank: int) -> Iterator[PairBatch]:
        groups, totals = self._epoch(epoch)
        for step, total in enumerate(totals[first:].tolist(), first):
            if len(rows := self._rows(groups, step, rank)):
                yield self._pairs.batch(rows, total, with_references=self._with_references)
            else:
                yield self._pairs.filler(self._rows(groups, step, 0), total, with_references=self._with_references)

    def padding(self) -> float:
        groups, _ = self._epoch(0)
        if not len(groups.pairs):
            return 0.0
        sides = [lengths[groups.pairs] for lengths in (self._pairs.source_lengths, self._pairs.target_lengths)]
        widths = sum(np.maximum.reduceat(lengths, groups.offsets[:-1]) for lengths in sides)
        return 1 - int(np.sum(sides)) / max(int((widths * np.diff(groups.offsets)).sum()), 1)

    def left_out(self) -> dict[str, int]:
        groups, _ = self._epoch(0)
        served = int(np.diff(groups.offsets)[groups.order].sum())
        return {**self._skipped, "pairs in a last, short batch (drop_last)": len(self._pairs) - served}


class SortedPlan(PairPlan):
    """Pairs sorted by `kinds`, in a new order among equals each epoch, and cut at fixed places within each bin."""

    def __init__(
        self,
        pairs: Pairs,
        bins: Array,
        kinds: Array,
        max_tokens: int | None,
        dealing: Dealing,
        skipped: dict[str, int],
        *,
        with_references: bool,
    ) -> None:
        super().__init__(pairs, dealing, skipped, with_references=with_references)
        self._kinds = np.unique(kinds, return_inverse=True)[1]
        order = sorted_by(self._kinds)
        longest = np.maximum(pairs.source_lengths, pairs.target_lengths)[order]
        sizes, full = [], []
        for start, stop in pairwise(run_offsets(bins[order]).tolist()):
            for size, is_full in self._cut(longest[start:stop], max_tokens):
                sizes.append(size)
                full.append(is_full or not dealing.drop_last)
        # Without a budget any pairs of a bin can be the ones dropped, so that it isn't always the longest.
        self._dropped_by = bins if max_tokens is None else self._kinds
        self._kept = np.repeat(np.array(full, bool), sizes)
        self._offsets = offsets_of(np.array(sizes, np.int64)[full])
        self.steps = len(self._offsets) - 1

    def _cut(self, longest: Array, max_tokens: int | None) -> list[tuple[int, bool]]:
        """The size of each batch of one bin, and whether it is full."""
        rows = self.dealing.rows or len(longest) + 1
        if max_tokens is None:
            whole, rest = divmod(len(longest), rows)
            return [(rows, True)] * whole + [(rest, False)] * (rest > 0)
        sizes, left = [], len(longest)
        while left:  # from the longest pair down, since it decides how many fit
            fitting = min(max_tokens // int(longest[left - 1]) * self.dealing.devices, rows)
            sizes.append((min(fitting, left), fitting <= left))
            left -= sizes[-1][0]
        return sizes[::-1]

    def _group(self, epoch: int) -> Groups:
        key = self.dealing.key(epoch, "pairs")
        if self.dealing.drop_last:
            kept = sorted_by(self._dropped_by, key)[self._kept]
            pairs = kept[sorted_by(self._kinds[kept])]
        else:
            pairs = sorted_by(self._kinds, key)
        return Groups(pairs, self._offsets, permutation(self.steps, self.dealing.key(epoch, "batches")))

    def _rows(self, groups: Groups, step: int, rank: int) -> Array:
        return groups.members(groups.order[step])[rank :: self.dealing.devices]


class StoredPlan(PairPlan):
    """The file's own batches, each whole on one device. `batch_numbers` gives each pair's."""

    def __init__(
        self, pairs: Pairs, batch_numbers: Array, dealing: Dealing, skipped: dict[str, int], *, with_references: bool
    ) -> None:
        super().__init__(pairs, dealing, skipped, with_references=with_references)
        self._groups_per_step = dealing.devices
        self._offsets = run_offsets(batch_numbers)
        count = len(self._offsets) - 1
        self.steps = count // dealing.devices if dealing.drop_last else -(-count // dealing.devices)

    def _group(self, epoch: int) -> Groups:
        order = permutation(len(self._offsets) - 1, self.dealing.key(epoch, "batches"))
        return Groups(np.arange(len(self._pairs)), self._offsets, order[: self.steps * self.dealing.devices])

    def _rows(self, groups: Groups, step: int, rank: int) -> Array:
        place = step * self.dealing.devices + rank
        return groups.members(groups.order[place]) if place < len(groups.order) else groups.pairs[:0]
