"""A reader for files written by Torch7's `torch.save`, in binary or ascii mode.

It runs no code, and checks every count, size and stride against the file before using it.
"""

import math
import mmap
import os
import struct
from collections.abc import Callable
from typing import Any

import numpy as np

from ...basics.arrays import Array
from ...basics.errors import DataError

MAX_DEPTH = 100
_MAX_DIMENSIONS = 32
_NIL, _NUMBER, _STRING, _TABLE, _OBJECT, _BOOLEAN, *_FUNCTIONS = range(9)
_ELEMENTS = {"Byte": "u1", "Char": "i1", "Short": "<i2", "Int": "<i4", "Long": "<i8", "Float": "<f4", "Double": "<f8"}
_TENSORS = {f"torch.{name}Tensor": np.dtype(code) for name, code in _ELEMENTS.items()}
_STORAGES = {f"torch.{name}Storage": np.dtype(code) for name, code in _ELEMENTS.items()}


class Table(dict[Any, Any]):
    """A Lua table, a `tds.Hash`, or an instance of a class defined in Lua. A Lua list has the keys 1 to n."""

    def __init__(self, class_name: str = "table") -> None:
        self.class_name = class_name


def load(path: str | os.PathLike[str], *, long_size: int = 8, name: str | None = None) -> Any:
    """The object in a Torch7 file.

    Whole numbers become `int`; strings become `str`, with bytes that aren't UTF-8 as surrogate escapes; tables become
    `Table`, and a `tds.Vec` a list. Tensors and storages become read-only numpy arrays, which in a binary file are
    views of the memory-mapped file. An object that was saved twice is one object again.

    Args:
        path: The file.
        long_size: 4 for a binary file written on Windows or a 32-bit system.
        name: What errors call the file.
    """
    name = name or os.fspath(path)
    with open(path, "rb") as file:
        data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if os.fstat(file.fileno()).st_size else b""
    stream = _Ascii(data) if data[:1].isdigit() else _Binary(data, long_size)
    try:
        value = _Objects(stream).read(0)
        if stream.remaining:
            raise ValueError("more data follows the object")
    except (ValueError, OverflowError) as error:
        raise DataError(
            f"{name} can't be read as a Torch7 file: {error} (at byte {stream.position:,} of {len(data):,}). "
            "Get a whole copy, saved with `torch.save` and holding data alone."
        ) from None
    return value


class _Binary:
    def __init__(self, data: mmap.mmap | bytes, long_size: int = 8) -> None:
        self.data = data
        self.position = 0
        self._long = np.dtype(f"<i{long_size}")

    @property
    def remaining(self) -> int:
        return len(self.data) - self.position

    def skip(self, count: int) -> int:
        """Move past `count` bytes, and return where they start."""
        if not 0 <= count <= self.remaining:
            raise ValueError("it is truncated, or a size in it is wrong")
        self.position += count
        return self.position - count

    def raw(self, count: int) -> bytes:
        return self.data[self.skip(count) : self.position]

    def int(self) -> Any:
        return struct.unpack("<i", self.raw(4))[0]

    def double(self) -> Any:
        return struct.unpack("<d", self.raw(8))[0]

    def longs(self, count: Any) -> list[Any]:
        return list(self.array(self._long, count).tolist())

    def array(self, dtype: np.dtype[Any], count: Any) -> Array:
        return np.frombuffer(self.data, dtype, count, self.skip(count * dtype.itemsize))


class _Ascii(_Binary):
    def _line(self) -> bytes:
        end = self.data.find(b"\n", self.position)
        return super().raw(end + 1 - self.position if end >= 0 else -1)

    def raw(self, count: int) -> bytes:
        content = super().raw(count)
        if count and super().raw(1) != b"\n":
            raise ValueError("a string is longer than it says")
        return content

    def int(self) -> Any:
        return int(self._line()[:40])

    def double(self) -> Any:
        return float(self._line()[:400])

    def array(self, dtype: np.dtype[Any], count: Any) -> Array:
        if dtype.itemsize == 1:
            return np.frombuffer(self.raw(count), dtype)
        fields = self._line().split() if count else []
        if len(fields) != count:
            raise ValueError(f"an array has {len(fields):,} elements instead of {count:,}")
        parse: Callable[[bytes], Any] = float if dtype.kind == "f" else int
        with np.errstate(over="ignore"):
            return np.frombuffer(np.fromiter(map(parse, fields), dtype, count).tobytes(), dtype)


