"""Sequences laid end to end in lanes, or fitted whole into rows.

Both are one tape: the lanes one after another, each `steps * seq_len` long. The lengths that make up each lane or row
are fixed. An epoch swaps sequences of equal length, and shuffles within lanes and among rows.
"""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..arrays import Array, offsets_of, places_in_runs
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

    def cut(self, edges: Array) -> tuple[Array, Array]:
        """For windows' `edges` `[lanes, steps + 1]`: the piece at or after each edge, and each step's targets."""
        piece = np.minimum(np.searchsorted(self.ends, edges, "right"), len(self.ends) - 1)
        begins = self.begins[piece]
        before = self.targets_before[piece] + np.clip(edges, begins, self.ends[piece]) - begins
        return piece, np.diff(before.sum(0))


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
        self._available = int(sizes.sum() - self._blanks.sum())
        # A home is a lane, or with `whole` a row.
        self._homes = filled_rows(sizes, seq_len) if whole else balanced_lanes(sizes, self._lanes)
        self._counts = np.bincount(self._homes, minlength=0 if whole else self._lanes)
        self._loads = np.bincount(self._homes, sizes, len(self._counts)).astype(np.int64)
        if whole:
            self.steps = len(self._loads) // self._lanes if dealing.drop_last else -(-len(self._loads) // self._lanes)
        else:
            self.steps = int(self._loads.min() // seq_len if dealing.drop_last else -(-self._loads.max() // seq_len))
        self._laid: tuple[object, Tape] | None = None

    def targets(self, epoch: int, steps: Array) -> Array:
        return self._tape(epoch).cut(self._edges(steps))[1]

    def padding(self) -> float:
        return 1 - self._served() / max(self.steps * self._lanes * self._seq_len, 1)

    def left_out(self) -> dict[str, int]:
        dropped = self._available - self._served()
        return {**self._skipped, "targets in the tail (drop_last)": dropped}

    def batches(self, epoch: int, first: int, rank: int) -> Iterator[LMBatch]:
        step_size = self.dealing.rows_each * self._seq_len * max(math.prod(self._ids.shape[1:]), 1)
        copied = max(_TOKENS_COPIED_AT_ONCE // step_size, 1)
        for begin in range(first, self.steps, copied):
            steps = np.arange(begin, min(begin + copied, self.steps))
            yield from self._gathered(epoch, steps, self.dealing.share(rank), max(SLAB_TOKENS // step_size, 1))

    @cached_property
    def _by_size(self) -> Array:
        return sorted_by(self._sizes)

    def _served(self) -> int:
        return int(self._tape(0).targets_before[-1]) if self.dealing.drop_last else self._available

    def _edges(self, steps: Array) -> Array:
        """Where the windows of consecutive steps begin and end on the tape, for every lane, filler included."""
        lanes = np.arange(self.dealing.rows_each * self.dealing.devices)[:, None]
        return np.asarray((lanes * self.steps + np.append(steps, steps[-1] + 1)) * self._seq_len)

    def _tape(self, epoch: int) -> Tape:
        key = self.dealing.key(epoch, "pieces")
        if self._laid is None or self._laid[0] != key:
            self._laid = key, self._lay(epoch)
        return self._laid[1]

    def _lay(self, epoch: int) -> Tape:
        occupants = np.empty(len(self._sizes), np.int64)
        occupants[self._by_size] = sorted_by(self._sizes, self.dealing.key(epoch, "pieces"))
        homes, loads, counts, room = self._homes, self._loads, self._counts, self.steps * self._seq_len
        if self._whole:
            rows = permutation(len(loads), self.dealing.key(epoch, "rows"))
            steps, lanes = np.divmod(rows, self._lanes)
            windows = np.where(steps < self.steps, lanes * self.steps + steps, len(loads) + self._lanes)
            order = sorted_by(windows)[: self.steps * self._lanes]
            homes, loads, counts, origins = windows[homes], loads[order], counts[order], windows[order] * self._seq_len
        else:
            origins = np.arange(self._lanes) * room
        pieces = occupants.take(sorted_by(homes, None if self._whole else self.dealing.key(epoch, "lanes")))
        pieces = pieces[: counts.sum()]
        sizes = self._sizes.take(pieces)
        ends = np.repeat(origins - offsets_of(loads)[:-1], counts)
        ends += sizes.cumsum()
        if self._blanks.any():
            sizes -= self._blanks.take(pieces)
        begins = ends - sizes
        if loads.max(initial=0) > room:  # drop_last cuts the lanes short
            ends = np.minimum(ends, np.repeat(origins + room, counts))
            pieces, begins, ends = (values[ends > begins] for values in (pieces, begins, ends))
            sizes = ends - begins
        return Tape(pieces, begins, ends, offsets_of(sizes))

    def _gathered(self, epoch: int, steps: Array, lanes: slice, at_once: int) -> Iterator[LMBatch]:
        tape, edges, width = self._tape(epoch), self._edges(steps), self._seq_len
        at_edges, totals = tape.cut(edges)
        shape, vectors = (len(steps), self.dealing.rows_each, width), self._ids.dtype.kind == "f"
        size = math.prod(shape)

        # A run is the part of a piece that lies in one window. A window's last run may be empty.
        counts = np.diff(at_edges[lanes]).T.ravel() + 1
        laid = np.repeat(at_edges[lanes, :-1].T.ravel() - offsets_of(counts)[:-1], counts) + np.arange(counts.sum())
        lefts, pieces = np.repeat(edges[lanes, :-1].T.ravel(), counts), tape.pieces.take(laid)
        begins = tape.begins.take(laid) - lefts
        at = np.clip(begins, 0, width)
        lengths = np.clip(tape.ends.take(laid) - lefts, at, width) - at
        starts = self._starts.take(pieces) + (at - begins)
        at += np.repeat(np.arange(0, size, width), counts)
        real = np.flatnonzero(lengths)
        pieces, begins, at, lengths, starts = (values.take(real) for values in (pieces, begins, at, lengths, starts))

        inputs, targets = np.empty((2, size, *self._ids.shape[1:]), self._ids.dtype)
        copy_runs(targets, at, self._ids[1:], starts, lengths)
        inputs[1:] = targets[:-1]
        inputs[at] = self._ids[starts]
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

        inputs, targets = (values.reshape(*shape, *self._ids.shape[1:]) for values in (inputs, targets))
        step_starts = np.arange(0, len(steps) + at_once, at_once) * shape[1] * width
        gap_cuts = np.searchsorted(gaps, step_starts).tolist()
        for number, offset in enumerate(range(0, len(steps), at_once)):
            slab = slice(offset, offset + at_once)
            wide_inputs, wide_targets = inputs[slab], targets[slab]
            if not vectors:
                wide_inputs, wide_targets = wide_inputs.astype(np.int64), wide_targets.astype(np.int64)
                if gap_cuts[number] < gap_cuts[number + 1]:
                    wide_targets.put(gaps[gap_cuts[number] : gap_cuts[number + 1]] - step_starts[number], UNSCORED)
            extras = (None if values is None else values[slab] for values in (scored, index))
            yield from lm_batches(wide_inputs, wide_targets, reset.reshape(shape)[slab], totals[slab].tolist(), *extras)


def _places(starts: Array, lengths: Array) -> Array:
    """Every place in the given runs."""
    runs = np.flatnonzero(lengths)
    return np.asarray(np.repeat(starts[runs], lengths[runs]) + places_in_runs(lengths[runs]))
