"""Ready-made ids and vectors: .npy and .bin files, and lists of arrays."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ..arrays import Array
from ..cache import Cache
from ..errors import DataError
from .memory import InMemory, as_array
from .reading import Reading
from .sources import File

BLOCK_IDS = 1 << 20


@dataclass(frozen=True)
class IdBlock:
    """Some 0-based ids (or vectors), with the lengths of the records they make up. A plain stream has none."""

    values: Array
    lengths: Array | None = None
    batch_sizes: Array | None = None


def mapped(file: File, reading: Reading, cache: Cache) -> np.memmap:
    """A .npy or .bin file as a flat array, in place."""
    path = file.seekable_path(cache)
    if not path.stat().st_size:
        raise DataError(f"{file.name} is empty. Pass a file with ids in it.")
    if file.kind == "bin" and reading.dtype is None:
        raise DataError(f'{file.name} doesn\'t say what type its ids have. Pass `dtype`; nanoGPT writes "uint16".')
    try:
        if file.kind == "bin":
            return np.memmap(path, np.dtype(reading.dtype), mode="r")
        ids: np.memmap = np.lib.format.open_memmap(path, mode="r")
    except (ValueError, EOFError) as error:
        raise DataError(f"{file.name} can't be read as ids: {error}. Check `dtype`, and that it is whole.") from error
    if ids.ndim != 1 or ids.dtype.kind not in "iu":
        raise DataError(f"{file.name} holds {ids.dtype} of shape {ids.shape}. Save ids as one flat array of integers.")
    return ids


def read_blocks(ids: np.memmap) -> Iterator[Array]:
    """A mapped file's content, read rather than paged in, so that it never counts as this process's memory."""
    for start in range(0, len(ids), BLOCK_IDS):
        count = min(BLOCK_IDS, len(ids) - start)
        yield np.fromfile(str(ids.filename), ids.dtype, count, offset=ids.offset + start * ids.itemsize)


def listed_blocks(source: InMemory) -> Iterator[IdBlock]:
    """Each item is a record: ids `[time]`, or floats `[time, ...]`."""

    def form(array: Array) -> tuple[object, ...]:
        return (array.dtype.name if array.dtype.kind == "f" else "ids", *array.shape[1:])

    first = next((array for array in map(as_array, source.data) if array.size), np.zeros(0, np.int64))
    dtype = first.dtype if first.dtype.kind == "f" else np.dtype(np.int64)
    arrays: list[Array] = []
    size = 0
    for number, array in enumerate(map(as_array, source.data), 1):
        if array.ndim and not len(array):
            array = first[:0]
        if not array.ndim or form(array) != form(first) or (array.ndim > 1 and dtype.kind != "f"):
            raise DataError(
                f"Item {number - 1:,} of {source.name} is {array.dtype} of shape {array.shape}. Every item must be "
                "ids [time], or every item floats [time, ...] of one type and width."
            )
        arrays.append(array)
        if (size := size + array.size) > BLOCK_IDS or number == len(source.data):
            yield IdBlock(np.concatenate(arrays, dtype=dtype, casting="unsafe"), np.array(list(map(len, arrays))))
            arrays, size = [], 0


def from_one_based(stored: Array, name: str, size: int | None) -> Array:
    """Lua's ids, which may be stored as floats, as ours."""
    if len(strange := strange_places(stored, size)):
        raise outside_vocabulary(name, stored[strange[0]], size, first=1)
    return stored.astype(np.int64) - 1


def strange_places(stored: Array, size: int | None) -> Array:
    """Where there is something other than a whole number from 1 to `size`."""
    return np.flatnonzero(~((stored >= 1) & (stored <= (size or 2**32)) & (stored == np.floor(stored))))


def outside_vocabulary(name: str, value: object, size: int | None, *, first: int = 0) -> DataError:
    allowed = f"from {first} to {first + size - 1:,}" if size else f"whole numbers from {first} up"
    return DataError(
        f"{name} holds the id {value}, but the vocabulary's ids are {allowed}. "
        "Pass the dictionary that the file was made with as `vocab`, or check `num_ids` and `dtype`."
    )
