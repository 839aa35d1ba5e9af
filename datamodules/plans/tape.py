"""An epoch of packed rows as one long tape, and the look-up of what lies in any window of it.

The tape holds row 0 of every step, then row 1 of every step, and so on. With 2 rows, 2 steps and windows of 4:

    position   0 1 2 3 | 4 5 6 7 | 8 9 10 11 | 12 13 14 15
    piece      c c c a | a a a . | b b  b  b |  b  d  d  .
               row 0     row 0     row 1        row 1
               step 0    step 1    step 0       step 1

Here `pieces` is [c, a, b, d], `begins` is [0, 3, 8, 13] and `ends` is [3, 7, 13, 15]. The window of row 0 at step 1
holds one run: the three inputs of piece a that come after its first.
"""

from typing import NamedTuple

import numpy as np

from ..basics.arrays import Array, every_place, offsets_of


class Runs(NamedTuple):
    """A run is the part of one piece that lies in one window. Each array is `[runs]`, in the order of `places`."""

    pieces: Array
    skipped: Array
    """How many of the piece's inputs lie in earlier windows."""
    lengths: Array
    places: Array
    """Where its first input goes in the flattened `[steps, rows, width]`."""


class Tape:
    def __init__(self, pieces: Array, begins: Array, ends: Array, shape: tuple[int, int, int]) -> None:
        """The arrays are `[pieces]`, in the tape's order. `shape` is the number of rows, of steps, and the width."""
        self._pieces, self._begins, self._ends = pieces, begins, ends
        self._rows, self._steps, self._width = shape
        self._targets_before = offsets_of(ends - begins)

    @property
    def total_targets(self) -> int:
        return int(self._targets_before[-1])

    def cut(self, steps: Array) -> "Cut":
        """The windows of some consecutive steps."""
        # Both are [rows, steps + 1].
        edges = (np.arange(self._rows)[:, None] * self._steps + np.append(steps, steps[-1] + 1)) * self._width
        at_edges = np.minimum(np.searchsorted(self._ends, edges, "right"), len(self._ends) - 1)
        begins = self._begins[at_edges]
        targets_before = self._targets_before[at_edges] + np.clip(edges, begins, self._ends[at_edges]) - begins
        return Cut(edges, at_edges, np.diff(targets_before.sum(0)))

    def runs(self, cut: "Cut", rows: Array) -> Runs:
        """What some `rows` of those windows hold."""
        width, at_edges = self._width, cut.at_edges[rows]
        # [windows], step by step. A window's candidates go from the piece at its left edge to that at its right.
        left_edges, firsts = cut.edges[rows, :-1].T.ravel(), at_edges[:, :-1].T.ravel()
        counts = np.diff(at_edges).T.ravel() + 1
        # [candidates], with positions counted from the window's left edge.
        on_tape = every_place(firsts, counts)
        left_edges = np.repeat(left_edges, counts)
        begins = self._begins.take(on_tape) - left_edges
        columns = np.clip(begins, 0, width)
        lengths = np.clip(self._ends.take(on_tape) - left_edges, columns, width) - columns
        places = columns + np.repeat(np.arange(len(counts)) * width, counts)
        real = np.flatnonzero(lengths)
        pieces = self._pieces.take(on_tape.take(real))
        return Runs(pieces, (columns - begins).take(real), lengths.take(real), places.take(real))


class Cut(NamedTuple):
    edges: Array
    """`[rows, steps + 1]`: where the windows begin and end on the tape."""
    at_edges: Array
    """For each edge, the first piece on the tape that ends after it."""
    targets: Array
    """`[steps]`: the targets of all rows together."""
