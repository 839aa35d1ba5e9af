"""Sequences laid end to end in lanes, or fitted whole into rows.

Both are one tape: the lanes one after another, each `steps * seq_len` long. The lengths that make up each lane or row
are fixed. An epoch swaps sequences of equal length, and shuffles within lanes and among rows.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..arrays import Array, offsets_of, places_in_runs, run_offsets
from ..batches import UNSCORED, LMBatch
from ..corpus.part import Corpus
from .base import Dealing, Plan
from .gather import SLAB_TOKENS, copy_runs, lm_batches
from .order import permutation, sorted_by
from .packing import balanced_lanes, filled_rows

_TOKENS_COPIED_AT_ONCE = 1 << 19


class Tape(NamedTuple):
    """The pieces in the order they lie: their numbers, where their first input lies, and where they end."""

    pieces: Array
    begins: Array
    ends: Array
    targets_before: Array


class PackedPlan(Plan):
    def __init__(
        self,
        corpus: Corpus,
        records: Array,
        seq_len: int,
        pad: int,
        dealing: Dealing,
        *,
        separator: bool,
        whole: bool,
        skipped: dict[str, int],
    ) -> None:
        self.dealing = dealing
        self._ids, self._seq_len, self._pad, self._whole, self._skipped = corpus.ids, seq_len, pad, whole, skipped
        self._lanes = dealing.rows or 1
        starts, sizes = corpus.offsets[records], corpus.lengths(records) - 1 + separator
        self._blanks = np.full(len(records), separator)
        if whole:
            counts = -(-sizes // seq_len)
            passed = places_in_runs(counts) * seq_len
            self._blanks = (passed == 0) & separator
            records, starts = np.repeat(records, counts), np.repeat(starts, counts) + np.maximum(passed - separator, 0)
            sizes = np.minimum(np.repeat(sizes, counts) - passed, seq_len)
        self._records, self._starts, self._sizes = records, starts, sizes
        self._by_size = sorted_by(sizes, np.arange(len(sizes)))
        self._homes = filled_rows(sizes, seq_len) if whole else balanced_lanes(sizes, self._lanes)
        if whole:
            self._home_count = int(self._homes.max(initial=-1)) + 1
            self.steps = self._home_count // self._lanes if dealing.drop_last else -(-self._home_count // self._lanes)
        else:
            loads = np.bincount(self._homes, sizes, self._lanes).astype(np.int64)
            self.steps = int(loads.min() // seq_len if dealing.drop_last else -(-loads.max() // seq_len))
        self._laid: tuple[object, Tape] | None = None

    def targets(self, epoch: int, steps: Array) -> Array:
        tape, lefts = self._tape(epoch), self._lefts(steps, np.arange(self._lanes))

        def before(places: Array) -> Array:
            piece = np.minimum(np.searchsorted(tape.ends, places), len(tape.ends) - 1)
            inside = np.clip(places, tape.begins[piece], tape.ends[piece]) - tape.begins[piece]
            return np.asarray(tape.targets_before[piece] + inside)

        return np.asarray((before(lefts + self._seq_len) - before(lefts)).sum(1))

    def padding(self) -> float:
        return 1 - int(self._tape(0).targets_before[-1]) / max(self.steps * self._lanes * self._seq_len, 1)

    def left_out(self) -> dict[str, int]:
        dropped = int(self._sizes.sum() - self._blanks.sum() - self._tape(0).targets_before[-1])
        return {**self._skipped, "targets in the tail (drop_last)": dropped}

    def batches(self, epoch: int, first: int, rank: int) -> Iterator[LMBatch]:
        lanes = np.arange(self.dealing.rows_each * self.dealing.devices)[self.dealing.share(rank)]
        step_size = len(lanes) * self._seq_len * max(int(np.prod(self._ids.shape[1:])), 1)
        copied = max(_TOKENS_COPIED_AT_ONCE // step_size, 1)
        for begin in range(first, self.steps, copied):
            steps = np.arange(begin, min(begin + copied, self.steps))
            yield from self._gathered(epoch, steps, lanes, max(SLAB_TOKENS // step_size, 1))

    def _lefts(self, steps: Array, lanes: Array) -> Array:
        """Where each window begins on the tape."""
        return np.asarray((lanes * self.steps + steps[:, None]) * self._seq_len)

    def _tape(self, epoch: int) -> Tape:
        key = self.dealing.key(epoch, "pieces")
        if self._laid is None or self._laid[0] != key:
            self._laid = key, self._lay(epoch)
        return self._laid[1]

    def _lay(self, epoch: int) -> Tape:
        count = len(self._sizes)
        occupants = np.empty(count, np.int64)
        occupants[self._by_size] = sorted_by(self._sizes, permutation(count, self.dealing.key(epoch, "pieces")))
        if self._whole:
            rows = permutation(self._home_count, self.dealing.key(epoch, "rows"))[self._homes]
            steps, lanes = np.divmod(rows, self._lanes)
            windows = np.where(steps < self.steps, lanes * self.steps + steps, -1)
            slots = sorted_by(windows + 1, np.arange(count))
        else:
            windows = self._homes * self.steps
            slots = sorted_by(self._homes, permutation(count, self.dealing.key(epoch, "lanes")))
        pieces, windows = occupants[slots], windows[slots]
        offsets, homes = offsets_of(self._sizes[pieces]), run_offsets(windows)
        origins = np.repeat(offsets[homes[:-1]], np.diff(homes))
        begins = offsets[:-1] - origins + self._blanks[pieces]
        ends = np.minimum(offsets[1:] - origins, self.steps * self._seq_len)
        kept = (ends > begins) & (windows >= 0)
        begins, ends = (begins + windows * self._seq_len)[kept], (ends + windows * self._seq_len)[kept]
        return Tape(pieces[kept], begins, ends, offsets_of(ends - begins))

    def _gathered(self, epoch: int, steps: Array, lanes: Array, at_once: int) -> Iterator[LMBatch]:
        tape, lefts, width = self._tape(epoch), self._lefts(steps, lanes).ravel(), self._seq_len
        firsts = np.searchsorted(tape.ends, lefts, "right")
        counts = np.searchsorted(tape.begins, lefts + width) - firsts
        window = np.repeat(np.arange(len(lefts)), counts)
        laid = firsts[window] + places_in_runs(counts)
        begins = tape.begins[laid] - lefts[window]
        at = window * width + np.maximum(begins, 0)
        lengths = window * width + np.minimum(tape.ends[laid] - lefts[window], width) - at
        pieces = tape.pieces[laid]

        size, shape, vectors = len(lefts) * width, (len(steps), len(lanes), width), self._ids.dtype.kind == "f"
        inputs, targets = np.empty((2, size, *self._ids.shape[1:]), self._ids.dtype)
        copy_runs((inputs, targets), at, self._ids, self._starts[pieces] - np.minimum(begins, 0), lengths)
        reset = np.zeros(size, bool)
        reset[at[begins >= 0]] = True
        gap_starts = np.append(0, at + lengths)
        gaps = _places(gap_starts, np.append(at, size) - gap_starts)
        inputs[gaps] = self._pad
        scored = index = None
        if vectors:
            targets[gaps], scored = 0, np.ones(shape, bool)
            scored.reshape(-1)[gaps] = False
        if self.dealing.indexed:
            index = np.full(shape, -1)
            index.reshape(-1)[_places(at, lengths)] = np.repeat(self._records[pieces], lengths)

        totals = self.targets(epoch, steps).tolist()
        inputs, targets = (values.reshape(*shape, *self._ids.shape[1:]) for values in (inputs, targets))
        step_starts = np.arange(0, len(steps) + at_once, at_once) * len(lanes) * width
        gap_cuts = np.searchsorted(gaps, step_starts).tolist()
        for number, offset in enumerate(range(0, len(steps), at_once)):
            slab = slice(offset, offset + at_once)
            wide_inputs, wide_targets = inputs[slab], targets[slab]
            if not vectors:
                wide_inputs, wide_targets = wide_inputs.astype(np.int64), wide_targets.astype(np.int64)
                if gap_cuts[number] < gap_cuts[number + 1]:
                    wide_targets.put(gaps[gap_cuts[number] : gap_cuts[number + 1]] - step_starts[number], UNSCORED)
            extras = (None if values is None else values[slab] for values in (scored, index))
            yield from lm_batches(wide_inputs, wide_targets, reset.reshape(shape)[slab], totals[slab], *extras)


def _places(starts: Array, lengths: Array) -> Array:
    """Every place in the given runs."""
    return np.asarray(np.repeat(starts, lengths) + places_in_runs(lengths))
