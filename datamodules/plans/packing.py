"""Which lane or row each length goes to. Decided once, so that every epoch has the same number of steps."""

import heapq
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable

import numpy as np

from ..basics.arrays import Array
from ..basics.shuffling import key_of, permutation, sorted_by

_PLACED_SINGLY = 1 << 13  # decides the lanes, so it is part of the checkpoint format
_FULL_ENOUGH = 0.995  # so is this


def balanced_lanes(sizes: Array, lanes: int) -> Array:
    """The longest go one by one to the emptiest lane. Any others then fill all lanes to one level."""
    longest_first = sorted_by(sizes.max(initial=0) - sizes)
    lane_of = np.empty(len(sizes), np.int64)
    long, short = np.split(longest_first, [max(_PLACED_SINGLY, 4 * lanes)])
    heap = [(0, lane) for lane in range(lanes)]
    chosen = []
    for size in sizes[long].tolist():
        load, lane = heap[0]
        heapq.heapreplace(heap, (load + size, lane))
        chosen.append(lane)
    lane_of[long] = chosen
    if len(short):
        loads = np.bincount(chosen, sizes[long], lanes)
        short = short[permutation(len(short), key_of("lanes"))]  # so that every lane gets every kind of length
        ends = np.cumsum(sizes[short])
        level = ((np.cumsum(np.sort(loads)) + ends[-1]) / np.arange(1, lanes + 1)).min()
        lane_of[short] = np.searchsorted(np.cumsum(np.maximum(level - loads, 0))[:-1], ends - sizes[short] / 2)
    return lane_of


def filled_rows(sizes: Array, width: int, *, tightly: bool = False) -> Array:
    """By first-fit decreasing. If `tightly`, a slower way is tried too where that leaves much room."""
    row_of = _rows_by(_largest_first, sizes, width)
    if not tightly or sizes.sum() >= _FULL_ENOUGH * width * row_of.max(initial=0):
        return row_of
    return min(row_of, _rows_by(_closed_exactly, sizes, width), key=np.max)


def _rows_by(fill: Callable[[list[int], Array, int], dict[int, int]], sizes: Array, width: int) -> Array:
    """Worked on the histogram: each way of filling a row is used as often as it can be."""
    by_size = sorted_by(sizes)
    values, firsts, counts = np.unique(sizes[by_size], return_index=True, return_counts=True)
    left, cursor = values.tolist(), dict(zip(values.tolist(), firsts.tolist(), strict=True))
    remaining = np.bincount(values, counts, 1).astype(np.int64)
    row_of, rows = np.empty(len(sizes), np.int64), 0
    while left:
        pattern = fill(left, remaining, width)
        repeats = min(int(remaining[size]) // uses for size, uses in pattern.items())
        for size, uses in pattern.items():
            taken = slice(cursor[size], cursor[size] + repeats * uses)
            row_of[by_size[taken]] = rows + np.arange(repeats * uses) // uses
            cursor[size], remaining[size] = taken.stop, remaining[size] - repeats * uses
            if not remaining[size]:
                del left[bisect_right(left, size) - 1]
        rows += repeats
    return row_of


def _largest_first(left: list[int], remaining: Array, room: int) -> dict[int, int]:
    """How many of each size go into a row, by first-fit decreasing. `left` has the sizes that remain, rising."""
    pattern, bound = {}, len(left)
    while (bound := bisect_right(left, room, hi=bound) - 1) >= 0:
        size = left[bound]
        pattern[size] = min(room // size, int(remaining[size]))
        room -= size * pattern[size]
    return pattern


def _closed_exactly(left: list[int], remaining: Array, room: int) -> dict[int, int]:
    """The same, but a row ends in two that fill it. Otherwise most rows keep a gap too small for any record."""
    pattern, unused = Counter[int](), remaining.copy()
    size = left[-1]
    while size:
        pattern[size] += 1
        unused[size] -= 1
        room -= size
        size = (
            _one_of_two_that_fill(unused, room) or _largest_of(unused, room - 2 * left[0]) or _largest_of(unused, room)
        )
    return pattern


def _one_of_two_that_fill(unused: Array, room: int) -> int:
    if room < len(unused) and unused[room]:
        return room
    low, high = max(room - len(unused) + 1, 1), room // 2
    pairs = (
        np.minimum(unused[low : high + 1], unused[room - high : room - low + 1][::-1]) if low <= high else unused[:0]
    )
    if len(pairs) and 2 * high == room:
        pairs[-1] //= 2
    return room - low - int(pairs.argmax()) if pairs.any() else 0


def _largest_of(unused: Array, most: int) -> int:
    return int(np.flatnonzero(unused[: max(most + 1, 0)]).max(initial=0))
