"""Batches of sources with their targets."""

from collections.abc import Iterator
from itertools import pairwise, repeat, starmap
from typing import NamedTuple

import numpy as np
from torch import from_numpy

from ..basics.arrays import Array, offsets_of
from ..corpus.part import Part
from ..plans.pairs import Lengths, PairPlan
from ..tokenizing.base import Tokenizer
from .base import Server
from .batches import PairBatch
from .dealing import Placement, with_filler
from .grouped import hands_of, inputs_and_targets


class Framing(NamedTuple):
    """Whether a source keeps its first and its last stored token."""

    bos: bool = False
    eos: bool = True


class Pairs:
    """Some records of a part, as batches hold them. A pair is known by its place among them."""

    def __init__(self, part: Part, kept: Array, framing: Framing, tokenizers: list[Tokenizer]) -> None:
        """`kept` marks them among the part's records."""
        self._source, self._target, self._texts = part.corpora[0], part.corpora[-1], part.prepared.references
        self._tokenizer, self.records, self._skipped = tokenizers[-1], part.records[kept], int(not framing.bos)
        (self._source_starts, source), (self._target_starts, target) = (
            (starts[kept], lengths[kept]) for starts, lengths in (part.bounds[0], part.bounds[-1])
        )
        self.lengths = Lengths(source - 2 + sum(framing), (target - 1) * (len(part.corpora) == 2))
        self.source_pad, self.target_pad = (tokenizer.pad_id or 0 for tokenizer in tokenizers)

    def batches(self, groups: list[Array], totals: list[int], *, with_references: bool) -> Iterator[PairBatch]:
        """A batch of each group of pairs. All are looked up together, which is faster."""
        pairs, offsets = np.concatenate(groups), offsets_of(list(map(len, groups)))
        source_lengths, target_lengths, records = (each.take(pairs) for each in (*self.lengths, self.records))
        source_widths = np.maximum(np.maximum.reduceat(source_lengths, offsets[:-1]), 1).tolist()
        target_widths = np.maximum.reduceat(target_lengths, offsets[:-1]).tolist()
        read_source = self._source.reader(self._source_starts.take(pairs), max(source_widths), self._skipped)
        read_target = self._target.reader(self._target_starts.take(pairs), max(target_widths) + 1)
        columns = np.arange(max(*source_widths, *target_widths))
        for step, own in enumerate(starmap(slice, pairwise(offsets.tolist()))):
            source = read_source(own, source_widths[step]).astype(np.int64)
            np.putmask(source, columns[: source_widths[step]] >= source_lengths[own, None], self.source_pad)
            beyond = columns[: target_widths[step]] >= target_lengths[own, None]
            inputs, targets = inputs_and_targets(read_target(own, target_widths[step] + 1), beyond, self.target_pad)
            yield PairBatch(
                from_numpy(source),
                from_numpy(source_lengths[own]),
                from_numpy(inputs),
                from_numpy(targets),
                from_numpy(records[own]),
                totals[step],
                self._references(records[own], targets) if with_references else None,
            )

    def _references(self, records: Array, targets: Array) -> list[str]:
        if self._texts:
            return list(map(self._tokenizer.clean, self._texts.texts(records)))
        return [self._tokenizer.decode(row).rstrip("\n") for row in targets]


class PairServer(Server):
    plan: PairPlan

    def __init__(self, plan: PairPlan, pairs: Pairs, skipped: dict[str, int], *, with_references: bool) -> None:
        super().__init__(plan, skipped)
        self._pairs, self._with_references = pairs, with_references

    def batches(self, epoch: int, first: int, placement: Placement) -> Iterator[PairBatch]:
        blanks = {"source": self._pairs.source_pad, "target_inputs": self._pairs.target_pad}
        for hands, totals in hands_of(self.plan, epoch, first, placement):
            batches = self._pairs.batches([hand.rows for hand in hands], totals, with_references=self._with_references)
            yield from map(with_filler, batches, hands, repeat(blanks))
