"""The .bin files of Megatron and fairseq, whose .idx files say what type the ids have and where records end."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..basics.arrays import Array
from ..basics.errors import DataError
from ..basics.spread import mapped
from .files import File
from .ids import FlatIdFile, checked_type, read_blocks
from .source import BLOCK_IDS, IdBlock, IdSpace

_MAPPED_MAGIC = b"MMIDIDX\0\0" + struct.pack("<Q", 1)
_LUA_MAGIC = b"TNTIDX\0\0" + struct.pack("<Q", 1)
_TYPES = {1: "u1", 2: "i1", 3: "<i2", 4: "<i4", 5: "<i8", 8: "<u2", 9: "<u4", 10: "<u8"}


class _Index(NamedTuple):
    dtype: np.dtype[Any]
    starts: Array
    """Each sequence's first byte, or in fairseq's older form its first id."""
    sizes: Array
    documents: Array | None = None
    """Megatron's: the first sequence of each document, and their number."""
    is_older: bool = False
    """That form counts ids from 1, so they can't be served where they lie."""


@dataclass(frozen=True)
class IndexedFile(FlatIdFile):
    has_index = True
    index: Any = None

    @property
    def key(self) -> list[object]:
        (index,) = self.index.known_parts(None) or self.index.parts(None)
        return [*super().key, index.digest]

    @property
    def has_changed(self) -> bool:
        return super().has_changed or bool(self.index.has_changed)

    def mapped(self) -> np.memmap | None:
        return None if self._read_index().is_older else self.flat()

    def blocks(self, space: IdSpace | None) -> Iterator[IdBlock]:
        index, ids = self._read_index(), self.flat()
        ends = self._record_ends(index, len(ids))
        start = first = 0
        for values in read_blocks(ids):
            stop = int(ends.searchsorted(start + len(values), "right"))
            yield IdBlock(values.astype(np.int64) - 1 if index.is_older else values, ends=ends[first:stop] - start)
            start, first = start + len(values), stop

    def _map(self, path: Path) -> np.memmap:
        return np.memmap(path, checked_type(self, self._read_index().dtype), mode="r")

    def _read_index(self) -> _Index:
        content = mapped(str(self.index.seekable_path()))
        try:
            if content[: len(_LUA_MAGIC)].tobytes() == _LUA_MAGIC:
                code, _, count, _ = struct.unpack_from("<4Q", content.data, len(_LUA_MAGIC))
                _, starts, sizes = _arrays(content[48:], ("<i8", count + 1), ("<i8", count + 1), ("<i8", count))
                return _Index(np.dtype(_TYPES[code]), starts[:-1], sizes, is_older=True)
            if content[: len(_MAPPED_MAGIC)].tobytes() == _MAPPED_MAGIC:
                code, count, marks = struct.unpack_from("<BQQ", content.data, len(_MAPPED_MAGIC))
                if len(content) == 26 + 12 * count:  # fairseq's, which has no documents
                    sizes, starts = _arrays(content[26:], ("<i4", count), ("<i8", count))
                    return _Index(np.dtype(_TYPES[code]), starts, sizes)
                sizes, starts, documents = _arrays(content[34:], ("<i4", count), ("<i8", count), ("<i8", marks))
                return _Index(np.dtype(_TYPES[code]), starts, sizes, documents)
        except (KeyError, ValueError, OverflowError, struct.error):
            pass
        raise DataError(f"{self.index.name} is no whole index of ids from Megatron or fairseq. Get a whole copy.")

    def _record_ends(self, index: _Index, count: int) -> Array:
        ends, unit = np.cumsum(index.sizes, dtype=np.int64), 1 if index.is_older else index.dtype.itemsize
        blocks = (slice(first, first + BLOCK_IDS) for first in range(0, len(ends), BLOCK_IDS))
        fits = len(ends) and ends[-1] == count and index.sizes.min() >= 0
        if not (fits and all(np.array_equal((ends[at] - index.sizes[at]) * unit, index.starts[at]) for at in blocks)):
            raise self._unfit(f"it lists {int(ends[-1]) if len(ends) else 0:,} ids end to end, and there are {count:,}")
        if index.documents is None:
            return ends
        if (np.diff(index.documents, prepend=0, append=len(ends)) < 0).any():
            raise self._unfit("its documents aren't made of its sequences")
        return np.asarray(ends[np.union1d(index.documents[index.documents > 0], [len(ends)]) - 1])

    def _unfit(self, cause: str) -> DataError:
        return DataError(f"{self.index.name} doesn't fit {self.name}: {cause}. Get whole copies of the two.")


def _arrays(content: Array, *layout: tuple[str, int]) -> Iterator[Array]:
    for dtype, count in layout:
        yield (array := np.frombuffer(content, dtype, count))
        content = content[array.nbytes :]


def with_indexes(files: list[File], beside: Any) -> list[File]:
    """Joins each .bin file to its .idx: one of the `files`, or what `beside` finds for that name."""
    indexes = {file.name[:-4]: file for file in files if file.extension == "idx"}
    joined: list[File] = []
    for file in files:
        index = (indexes.pop(file.name[:-4], None) or beside(file, ".idx")) if file.extension == "bin" else None
        if file.extension != "idx":
            joined.append(file.read_as(IndexedFile, index=index) if index else file)
    for index in indexes.values():
        if not (ids := beside(index, ".bin")):
            raise DataError(f"{index.name} is the index of a .bin file that isn't beside it. Put the two together.")
        joined.append(ids.read_as(IndexedFile, index=index))
    return joined