class _Objects:
    def __init__(self, stream: _Binary) -> None:
        self._stream = stream
        self._seen: dict[int, Any] = {}
        self._storages: set[int] = set()

    def read(self, depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise ValueError(f"objects are nested more than {MAX_DEPTH} deep")
        tag = self._stream.int()
        if tag == _NIL:
            return None
        if tag == _NUMBER:
            number = self._stream.double()
            return int(number) if number.is_integer() and abs(number) <= 2**53 else number
        if tag == _STRING:
            return self._string()
        if tag == _BOOLEAN:
            return bool(self._stream.int())
        if tag not in (_TABLE, _OBJECT):
            raise ValueError("it holds a Lua function, which is code" if tag in _FUNCTIONS else f"{tag} is no type tag")
        index = self._stream.int()
        if index not in self._seen:
            if tag == _TABLE:
                self._fill(index, Table(), self._stream.int(), depth)
            else:
                self._instance(index, depth)
        return self._seen[index]

    def _string(self) -> str:
        return self._stream.raw(self._stream.int()).decode("utf-8", "surrogateescape")

    def _checked(self, count: int) -> range:
        if not 0 <= count <= self._stream.remaining:
            raise ValueError(f"it is too short for the {count:,} items it announces")
        return range(count)

    def _fill(self, index: int, table: Table, count: int, depth: int) -> None:
        self._seen[index] = table  # before its content, which may refer back to it
        for _ in self._checked(count):
            key = self.read(depth + 1)
            if not isinstance(key, str | int | float) or key in table:
                raise ValueError("a table has a key that is repeated, or is no string, number or boolean")
            table[key] = self.read(depth + 1)

    def _instance(self, index: int, depth: int) -> None:
        version = self._string()
        class_name = self._string() if version.startswith("V ") else version
        if class_name in _TENSORS:
            self._seen[index] = self._tensor(_TENSORS[class_name], depth)
        elif class_name in _STORAGES:
            self._seen[index] = self._stream.array(_STORAGES[class_name], *self._stream.longs(1))
            self._storages.add(id(self._seen[index]))
        elif class_name in ("tds.Hash", "tds_hash"):
            self._fill(index, Table("tds.Hash"), self._stream.longs(1)[0], depth)
        elif class_name == "tds.Vec":
            items = self._seen[index] = []
            for _ in self._checked(*self._stream.longs(1)):
                items.append(self.read(depth + 1))
        else:
            instance = self._seen[index] = Table(class_name)
            fields = self.read(depth + 1)
            if not isinstance(fields, Table):
                raise ValueError(f"the class {class_name[:40]!r} has a format of its own")
            instance.update(fields)

    def _tensor(self, dtype: np.dtype[Any], depth: int) -> Array:
        dimensions = self._stream.int()
        if not 0 <= dimensions <= _MAX_DIMENSIONS:
            raise ValueError(f"a tensor has {dimensions:,} dimensions")
        sizes, strides = self._stream.longs(dimensions), self._stream.longs(dimensions)
        first = self._stream.longs(1)[0] - 1
        storage = self.read(depth + 1)
        if storage is not None and (id(storage) not in self._storages or storage.dtype != dtype):
            raise ValueError("a tensor lacks a storage of its own type")
        if min(sizes, default=0) < 0 or math.prod(size or 1 for size in sizes) >= 2**56:
            raise ValueError(f"a tensor has the sizes {sizes}")
        if not sizes or 0 in sizes:
            return np.empty(sizes or 0, dtype)
        reaches = [(size - 1) * stride for size, stride in zip(sizes, strides, strict=True)]
        lowest = first + sum(reach for reach in reaches if reach < 0)
        highest = first + sum(reach for reach in reaches if reach > 0)
        if storage is None or lowest < 0 or highest >= len(storage):
            raise ValueError("a tensor reaches outside its storage")
        steps = [stride * dtype.itemsize if size > 1 else 0 for size, stride in zip(sizes, strides, strict=True)]
        return np.ndarray(sizes, dtype, storage, first * dtype.itemsize, steps)
