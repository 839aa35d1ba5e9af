"""Batches of sources with their targets."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from torch import from_numpy

from ..basics.arrays import Array
from ..corpus.part import Part
from ..plans.pairs import Lengths, PairPlan
from ..tokenizing.base import Tokenizer
from .base import Server
from .batches import UNSCORED, PairBatch
from .copying import RowReader
from .dealing import Placement, or_filler, with_filler


class Framing(NamedTuple):
    """Whether a source keeps its first and its last stored token."""

    bos: bool = False
    eos: bool = True


class Pairs:
    """Some records of a part, as batches hold them. A pair is known by its place among them."""

    def __init__(self, part: Part, records: Array, framing: Framing, tokenizers: list[Tokenizer]) -> None:
        source, target = part.corpora[0], part.corpora[-1]
        self._part, self._tokenizer, self.records = part, tokenizers[-1], records
        self._source_starts, self._target_starts = source.offsets[records] + (not framing.bos), target.offsets[records]
        has_targets = len(part.corpora) == 2
        self.lengths = Lengths(source.lengths(records) - 2 + sum(framing), (target.lengths(records) - 1) * has_targets)
        self._read_source, self._read_target = RowReader(source.ids), RowReader(target.ids)
        self.source_pad, self.target_pad = (tokenizer.pad_id or 0 for tokenizer in tokenizers)

    def batch(self, pairs: Array, total_targets: int, *, with_references: bool) -> PairBatch:
        source_lengths, target_lengths = self.lengths.source[pairs], self.lengths.target[pairs]
        width = max(int(source_lengths.max()), 1)
        source = self._read_source(self._source_starts[pairs], width).astype(np.int64)
        np.putmask(source, np.arange(width) >= source_lengths[:, None], self.source_pad)
        width = int(target_lengths.max())
        rows = self._read_target(self._target_starts[pairs], width + 1)
        inputs, targets = rows[:, :-1].astype(np.int64), rows[:, 1:].astype(np.int64)
        beyond = np.arange(width) >= target_lengths[:, None]
        np.putmask(inputs, beyond, self.target_pad)
        np.putmask(targets, beyond, UNSCORED)
        records = self.records[pairs]
        return PairBatch(
            from_numpy(source),
            from_numpy(source_lengths),
            from_numpy(inputs),
            from_numpy(targets),
            from_numpy(records),
            total_targets,
            self._references(records, targets) if with_references else None,
        )

    def _references(self, records: Array, targets: Array) -> list[str]:
        if self._part.references:
            return list(map(self._tokenizer.clean, self._part.references.texts(records)))
        return [self._tokenizer.decode(row).rstrip("\n") for row in targets]


class PairServer(Server):
    """The ranks take turns at the pairs of a step's group; or, if a step has several groups, each takes one whole."""

    plan: PairPlan

    def __init__(self, plan: PairPlan, pairs: Pairs, skipped: dict[str, int], *, with_references: bool) -> None:
        super().__init__(plan, skipped)
        self._pairs, self._with_references = pairs, with_references

    def batches(self, epoch: int, first: int, placement: Placement) -> Iterator[PairBatch]:
        groups, per_step, (rank, devices) = self.plan.groups(epoch), self.plan.groups_per_step, placement
        blanks = {"source": self._pairs.source_pad, "target_inputs": self._pairs.target_pad}
        for step, total in enumerate(self.plan.targets(epoch, np.arange(first, self.plan.steps)).tolist(), first):
            group = groups.at(step * per_step)
            hand = or_filler(group[rank::devices] if per_step == 1 else groups.at(step * per_step + rank), group)
            yield with_filler(self._pairs.batch(hand.rows, total, with_references=self._with_references), hand, blanks)
