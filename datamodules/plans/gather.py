"""Copies ids out of a corpus, many rows or runs at a time."""

from collections.abc import Iterator, Sequence
from itertools import repeat

import numpy as np
from torch import Tensor, from_numpy

from ..arrays import Array, places_in_runs
from ..batches import LMBatch

# Small batches are made several at a time. This many int64 ids still fit a core's own cache.
SLAB_TOKENS = 1 << 15


def _windows(values: Array, width: int) -> Array:
    """Every run of `width` elements as one opaque item, which numpy copies whole."""
    step = values.strides[0]
    return np.ndarray(max(len(values) - width + 1, 0), f"V{width * step}", values, strides=(step,))


class RowReader:
    def __init__(self, ids: Array) -> None:
        self._ids = ids
        self._by_width: dict[int, Array] = {}

    def __call__(self, starts: Array, width: int) -> Array:
        """`ids[start : start + width]` for each start, with anything beyond the corpus's end."""
        if width not in self._by_width:
            self._by_width[width] = _windows(self._ids, width)
        try:
            return self._by_width[width][starts[..., None]].view(self._ids.dtype)
        except IndexError:
            return self._ids.take(starts[..., None] + np.arange(width), mode="clip")


def copy_runs(outputs: Sequence[Array], at: Array, source: Array, starts: Array, lengths: Array) -> None:
    """`outputs[n][at : at + length] = source[start + n : start + n + length]` for each run.

    A run is moved in fixed blocks, the last of which overlaps the one before rather than the run's end.
    """
    longest = np.inf
    for size in 32, 8, 1:
        runs = np.flatnonzero((lengths >= size) & (lengths < longest))
        longest = size
        if len(runs):
            counts = -(-lengths[runs] // size)
            within = places_in_runs(counts) * size
            within[np.cumsum(counts) - 1] = lengths[runs] - size
            to, origin = np.repeat(at[runs], counts) + within, np.repeat(starts[runs], counts) + within
            for shift, output in enumerate(outputs):
                _windows(output, size)[to] = _windows(source[shift:], size)[origin]


def lm_batches(
    inputs: Array, targets: Array, reset: Array, totals: list[int], scored: Array | None, index: Array | None
) -> Iterator[LMBatch]:
    """A batch for each entry of the arrays' first axis."""

    def tensors(steps: Array | None) -> Iterator[Tensor | None]:
        return repeat(None) if steps is None else map(from_numpy, steps)

    return map(
        LMBatch,
        map(from_numpy, inputs),
        map(from_numpy, targets),
        map(from_numpy, reset),
        totals,
        tensors(scored),
        tensors(index),
    )
