"""One flat array that is spread over any number of files."""

import math
import os
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar

import numpy as np

from .arrays import Array, offsets_of
from .cache import stamp_of
from .errors import DataError
from .gathering import copy_bytes, place_of, rows_at

T = TypeVar("T")
_MOST_MAPS = 4096  # Linux allows a process 65,530
_LARGEST_GAP_READ = 4096
_FEW_FILES, _SECONDS_BETWEEN_CHECKS = 4, 0.002


class Extent(NamedTuple):
    """Some items in a file, from the byte `start` on."""

    path: str
    start: int
    items: int


class Watched(NamedTuple):
    """A user's file, which must stay as it was."""

    name: str
    stamp: list[int]


def mapped(path: str) -> Array:
    """A file's bytes. Unlike numpy's, Arrow's map holds no file open."""
    import pyarrow as pa

    with pa.memory_map(path) as file:
        return np.frombuffer(file.read_buffer(), np.uint8)


class _Maps:
    """The extents that are mapped. Whoever uses their places holds on to this."""

    def __init__(self, count: int) -> None:
        self.arrays: dict[int, Array] = {}
        self.places = np.zeros(max(count, 1), np.int64)


class Spread:
    """Slices and `pairs_at` read the files, and `rows` and `copy_runs` map them. An item may have a `shape`."""

    def __init__(
        self,
        extents: Sequence[Extent],
        dtype: Any,
        shape: Sequence[int] = (),
        restore: Callable[[], object] | None = None,
        watched: Mapping[str, Watched] | None = None,
    ) -> None:
        """`restore` makes the files again if they were deleted. `watched` goes by their paths."""
        self.dtype, self.item_shape = np.dtype(dtype), tuple(shape)
        self._extents, self._restore, self._watched = [each for each in extents if each.items], restore, watched or {}
        self._firsts = offsets_of([each.items for each in self._extents])
        self._item_bytes, self._size = self.dtype.itemsize * math.prod(shape), int(self._firsts[-1])
        self._maps, self._checked = _Maps(len(self._extents)), 0.0

    @classmethod
    def joined(cls, spreads: Sequence["Spread"]) -> "Spread":
        """Several of one type, end to end."""

        def restore() -> None:
            for each in spreads:
                if each._restore and not all(os.path.exists(extent.path) for extent in each._extents):
                    each._restore()

        extents = [extent for each in spreads for extent in each._extents]
        watched = {path: file for each in spreads for path, file in each._watched.items()}
        return cls(extents, spreads[0].dtype, spreads[0].item_shape, restore, watched)

    def between(self, start: int, stop: int) -> "Spread":
        """Those items, where they lie."""
        cuts = np.clip(self._firsts, start, stop).tolist()
        extents = [
            Extent(extent.path, extent.start + (low - first) * self._item_bytes, high - low)
            for extent, first, (low, high) in zip(self._extents, self._firsts.tolist(), pairwise(cuts), strict=False)
        ]
        return Spread(extents, self.dtype, self.item_shape, self._restore, self._watched)

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, items: slice) -> Array:
        start, stop, _ = items.indices(self._size)
        values = np.empty((max(stop - start, 0), *self.item_shape), self.dtype)
        output, number = values.reshape(-1).view(np.uint8), int(self._firsts.searchsorted(start, "right")) - 1
        while len(output):
            extent, skipped = self._extents[number], max(start - int(self._firsts[number]), 0)
            size = min((extent.items - skipped) * self._item_bytes, len(output))
            self._check([extent.path])
            with self._opened(extent.path, lambda path: open(path, "rb")) as file:
                file.seek(extent.start + skipped * self._item_bytes)
                if file.readinto(output[:size].data) != size:
                    raise _cut_short(extent.path)
            output, number = output[size:], number + 1
        return values

    def pairs_at(self, places: Array) -> tuple[Array, Array]:
        """The items at `places`, which rise, and those that follow them."""
        firsts, seconds = np.empty((2, len(places)), self.dtype)
        cuts = np.flatnonzero((np.diff(places) > _LARGEST_GAP_READ) | (np.diff(places >> 20) > 0)) + 1
        for first, stop in pairwise([0, *cuts.tolist(), len(places)] if len(places) else []):
            values, within = self[places[first] : places[stop - 1] + 2], places[first:stop] - places[first]
            firsts[first:stop], seconds[first:stop] = values.take(within), values[1:].take(within)
        return firsts, seconds

    def rows(self, starts: Array, width: int) -> Array:
        """`self[start : start + width]` for each start, with zeros for anything beyond either end."""
        if self._would_map_too_many(starts):
            halves = [self.rows(half, width) for half in np.array_split(starts.ravel(), 2)]
            return np.concatenate(halves).reshape(*starts.shape, *halves[0].shape[1:])
        return self.reader(starts, width)(slice(None), width)

    def reader(self, starts: Array, most: int) -> Callable[[slice, int], Array]:
        """Finds many rows at once. The result gives `rows` for a slice of them, of any width up to `most`."""
        if self._would_map_too_many(starts):
            return lambda chosen, width: self.rows(starts[chosen], width)
        maps, numbers, places, strays = self._located(starts, most)
        zeros = np.zeros(most * self._item_bytes, np.uint8)
        if strays is not None:
            places[strays] = place_of(zeros)

        def read(chosen: slice, width: int, _kept_alive: object = (maps, zeros)) -> Array:
            if self._watched:
                self._check_now_and_then(numbers[chosen] if len(self._extents) > 1 else numbers)
            rows: Array = rows_at(places[chosen], min(width, most) * self._item_bytes).view(self.dtype)
            if self.item_shape:
                rows = rows.reshape(*rows.shape[:-1], width, *self.item_shape)
            for row in () if strays is None else zip(*strays[chosen].nonzero(), strict=True):
                start = int(starts[chosen][row])
                values = self[max(start, 0) : max(start + width, 0)]
                rows[row][max(-start, 0) :][: len(values)] = values
            return rows

        return read

    def copy_runs(self, output: Array, at: Array, starts: Array, lengths: Array) -> None:
        """`output[at : at + length] = self[start : start + length]` for each run. `output` is contiguous."""
        if self._would_map_too_many(starts):
            for half in np.array_split(np.arange(len(starts)), 2):
                self.copy_runs(output, at[half], starts[half], lengths[half])
            return
        if not len(starts):
            return
        _maps, numbers, places, strays = self._located(starts, lengths)
        if self._watched:
            self._check_now_and_then(numbers)
        sizes = lengths * self._item_bytes
        for run in () if strays is None else np.flatnonzero(strays):
            output[at[run] : at[run] + lengths[run]], sizes[run] = self[starts[run] : starts[run] + lengths[run]], 0
        copy_bytes(output.reshape(-1).view(np.uint8), at * self._item_bytes, places, sizes)

    def unmap(self) -> None:
        self._maps = _Maps(len(self._extents))

    def _would_map_too_many(self, starts: Array) -> bool:
        return len(self._extents) > _MOST_MAPS and starts.size > _MOST_MAPS

    def _located(self, starts: Array, lengths: Array | int) -> tuple[_Maps, Array, Array, Array | None]:
        """Each run's extent and its place in memory, and which runs, if any, don't lie within one extent."""
        if len(self._maps.arrays) > _MOST_MAPS:
            self.unmap()
        maps = self._maps
        if len(self._extents) > 1:
            numbers = self._firsts[1:-1].searchsorted(starts, "right")
            within, strays = starts - self._firsts.take(numbers), starts + lengths > self._firsts[1:].take(numbers)
        else:
            numbers, within, strays = np.zeros(1, np.int64), starts, starts + lengths > self._size
        if self._extents and not maps.places.all():
            for number in np.unique(numbers[maps.places.take(numbers) == 0]).tolist():
                self._map(maps, number)
        strays |= (starts < 0) | (lengths < 0)
        return maps, numbers, maps.places.take(numbers) + within * self._item_bytes, strays if strays.any() else None

    def _map(self, maps: _Maps, number: int) -> None:
        path, start, items = self._extents[number]
        self._check([path])
        if len(array := self._opened(path, mapped)[start:]) < items * self._item_bytes:
            raise _cut_short(path)
        maps.places[number] = place_of(maps.arrays.setdefault(number, array))  # another thread may have been faster

    def _opened(self, path: str, open_file: Callable[[str], T]) -> T:
        with suppress(FileNotFoundError):
            return open_file(path)
        if self._restore and path not in self._watched:
            self._restore()
            with suppress(FileNotFoundError):
                return open_file(path)
        raise DataError(f"{path} was deleted during the run. Put it back, or start again.")

    def _check_now_and_then(self, numbers: Array) -> None:
        """Before every read, unless the files are many and the reads come faster than training could take them."""
        if len(self._watched) <= _FEW_FILES:
            self._check(list(self._watched))
        elif time.monotonic() > self._checked + _SECONDS_BETWEEN_CHECKS:
            self._check([self._extents[number].path for number in set(numbers.ravel().tolist())])
            self._checked = time.monotonic()

    def _check(self, paths: list[str]) -> None:
        """Reading a map of a file that has shrunk would kill the process."""
        for path in paths:
            with suppress(FileNotFoundError):  # its map stays as it was
                # A new link or new permissions change only the last part of a stamp.
                if (watched := self._watched.get(path)) and stamp_of(path)[:3] != watched.stamp[:3]:
                    raise DataError(
                        f"{watched.name} changed during the run, which reads it where it lies. "
                        "Start again once it is written, and give new data a new name."
                    )


def _cut_short(path: str) -> DataError:
    return DataError(f"{path} is shorter than it should be. Get a whole copy, or prepare the data again.")
