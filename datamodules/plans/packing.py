"""Which lane or row each length goes to. Decided once, so that every epoch has the same number of steps."""

import heapq
from bisect import bisect_right

import numpy as np

from ..basics.arrays import Array
from ..basics.shuffling import key_of, permutation, sorted_by

_PLACED_SINGLY = 1 << 13  # decides the lanes, so it is part of the checkpoint format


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


def filled_rows(sizes: Array, width: int) -> Array:
    """First-fit decreasing, worked on the histogram: each way of filling a row is used as often as it can be."""
    by_size = sorted_by(sizes)
    values, firsts, counts = np.unique(sizes[by_size], return_index=True, return_counts=True)
    left = values.tolist()
    remaining, cursor = dict(zip(left, counts.tolist(), strict=True)), dict(zip(left, firsts.tolist(), strict=True))
    row_of, rows = np.empty(len(sizes), np.int64), 0
    while left:
        pattern, room, bound = {}, width, len(left)
        while (bound := bisect_right(left, room, hi=bound) - 1) >= 0:
            size = left[bound]
            pattern[size] = min(room // size, remaining[size])
            room -= size * pattern[size]
        repeats = min(remaining[size] // uses for size, uses in pattern.items())
        for size, uses in pattern.items():
            taken = slice(cursor[size], cursor[size] + repeats * uses)
            row_of[by_size[taken]] = rows + np.arange(repeats * uses) // uses
            cursor[size], remaining[size] = taken.stop, remaining[size] - repeats * uses
            if not remaining[size]:
                left.remove(size)
        rows += repeats
    return row_of
