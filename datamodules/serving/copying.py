"""Copies ids out of a corpus, many rows or runs at a time."""

from collections.abc import Iterator
from itertools import pairwise, repeat

import numpy as np
from torch import Tensor, from_numpy

from ..basics.arrays import Array
from .batches import LMBatch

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


def copy_runs(output: Array, at: Array, source: Array, starts: Array, lengths: Array) -> None:
    """`output[at : at + length] = source[start : start + length]` for each run.

    A run is two overlapping blocks, of the largest power of two that fits it, and blocks of one size move together.
    """
    powers = np.frexp(lengths)[1].astype(np.uint8)
    order = np.argsort(powers, kind="stable")
    at, starts, lengths = at.take(order), starts.take(order), lengths.take(order)
    for power, (first, stop) in enumerate(pairwise(np.bincount(powers).cumsum().tolist())):
        if first < stop:
            size, runs = 1 << power, slice(first, stop)
            blocks_out, blocks_in, rest = _windows(output, size), _windows(source, size), lengths[runs] - size
            blocks_out[at[runs]] = blocks_in[starts[runs]]
            blocks_out[at[runs] + rest] = blocks_in[starts[runs] + rest]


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
