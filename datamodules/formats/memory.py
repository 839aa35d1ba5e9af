"""Sources that are Python objects: lists of strings, pairs or arrays, and Hugging Face datasets."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ..basics.arrays import Array
from ..basics.errors import MAX_RECORD_CHARS, DataError, too_long
from .arrow import ArrowTable
from .reading import Reading
from .source import BLOCK_BYTES, BLOCK_IDS, IdBlock, IdSource, IdSpace, Source, TextSource
from .tables import Table
from .text import with_plain_line_ends

_ROWS_AT_ONCE = 2048


class Texts(list[str]):
    """A list of strings that is text, however much its items look like paths."""


@dataclass(frozen=True)
class InMemory(Source):
    data: Any

    @staticmethod
    def content(data: Any) -> Iterator[bytes]:
        """What `data` holds, for hashing."""
        for start in range(0, len(data), _ROWS_AT_ONCE):
            yield json.dumps(list(data[start : start + _ROWS_AT_ONCE])).encode()


class Strings(InMemory, TextSource):
    def records(self, *, aligned: bool = False) -> Iterator[list[str]]:
        block: list[str] = []
        size = 0
        for number, item in enumerate(self.data):
            if not isinstance(item, str):
                raise DataError(f"Item {number:,} of {self.name} is {type(item).__name__}, not text. Make it a string.")
            if len(item) > MAX_RECORD_CHARS:
                raise too_long(self.name, f"item {number:,}", "Break it into several items.")
            block.append(item.removesuffix("\n").removesuffix("\r"))  # as `readlines` leaves them
            if (size := size + len(item) + 16) > BLOCK_BYTES:
                yield with_plain_line_ends(self, block)
                block, size = [], 0
        if block:
            yield with_plain_line_ends(self, block)


class Rows(InMemory, Table):
    def rows(self, count: int) -> Iterator[list[Any]]:
        width = len(self.data[0])
        chosen = self.choose(count, None, width)
        for number, row in enumerate(self.data):
            if isinstance(row, str) or len(row) != width:
                raise DataError(
                    f"Item {number:,} of {self.name} isn't a row of {width} strings like the first. Mend it."
                )
            yield [row[column] for column in chosen]


class Objects(InMemory, Table):
    """Dictionaries, or lists of them."""

    def objects(self) -> Iterator[tuple[int, Any]]:
        return enumerate(self.data, 1)

    def rows(self, count: int) -> Iterator[list[Any]]:
        names = list(self.data[0]) if isinstance(self.data[0], dict) else []
        chosen = [names[column] for column in self.choose(count, names, len(names))]
        for number, row in enumerate(self.data):
            if not (isinstance(row, dict) and row.keys() >= set(chosen)):
                raise DataError(f"Item {number:,} of {self.name} lacks the keys {chosen} of the first. Mend it.")
            yield [row[name] for name in chosen]


class Dataset(InMemory, ArrowTable):
    @staticmethod
    def content(data: Any) -> Iterator[bytes]:
        for table in _arrow_tables(data):
            yield str(table.schema).encode()
            yield from (batch.serialize().to_pybytes() for batch in table.to_batches())

    def arrow_tables(self) -> Iterator[Any]:
        return _arrow_tables(self.data)


class Arrays(InMemory, IdSource):
    """Each item is a record: ids `[time]`, or floats `[time, ...]`."""

    is_taken_as_given = True

    @staticmethod
    def content(data: Any) -> Iterator[bytes]:
        for array in map(_as_array, data):
            if array.dtype.kind not in "iuf":
                raise TypeError(f"one has the type {array.dtype}")
            yield f"{array.dtype.str}{array.shape}".encode() + array.tobytes()

    def blocks(self, space: IdSpace | None) -> Iterator[IdBlock]:
        def form(array: Array) -> tuple[object, ...]:
            return (array.dtype.name if array.dtype.kind == "f" else "ids", *array.shape[1:])

        first = next((array for array in map(_as_array, self.data) if array.size), np.zeros(0, np.int64))
        dtype = first.dtype if first.dtype.kind == "f" else np.dtype(np.int64)
        arrays: list[Array] = []
        size = 0
        for number, array in enumerate(map(_as_array, self.data), 1):
            if array.ndim and not len(array):
                array = first[:0]
            if not array.ndim or form(array) != form(first) or (array.ndim > 1 and dtype.kind != "f"):
                raise DataError(
                    f"Item {number - 1:,} of {self.name} is {array.dtype} of shape {array.shape}. Every item must be "
                    "ids [time], or every item floats [time, ...] of one type and width."
                )
            arrays.append(array)
            if (size := size + array.size) > BLOCK_IDS or number == len(self.data):
                yield IdBlock(np.concatenate(arrays, dtype=dtype, casting="unsafe"), np.array(list(map(len, arrays))))
                arrays, size = [], 0


def in_memory(data: Any, reading: Reading) -> InMemory:
    format = _format_of(data)
    if format is Dataset and getattr(data, "format", {}).get("type") == "custom":
        raise DataError("The given dataset has a transform, which would be ignored. Apply it with `map` instead.")
    name = "the given dataset" if format is Dataset else f"the given {type(data).__name__}"
    if format is Arrays and getattr(data, "ndim", None) == 1:
        data = [data]
    digest, size = hashlib.sha256(), 0
    try:
        for block in format.content(data):
            digest.update(block)
            size += len(block)
    except (TypeError, ValueError) as error:
        raise DataError(f"The items of {name} are not all of one kind, text or arrays: {error}") from error
    return format(name, digest.hexdigest(), size, reading, data)


def _format_of(data: Any) -> type[InMemory]:
    if hasattr(data, "with_format") and hasattr(data, "iter"):
        return Dataset
    if isinstance(data, Mapping):
        raise DataError(f"A source can't be a mapping, and this one has the keys {list(data)}. Pass one of its values.")
    if not isinstance(data, list | tuple | np.ndarray | torch.Tensor):
        raise DataError(f"A source is a path, an address, a list or a dataset, not {type(data).__name__}.")
    if len(data) == 0 or isinstance(data[0], str):
        return Strings
    if isinstance(data[0], list | tuple) and data[0] and isinstance(data[0][0], str):
        return Rows
    if isinstance(data[0][0] if isinstance(data[0], list) and data[0] else data[0], dict):
        return Objects
    return Arrays


def _as_array(item: Any) -> Array:
    if isinstance(item, torch.Tensor):
        return item.numpy(force=True)
    return np.asarray(item)


def _arrow_tables(dataset: Any) -> Iterator[Any]:
    yield from dataset.with_format("arrow").iter(_ROWS_AT_ONCE)
