"""Copies many stretches of memory with a few numpy calls, whichever mapped files they lie in.

numpy copies an item of an opaque type whole. So memory is viewed as an array with such an item at every address, and
indexing it with addresses gathers from any number of files at once. The caller must check every address.
"""

import ctypes
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np

from .arrays import Array

_MEMORY: Any = (ctypes.c_char * (1 << 48)).from_address(1)  # numpy refuses address 0
_BYTES = np.frombuffer(_MEMORY, np.uint8)
_FEWEST_TOGETHER = 16
_LARGEST_ITEM = 1 << 14  # the view's nominal size must stay below 2**63


def _as_items(memory: Any, size: int) -> Array:
    return np.ndarray(len(memory) - size + 1, f"V{size}", memory, strides=(1,))


@lru_cache(maxsize=1024)
def _items(size: int) -> Array:
    return _as_items(_MEMORY, size)


def place_of(array: Array) -> int:
    """Where an array's first byte lies, as the functions below count."""
    return int(array.__array_interface__["data"][0]) - 1


def rows_at(places: Array, size: int) -> Array:
    """`[*places.shape, size]` bytes."""
    if size <= _LARGEST_ITEM:
        return np.asarray(_items(size)[places[..., None]].view(np.uint8))
    rows = np.empty((*places.shape, size), np.uint8)
    copy_bytes(rows.reshape(-1), np.arange(places.size) * size, places.ravel(), np.full(places.size, size))
    return rows


def copy_bytes(output: Array, at: Array, places: Array, sizes: Array) -> None:
    """A stretch is two overlapping blocks, of the largest power of two that fits. Blocks of a size move together."""
    powers = np.frexp(sizes)[1].astype(np.uint8)
    order = np.argsort(powers, kind="stable")
    at, places, sizes = at.take(order), places.take(order), sizes.take(order)
    for power, (first, stop) in enumerate(pairwise(np.bincount(powers).cumsum().tolist())):
        size, chosen = 1 << power, slice(first, stop)
        if size > _LARGEST_ITEM or stop - first < _FEWEST_TOGETHER:
            for to, place, count in zip(*(each[chosen].tolist() for each in (at, places, sizes)), strict=True):
                output[to : to + count] = _BYTES[place : place + count]
        else:
            blocks_out, blocks_in, rest = _as_items(output, size), _items(size), sizes[chosen] - size
            blocks_out[at[chosen]] = blocks_in[places[chosen]]
            blocks_out[at[chosen] + rest] = blocks_in[places[chosen] + rest]
