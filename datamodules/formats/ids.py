"""Flat files of ready-made ids: .npy, and .bin with or without the header of llm.c."""

from abc import abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

import numpy as np

from ..basics.arrays import Array
from ..basics.cache import digest_of, is_settled
from ..basics.errors import DataError
from ..basics.progress import on_bytes_read
from .files import File
from .source import BLOCK_IDS, Cutter, IdBlock, IdSource, IdSpace, Source

_LLM_C_TYPES = {20240520: "<u2", 20240801: "<u4"}
_LLM_C_HEADER_BYTES = 1024


class FlatIdFile(File, IdSource):
    @abstractmethod
    def _map(self, path: Path) -> np.memmap: ...

    def known_parts(self, cutter: Cutter | None) -> list[Self] | None:
        """Hashing it would read it twice, so it is known by its stamp."""
        if self.member or not is_settled(self.stamp):
            return super().known_parts(cutter)
        return [self._part(None, digest_of([str(self.path), self.stamp]))]

    def blocks(self, space: IdSpace | None) -> Iterator[IdBlock]:
        return map(IdBlock, read_blocks(self.flat()))

    def mapped(self) -> np.memmap | None:
        return self.flat()

    def flat(self) -> np.memmap:
        ids = self._checked_map()
        if ids.ndim != 1 or ids.dtype.kind not in "iu":
            raise DataError(
                f"{self.name} holds {ids.dtype} of shape {ids.shape}. Save ids as integers, flat or in rows."
            )
        return ids

    def _checked_map(self) -> np.memmap:
        path = self.seekable_path()
        if not path.stat().st_size:
            raise DataError(f"{self.name} is empty. Pass a file with ids in it.")
        try:
            return self._map(path)
        except DataError:
            raise
        except (ValueError, EOFError) as error:
            raise DataError(
                f"{self.name} can't be read as ids: {error}. Check `dtype`, and that it is whole."
            ) from error


class NpyFile(FlatIdFile):
    """In one of two dimensions, each row is a record, taken as it is."""

    def blocks(self, space: IdSpace | None) -> Iterator[IdBlock]:
        if (rows := self._rows()) is None:
            yield from super().blocks(space)
            return
        at_once = max(BLOCK_IDS // rows.shape[1], 1)
        for first in range(0, len(rows), at_once):
            block = np.array(self._map(Path(str(rows.filename)))[first : first + at_once])  # mapped only for as long
            yield IdBlock(block.ravel(), np.full(len(block), rows.shape[1]))

    def mapped(self) -> np.memmap | None:
        if (rows := self._rows()) is None:
            return self.flat()
        return (
            np.memmap(str(rows.filename), rows.dtype, "r", rows.offset, rows.size) if rows.flags.c_contiguous else None
        )

    @property
    def is_taken_as_given(self) -> bool:  # type: ignore[override]
        return self._rows() is not None

    def _rows(self) -> np.memmap | None:
        ids = self._checked_map()
        return ids if ids.ndim == 2 and ids.size and ids.dtype.kind in "iu" else None

    def _map(self, path: Path) -> np.memmap:
        return np.lib.format.open_memmap(path, mode="r")


class BinFile(FlatIdFile):
    def refined(self) -> Source:
        """For a file that `format` only calls ids."""
        is_npy = self.reading.format and next(self.byte_blocks(), b"").startswith(np.lib.format.MAGIC_PREFIX)
        return self.read_as(NpyFile) if is_npy else self

    def _map(self, path: Path) -> np.memmap:
        header = np.fromfile(path, "<i4", 3).tolist()
        if len(header) == 3 and header[0] in _LLM_C_TYPES:
            dtype = checked_type(self, np.dtype(_LLM_C_TYPES[header[0]]))
            if (size := path.stat().st_size) != (needed := _LLM_C_HEADER_BYTES + header[2] * dtype.itemsize):
                raise DataError(
                    f"{self.name} has {size:,} bytes, but its llm.c header says {needed:,}. Get a whole copy."
                )
            return np.memmap(path, dtype, "r", _LLM_C_HEADER_BYTES)
        if self.reading.dtype is None:
            raise DataError(f'{self.name} doesn\'t say what type its ids have. Pass `dtype`; nanoGPT writes "uint16".')
        return np.memmap(path, np.dtype(self.reading.dtype), mode="r")


def checked_type(file: File, stated: np.dtype[Any]) -> np.dtype[Any]:
    if file.reading.dtype is not None and np.dtype(file.reading.dtype) != stated:
        raise DataError(f"{file.name} says that its ids are {stated}, which isn't `dtype`. Leave `dtype` out.")
    return stated


def read_blocks(ids: np.memmap) -> Iterator[Array]:
    """A mapped file's content, read rather than paged in, so that it never counts as this process's memory."""
    for start in range(0, len(ids), BLOCK_IDS):
        count = min(BLOCK_IDS, len(ids) - start)
        on_bytes_read.get()(count * ids.itemsize)
        yield np.fromfile(str(ids.filename), ids.dtype, count, offset=ids.offset + start * ids.itemsize)


def outside_vocabulary(name: str, value: object, size: int | None, *, first: int = 0) -> DataError:
    allowed = f"from {first} to {first + size - 1:,}" if size else f"whole numbers from {first} up"
    return DataError(
        f"{name} holds the id {value}, but the vocabulary's ids are {allowed}. "
        "Pass the dictionary that the file was made with as `vocab`, or check `num_ids` and `dtype`."
    )
