"""One side of a corpus: its ids and its records, in however many shards they lie."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from ..basics.arrays import Array, every_place, offsets_of, places_in_runs
from ..basics.errors import DataError
from ..basics.runs import Runs
from ..basics.spread import Spread

_RECORDS_AT_ONCE = 1 << 16
_IDS_AT_ONCE = 1 << 20


@dataclass(frozen=True)
class Corpus:
    """A flat array of ids, or of vectors.

    Its records lie in segments. Each has one more offset than records, and counts them from its own base in the ids.
    """

    ids: Spread
    offsets: Spread
    firsts: Array
    """The number of each segment's first record, and then the number of records."""
    bases: Array
    prefix: tuple[int, ...] = ()
    """What each record begins with, such as BOS. It isn't stored, so that running text can use the same ids."""
    frame_size: int = 0
    """How many special tokens each record has around it, the prefix included."""

    def __len__(self) -> int:
        return int(self.firsts[-1])

    def bounds(self, records: Array) -> tuple[Array, Array]:
        """The starts and lengths of records, whose numbers rise. Both count the prefix as if it were stored."""
        counts = np.diff(np.searchsorted(records, self.firsts))
        places = records + np.repeat(np.arange(len(counts)), counts)
        starts, stops = self.offsets.pairs_at(places)
        lengths = stops - starts
        if lengths.min(initial=0) < 0:
            raise DataError("The offsets of the records are damaged. Prepare the data again.")
        starts += np.repeat(self.bases - len(self.prefix), counts)
        lengths += len(self.prefix)
        return starts, lengths

    def reader(self, starts: Array, most: int, skipped: int = 0) -> Callable[[slice, int], Array]:
        """Like `Spread.reader`, for the records that start there. It leaves out the first `skipped` ids of each."""
        stored, prefix = self.ids.reader(starts + skipped, most), self.prefix[skipped:]
        dtype = self.type_with(0, *prefix)

        def read(chosen: slice, width: int) -> Array:
            rows = stored(chosen, width).astype(dtype, copy=False)
            for column, token in enumerate(prefix[:width]):
                rows[..., column] = token
            return rows

        return read if prefix else stored

    def type_with(self, *tokens: int) -> np.dtype[np.generic]:
        """The type of the ids, or a wider one if those tokens need it."""
        dtype = self.ids.dtype
        return dtype if dtype.kind == "f" or max(tokens) <= np.iinfo(dtype).max else np.dtype(np.int64)

    def texts(self, records: Array) -> list[str]:
        """For a corpus of UTF-8."""
        segments = self.firsts[1:-1].searchsorted(records, "right")
        starts, stops = self.offsets.rows(records + segments, 2).T + self.bases[segments]
        lengths = stops - starts
        offsets = offsets_of(lengths)
        self.ids.copy_runs(data := np.empty(offsets[-1], np.uint8), offsets[:-1], starts, lengths)
        return [data[start:stop].tobytes().decode() for start, stop in pairwise(offsets.tolist())]

    def flat_blocks(self) -> Iterator[Runs]:
        for start in range(0, len(self.ids), _IDS_AT_ONCE):
            yield (ids := self.ids[start : start + _IDS_AT_ONCE]), np.array([0, len(ids)])

    def record_blocks(self) -> Iterator[Runs]:
        """All the records as they are stored."""
        for number, (first, stop) in enumerate(pairwise(self.firsts.tolist())):
            for at in range(first, stop, _RECORDS_AT_ONCE):
                offsets = self.bases[number] + self.offsets[at + number : min(at + _RECORDS_AT_ONCE, stop) + number + 1]
                cuts = np.searchsorted(offsets, np.arange(offsets[0], offsets[-1], _IDS_AT_ONCE))
                for low, high in pairwise(np.union1d(cuts, [0, len(offsets) - 1]).tolist()):
                    yield self.ids[offsets[low] : offsets[high]], offsets[low : high + 1] - offsets[low]

    def framed_blocks(self) -> Iterator[Runs]:
        """The same, each with its prefix."""
        for ids, offsets in self.record_blocks():
            if size := len(self.prefix):
                prefixes = np.tile(self.prefix, len(offsets) - 1)
                ids = np.insert(ids.astype(np.int64), np.repeat(offsets[:-1], size), prefixes)
            yield ids, offsets + size * np.arange(len(offsets))

    def ids_in(self, starts: Array, stops: Array) -> Iterator[Array]:
        """What is stored in those spans, in blocks."""
        counts = -(-(stops - starts) // _IDS_AT_ONCE)
        starts = np.repeat(starts, counts) + places_in_runs(counts) * _IDS_AT_ONCE
        lengths = np.minimum(np.repeat(stops, counts) - starts, _IDS_AT_ONCE)
        # Read, rather than mapped, so that it never counts as this process's memory.
        cuts = np.flatnonzero(np.diff(starts // _IDS_AT_ONCE, prepend=-1, append=-1))
        for first, stop in pairwise(cuts.tolist()):
            ids, within = (
                self.ids[starts[first] : starts[stop - 1] + lengths[stop - 1]],
                starts[first:stop] - starts[first],
            )
            yield ids if stop - first == 1 else ids.take(every_place(within, lengths[first:stop]))
