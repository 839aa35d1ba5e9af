"""Batches whose rows hold several records, or parts of them."""

import math
from collections.abc import Iterator

import numpy as np

from ..basics.arrays import Array, every_place
from ..basics.spread import Spread
from ..corpus.corpus import Corpus
from ..plans.mixed_rows import MixedPackedPlan
from ..plans.packed import Filling, PackedPlan
from .base import Server
from .batches import UNSCORED, LMBatch
from .copying import SLAB_TOKENS, lm_batches
from .dealing import Placement, with_filler

_TOKENS_COPIED_AT_ONCE = 1 << 19


class PackedServer(Server):
    """Copies runs of ids into rows. They may also be vectors, which have no id for padding, and so come with a mask."""

    plan: PackedPlan | MixedPackedPlan

    def __init__(
        self,
        plan: PackedPlan | MixedPackedPlan,
        corpus: Corpus,
        pad: int,
        skipped: dict[str, int] | None = None,
        *,
        indexed: bool,
    ) -> None:
        super().__init__(plan, skipped)
        self._corpus, self._indexed = corpus, indexed
        self._holds_vectors = corpus.ids.dtype.kind == "f"
        self._pad = 0 if self._holds_vectors else pad

    @property
    def _ids(self) -> Spread:
        return self._corpus.ids

    def batches(self, epoch: int, first: int, placement: Placement) -> Iterator[LMBatch]:
        plan, hand = self.plan, placement.block_of(self.plan.rows)
        blanks = {"inputs": self._pad, "targets": 0 if self._holds_vectors else UNSCORED}
        step_size = len(hand.rows) * plan.seq_len * max(math.prod(self._ids.item_shape), 1)
        at_once = max(_TOKENS_COPIED_AT_ONCE // step_size, 1)
        for begin in range(first, plan.steps, at_once):
            steps = np.arange(begin, min(begin + at_once, plan.steps))
            runs, totals = plan.filling(epoch, steps, hand.rows, indexed=self._indexed)
            shape = len(steps), len(hand.rows), plan.seq_len
            batches = self._gathered(runs, shape, totals, max(SLAB_TOKENS // step_size, 1))
            if hand.real < len(hand.rows):
                batches = (with_filler(batch, hand, blanks) for batch in batches)
            yield from batches

    def _gathered(self, runs: Filling, shape: tuple[int, int, int], totals: Array, at_once: int) -> Iterator[LMBatch]:
        """The runs are copied in the corpus's own narrow type, and widened `at_once` steps at a time."""
        size, step_size = math.prod(shape), shape[1] * shape[2]
        run_ends = np.append(0, runs.places + runs.lengths)
        padding = every_place(run_ends, np.append(runs.places, size) - run_ends)
        inputs, targets = (
            values.reshape(*shape, *self._ids.item_shape) for values in self._copied(runs, padding, size)
        )
        reset = _filled(shape, False, runs.places[runs.resets], True)
        scored = _filled(shape, True, padding, False) if self._holds_vectors else None
        index = None
        if runs.records is not None:
            records = np.repeat(runs.records, runs.lengths)
            index = _filled(shape, -1, every_place(runs.places, runs.lengths), records)

        padding_cuts = np.searchsorted(padding, np.arange(0, shape[0] + at_once, at_once) * step_size).tolist()
        for number, offset in enumerate(range(0, shape[0], at_once)):
            slab = slice(offset, offset + at_once)
            wide_inputs, wide_targets = inputs[slab], targets[slab]
            if not self._holds_vectors:
                wide_inputs, wide_targets = wide_inputs.astype(np.int64), wide_targets.astype(np.int64)
                if padding_cuts[number] < padding_cuts[number + 1]:
                    wide_targets.put(
                        padding[padding_cuts[number] : padding_cuts[number + 1]] - offset * step_size, UNSCORED
                    )
            extras = (None if values is None else values[slab] for values in (scored, index))
            yield from lm_batches(wide_inputs, wide_targets, reset[slab], totals[slab].tolist(), *extras)

    def _copied(self, runs: Filling, padding: Array, size: int) -> tuple[Array, Array]:
        """Flat inputs and targets. Each input is the target before it, except at the start of a run."""
        starts, prefix = runs.starts, self._corpus.prefix
        targets = np.empty((size, *self._ids.item_shape), self._ids.dtype)
        self._ids.copy_runs(targets, runs.places, starts + 1, runs.lengths)
        inputs = np.empty(targets.shape, self._corpus.type_with(self._pad, *prefix))
        inputs[1:] = targets[:-1]
        are_stored: Array | slice = slice(None)
        if prefix:
            inputs[runs.places] = prefix[0]
            are_stored = np.flatnonzero(~runs.opens)
        inputs[runs.places[are_stored]] = self._ids.rows(starts[are_stored], 1)[:, 0]
        inputs[padding] = self._pad
        if self._holds_vectors:
            targets[padding] = 0
        return inputs, targets


def _filled(shape: tuple[int, ...], usual: int, places: Array, values: Array | int) -> Array:
    filled = np.full(shape, usual)
    filled.reshape(-1)[places] = values
    return filled
