"""Flat files of ready-made ids: .npy and .bin."""

from abc import abstractmethod
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ..basics.arrays import Array
from ..basics.errors import DataError
from .files import File
from .source import BLOCK_IDS, IdBlock, IdSource, IdSpace


class FlatIdFile(File, IdSource):
    @abstractmethod
    def _map(self, path: Path) -> np.memmap: ...

    def blocks(self, space: IdSpace | None) -> Iterator[IdBlock]:
        return map(IdBlock, read_blocks(self.mapped()))

    def mapped(self) -> np.memmap:
        path = self.seekable_path()
        if not path.stat().st_size:
            raise DataError(f"{self.name} is empty. Pass a file with ids in it.")
        try:
            ids = self._map(path)
        except DataError:
            raise
        except (ValueError, EOFError) as error:
            raise DataError(
                f"{self.name} can't be read as ids: {error}. Check `dtype`, and that it is whole."
            ) from error
        if ids.ndim != 1 or ids.dtype.kind not in "iu":
            raise DataError(
                f"{self.name} holds {ids.dtype} of shape {ids.shape}. Save ids as one flat array of integers."
            )
        return ids


class NpyFile(FlatIdFile):
    def _map(self, path: Path) -> np.memmap:
        return np.lib.format.open_memmap(path, mode="r")


class BinFile(FlatIdFile):
    def _map(self, path: Path) -> np.memmap:
        if self.reading.dtype is None:
            raise DataError(f'{self.name} doesn\'t say what type its ids have. Pass `dtype`; nanoGPT writes "uint16".')
        return np.memmap(path, np.dtype(self.reading.dtype), mode="r")


def read_blocks(ids: np.memmap) -> Iterator[Array]:
    """A mapped file's content, read rather than paged in, so that it never counts as this process's memory."""
    for start in range(0, len(ids), BLOCK_IDS):
        count = min(BLOCK_IDS, len(ids) - start)
        yield np.fromfile(str(ids.filename), ids.dtype, count, offset=ids.offset + start * ids.itemsize)


def outside_vocabulary(name: str, value: object, size: int | None, *, first: int = 0) -> DataError:
    allowed = f"from {first} to {first + size - 1:,}" if size else f"whole numbers from {first} up"
    return DataError(
        f"{name} holds the id {value}, but the vocabulary's ids are {allowed}. "
        "Pass the dictionary that the file was made with as `vocab`, or check `num_ids` and `dtype`."
    )
