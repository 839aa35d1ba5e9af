"""Records laid end to end in lanes, or fitted whole into rows.

1. Records become *pieces*. For lanes a piece is a record; for rows, a record longer than a row makes several.
2. The pieces' sizes are packed into *bins*, which are the lanes or the rows. This gives each bin fixed *slots*, and
   is done once, so that every epoch has the same number of steps.
3. Each epoch fills the slots anew, by shuffling the pieces of each size among the slots of that size.
4. It shuffles the slots within each lane, or the rows, and lays them on a `Tape`.

Say the pieces a, b, c and d have 4, 5, 3 and 3 inputs. Two lanes get the slots {5, 3} and {4, 3}. One epoch may serve
the lanes [b, c] and [d, a], and the next [d, b] and [a, c].
"""

from abc import abstractmethod
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..basics.arrays import Array, offsets_of, places_in_runs
from ..basics.shuffling import sorted_by
from .base import Batching, Plan
from .packing import balanced_lanes, filled_rows
from .tape import Tape


class Pieces(NamedTuple):
    """Each array is `[pieces]`."""

    records: Array
    starts: Array
    """Where the piece's first input lies in the corpus."""
    sizes: Array
    """The positions that it takes: its inputs, and its separator if it has one."""
    separators: Array
    """Whether a blank position comes before its first input."""
    opens: Array
    """Whether it is its record's first."""

    @classmethod
    def of_records(cls, records: Array, starts: Array, inputs: Array, *, separator: bool) -> "Pieces":
        return cls(records, starts, inputs + separator, np.full(len(records), separator), np.ones(len(records), bool))

    def cut_to(self, width: int) -> "Pieces":
        """With each piece that is longer than `width` cut into several."""
        if self.sizes.max(initial=0) <= width:
            return self
        counts = -(-self.sizes // width)
        records, starts, sizes, separators, _ = (np.repeat(values, counts) for values in self)
        passed = places_in_runs(counts) * width
        starts += np.maximum(passed - separators, 0)
        return Pieces(records, starts, np.minimum(sizes - passed, width), separators & (passed == 0), passed == 0)


class Arrangement(NamedTuple):
    """An epoch's order, as it lies on the tape."""

    slots: Array
    """Every slot, bin by bin."""
    bins: Array
    """The bins that are served."""
    bin_starts: Array
    """Where each of those begins on the tape."""


class Filling(NamedTuple):
    """What some rows of some steps hold. A run is the part of one piece in one row, and the arrays are `[runs]`."""

    starts: Array
    """Where its first input lies in the corpus."""
    lengths: Array
    places: Array
    """Where that goes in the flattened `[steps, rows, width]`. They rise."""
    resets: Array
    """Whether it begins its piece."""
    opens: Array
    """Whether it begins its record."""
    records: Array | None = None


class PackedPlan(Plan):
    """Slot n has the size of piece n, and lies in bin `bin_of[n]`."""

    def __init__(self, pieces: Pieces, bin_of: Array, least_bins: int, seq_len: int, batching: Batching) -> None:
        self.pieces, self.seq_len, self.rows = pieces, seq_len, batching.rows or 1
        self._bin_of, self.batching = bin_of, batching
        self._slot_counts = np.bincount(bin_of, minlength=least_bins)
        self._loads = np.bincount(bin_of, pieces.sizes, len(self._slot_counts)).astype(np.int64)
        self._available = int(pieces.sizes.sum() - pieces.separators.sum())
        self._latest: tuple[object, Tape] | None = None

    @abstractmethod
    def _arrange(self, epoch: int) -> Arrangement: ...

    def tape(self, epoch: int) -> Tape:
        key = self.batching.key(epoch, "pieces"), self.batching.is_stratified(epoch)
        if self._latest is None or self._latest[0] != key:
            self._latest = key, self._lay(self._fill_slots(epoch), self._arrange(epoch))
        return self._latest[1]

    def filling(self, epoch: int, steps: Array, rows: Array, *, indexed: bool = False) -> tuple[Filling, Array]:
        """Those rows of some consecutive steps, and each step's targets in all rows together."""
        tape, pieces = self.tape(epoch), self.pieces
        runs = tape.runs(cut := tape.cut(steps), rows)
        starts, resets = pieces.starts.take(runs.pieces) + runs.skipped, runs.skipped == 0
        opens, records = resets & pieces.opens.take(runs.pieces), pieces.records.take(runs.pieces) if indexed else None
        return Filling(starts, runs.lengths, runs.places, resets, opens, records), cut.targets

    def targets(self, epoch: int, steps: Array) -> Array:
        return self.tape(epoch).cut(steps).targets

    def padding(self) -> float:
        return 1 - self.tokens() / max(self.steps * self.rows * self.seq_len, 1)

    def left_out(self) -> dict[str, int]:
        return {"targets in the tail (drop_last)": self._available - self.tokens()}

    def tokens(self) -> int:
        return self.tape(0).total_targets if self.batching.drop_last else self._available

    @cached_property
    def _slots_by_size(self) -> Array:
        return sorted_by(self.pieces.sizes)

    def _fill_slots(self, epoch: int) -> Array:
        """The piece in each slot."""
        piece_in = np.empty(len(self._bin_of), np.int64)
        piece_in[self._slots_by_size] = sorted_by(self.pieces.sizes, self.batching.key(epoch, "pieces"))
        return piece_in

    def _lay(self, piece_in: Array, arrangement: Arrangement) -> Tape:
        counts, loads = self._slot_counts[arrangement.bins], self._loads[arrangement.bins]
        pieces = piece_in.take(arrangement.slots[: counts.sum()])
        sizes = self.pieces.sizes.take(pieces)
        # Pieces lie end to end, but each bin begins at its own start rather than where the one before ends.
        ends = np.repeat(arrangement.bin_starts - offsets_of(loads)[:-1], counts)
        ends += sizes.cumsum()
        if self.pieces.separators.any():
            sizes -= self.pieces.separators.take(pieces)
        begins, room = ends - sizes, self.steps * self.seq_len
        if loads.max(initial=0) > room:  # drop_last cuts the lanes short
            ends = np.minimum(ends, np.repeat(arrangement.bin_starts + room, counts))
            pieces, begins, ends = (values[ends > begins] for values in (pieces, begins, ends))
        return Tape(pieces, begins, ends, (self.rows, self.steps, self.seq_len))


class PackedLanePlan(PackedPlan):
    """A bin is a lane: one row of every step."""

    def __init__(self, pieces: Pieces, seq_len: int, batching: Batching) -> None:
        lanes = batching.rows or 1
        super().__init__(pieces, balanced_lanes(pieces.sizes, lanes), lanes, seq_len, batching)
        self.steps = batching.steps_for(int(self._loads.min() if batching.drop_last else self._loads.max()), seq_len)

    def _arrange(self, epoch: int) -> Arrangement:
        lanes = np.arange(self.rows)
        slots = sorted_by(self._bin_of, self.batching.key(epoch, "lanes"))
        return Arrangement(slots, lanes, lanes * self.steps * self.seq_len)


class PackedRowPlan(PackedPlan):
    """A bin is one row of one step."""

    has_independent_steps = True

    def __init__(self, pieces: Pieces, seq_len: int, batching: Batching, *, tightly: bool = False) -> None:
        pieces = pieces.cut_to(seq_len)
        super().__init__(pieces, filled_rows(pieces.sizes, seq_len, tightly=tightly), 0, seq_len, batching)
        self.steps = batching.steps_for(len(self._loads), self.rows)
        self.spare_rows = max(self.steps * self.rows - len(self._loads), 0)

    def _arrange(self, epoch: int) -> Arrangement:
        bin_count = len(self._loads)
        order = self.batching.order(self._loads, epoch, "rows")
        # The inverse of a plain shuffle is as good as itself, so that serves as each bin's place.
        step, row = np.divmod(sorted_by(order) if self.batching.is_stratified(epoch) else order, self.rows)
        # Each bin's window on the tape. Those that drop_last leaves out sort after all others.
        window = np.where(step < self.steps, row * self.steps + step, bin_count + self.rows)
        bins = sorted_by(window)[: self.steps * self.rows]
        return Arrangement(sorted_by(window[self._bin_of]), bins, window[bins] * self.seq_len)
