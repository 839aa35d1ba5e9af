"""Sources that are Python objects: lists of strings, pairs or arrays, and Hugging Face datasets."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch

from ..arrays import Array
from ..errors import DataError

_ROWS_AT_ONCE = 2048


@dataclass(frozen=True)
class InMemory:
    name: str
    kind: str
    data: Any
    digest: str
    size: int

    compression: ClassVar[None] = None
    has_changed: ClassVar[bool] = False
    origin: ClassVar[str] = "a Python object"

    @classmethod
    def of(cls, data: Any) -> "InMemory":
        kind = _kind_of(data)
        name = "the given dataset" if kind == "dataset" else f"the given {type(data).__name__}"
        if kind == "arrays" and getattr(data, "ndim", None) == 1:
            data = [data]
        digest, size = hashlib.sha256(), 0
        try:
            for block in _content(kind, data):
                digest.update(block)
                size += len(block)
        except (TypeError, ValueError) as error:
            raise DataError(f"The items of {name} are not all of one kind, text or arrays: {error}") from error
        return cls(name, kind, data, digest.hexdigest(), size)


def as_array(item: Any) -> Array:
    if isinstance(item, torch.Tensor):
        return item.numpy(force=True)
    return np.asarray(item)


def arrow_tables(dataset: Any) -> Iterator[Any]:
    yield from dataset.with_format("arrow").iter(_ROWS_AT_ONCE)


def _kind_of(data: Any) -> str:
    if hasattr(data, "with_format") and hasattr(data, "iter"):
        return "dataset"
    if isinstance(data, Mapping):
        raise DataError(f"A source can't be a mapping, and this one has the keys {list(data)}. Pass one of its values.")
    if not isinstance(data, list | tuple | np.ndarray | torch.Tensor):
        raise DataError(f"A source is a path, an address, a list or a dataset, not {type(data).__name__}.")
    if len(data) == 0 or isinstance(data[0], str):
        return "strings"
    if isinstance(data[0], list | tuple) and data[0] and isinstance(data[0][0], str):
        return "rows"
    return "arrays"


def _content(kind: str, data: Any) -> Iterator[bytes]:
    if kind == "dataset":
        import pyarrow as pa

        for table in arrow_tables(data):
            yield str(table.schema).encode()
            yield from (pa.Buffer.to_pybytes(batch.serialize()) for batch in table.to_batches())
    elif kind == "arrays":
        for array in map(as_array, data):
            if array.dtype.kind not in "iuf":
                raise TypeError(f"one has the type {array.dtype}")
            yield f"{array.dtype.str}{array.shape}".encode() + array.tobytes()
    else:
        for start in range(0, len(data), _ROWS_AT_ONCE):
            yield json.dumps(list(data[start : start + _ROWS_AT_ONCE])).encode()
