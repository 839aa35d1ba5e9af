"""Array types and the arithmetic of runs laid end to end."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]


def offsets_of(lengths: ArrayLike) -> Array:
    """Where each run starts, followed by where the last one ends."""
    lengths = np.asarray(lengths)
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, dtype=np.int64, out=offsets[1:])
    return offsets


def places_in_runs(lengths: Array) -> Array:
    """0, 1, ... within each run: [2, 3] gives [0, 1, 0, 1, 2]."""
    return every_place(np.zeros(len(lengths), np.int64), lengths)


def every_place(starts: Array, lengths: Array) -> Array:
    """Starts [2, 9] with lengths [3, 1] give [2, 3, 4, 9]."""
    offsets = offsets_of(lengths)
    places: Array = np.repeat(starts - offsets[:-1], lengths)
    places += np.arange(offsets[-1])
    return places


def run_offsets(values: Array) -> Array:
    """The offsets of the runs of equal neighbours."""
    if not len(values):
        return np.zeros(1, np.int64)
    return np.concatenate([[0], np.flatnonzero(values[1:] != values[:-1]) + 1, [len(values)]])


def narrowest(count: int) -> np.dtype[Any]:
    """The smallest type that holds 0 to `count` - 1."""
    return np.dtype(np.uint8 if count <= 1 << 8 else np.uint16 if count <= 1 << 16 else np.uint32)


def counts_of(codes: Array) -> Array:
    """Like `np.bincount`. Bytes are counted in twos, which halves the work."""
    if codes.dtype != np.uint8 or len(codes) < 1 << 17:
        return np.bincount(codes)
    twos = np.bincount(codes[: len(codes) & ~1].view(np.uint16), minlength=1 << 16).reshape(256, 256)
    counts: Array = twos.sum(0) + twos.sum(1) + np.bincount(codes[len(codes) & ~1 :], minlength=256)
    return counts


def added(first: Array, second: Array) -> Array:
    """The sum of two arrays of counts, made in the longer one."""
    shorter, longer = sorted((first, second), key=len)
    longer[: len(shorter)] += shorter
    return longer
