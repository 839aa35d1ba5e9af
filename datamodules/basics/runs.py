"""Runs of numbers, such as records' ids, rearranged at the speed of copying by treating each as one Arrow value."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .arrays import Array, offsets_of

Runs = tuple[Array, Array]
"""The values end to end, and the offsets of the runs among them."""


def binary_array(values: Array, offsets: Array) -> Any:
    import pyarrow as pa

    in_bytes = np.multiply(offsets, values.itemsize, dtype=np.int64)
    buffers = [None, pa.py_buffer(in_bytes), pa.py_buffer(np.ascontiguousarray(values))]
    return pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers)


def runs_of(array: Any, dtype: np.dtype[Any]) -> Runs:
    """The inverse of `binary_array`."""
    import pyarrow as pa

    array = array.cast(pa.large_binary())
    _, offsets, values = array.buffers()
    in_bytes = np.frombuffer(offsets, np.int64)[array.offset : array.offset + len(array) + 1]
    flat = np.frombuffer(values or b"", np.uint8)[in_bytes[0] : in_bytes[-1]]
    return flat.view(dtype), (in_bytes - in_bytes[0]) // dtype.itemsize


def taken(runs: Runs, numbers: Array) -> Runs:
    return runs_of(binary_array(*runs).take(numbers), runs[0].dtype)


def with_runs(runs: Runs, numbers: Array, others: Runs) -> Runs:
    """With `others` in place of the runs of these numbers."""
    order = np.arange(len(runs[1]) - 1)
    order[numbers] = len(order) + np.arange(len(numbers))
    return taken(joined([runs, others]), order)


def joined(several: Sequence[Runs]) -> Runs:
    lengths = np.concatenate([np.diff(offsets) for _, offsets in several])
    return np.concatenate([values for values, _ in several]), offsets_of(lengths)


def framed(runs: Runs, before: Sequence[int], after: Sequence[int], ends: Array | None = None) -> Runs:
    """Each run between those values. With `ends`, only the runs that it marks get `after`."""
    import pyarrow as pa
    import pyarrow.compute as pc

    values, offsets = runs
    dtype = np.promote_types(values.dtype, np.min_scalar_type(max([0, *before, *after])))
    opening, closing, nothing = (
        pa.scalar(np.array(each, dtype).tobytes(), pa.large_binary()) for each in (before, after, ())
    )
    if ends is not None:
        closing = pc.if_else(pa.array(ends), closing, nothing)
    whole = pc.binary_join_element_wise(
        opening, binary_array(values.astype(dtype, copy=False), offsets), closing, nothing
    )
    return runs_of(whole, dtype)
