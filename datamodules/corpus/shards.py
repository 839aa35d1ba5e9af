"""How a shard lies in a cache entry: writing one side of it, and joining shards into a corpus."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from ..basics.arrays import Array, offsets_of
from ..basics.entries import Entry, EntryWriter
from ..basics.errors import DataError
from ..basics.spread import Extent, Spread, Watched
from ..tokenizing.base import Tokenizer
from .corpus import Corpus
from .fingerprint import Checksum


def tokens_counted(tokenizer: Tokenizer) -> dict[str, list[int]]:
    """The ids that the summary counts, by what they are."""
    unknown, special = tokenizer.unk_id, tokenizer.ids_read_as_special
    return {
        "unknown": [] if unknown in (None, tokenizer.eos_id, *special) else [unknown or 0],
        "lines": [] if tokenizer.line_end_id is None else [tokenizer.line_end_id],
        "special": special,
    }


def count_in(ids: Array, tokens: list[int]) -> int:
    """Special tokens' ids mostly lie together, at one end of the vocabulary."""
    if not tokens or ids.dtype.kind == "f":
        return 0
    low, high = min(tokens), max(tokens)
    in_range = ids == low if low == high else (ids >= low) & (ids <= high)
    return int(np.count_nonzero(in_range if len(tokens) == high - low + 1 else np.isin(ids[in_range], tokens)))


class Offsets:
    """Writes where each record ends, counted from the shard's start."""

    def __init__(self, writer: EntryWriter, name: str) -> None:
        self._writer, self._name = writer, name
        self.size = self.records = self.last_end = 0
        self.checksum = Checksum()
        writer.append(name, np.zeros(1, np.int64))

    def append(self, size: int, ends: Array) -> None:
        """For a block of that size, with those ends in it."""
        self._writer.append(self._name, ends := self.size + ends.astype(np.int64))
        self.checksum = self.checksum.adding(np.diff(ends, prepend=self.last_end))
        self.size, self.records = self.size + size, self.records + len(ends)
        self.last_end = int(ends[-1]) if len(ends) else self.last_end


class SideWriter:
    """Ids that stay where they lie are only described."""

    def __init__(
        self, writer: EntryWriter, side: object, counted: dict[str, list[int]], *, copies: bool = True
    ) -> None:
        self._writer, self._name, self._counted, self._copies = writer, f"ids{side}", counted, copies
        self.offsets, self._checksum = Offsets(writer, f"offsets{side}"), Checksum()
        self._counts, self._latest = dict.fromkeys(counted, 0), np.zeros(0, np.uint8)
        writer.append(self._name, b"")

    def append(self, ids: Array, ends: Array) -> None:
        self.offsets.append(len(ids), ends)
        if len(ids):
            if self._copies:
                self._writer.append(self._name, np.ascontiguousarray(ids))
            self._checksum, self._latest = self._checksum.adding(ids), ids
            for name, tokens in self._counted.items():
                self._counts[name] += count_in(ids, tokens)

    def facts(self) -> dict[str, Any]:
        return {
            "dtype": self._latest.dtype.str,
            "shape": self._latest.shape[1:],
            "size": self.offsets.size,
            "records": self.offsets.records,
            "checksums": [self._checksum, self.offsets.checksum],
            **self._counts,
        }


class Shard(NamedTuple):
    """One side of an entry."""

    entry: Entry
    side: Any
    in_place: tuple[Extent, Watched | None] | None = None
    """The ids, if they are served from the user's own file."""

    @property
    def facts(self) -> dict[str, Any]:
        facts: dict[str, Any] = self.entry.facts["sides"][str(self.side)]
        return facts

    @property
    def ids(self) -> Extent:
        return self.in_place[0] if self.in_place else Extent(self.entry.path(f"ids{self.side}"), 0, self.facts["size"])


class Segment(NamedTuple):
    """Consecutive records of a shard."""

    shard: int
    records: range


@dataclass(frozen=True)
class Side:
    shards: list[Shard]
    prefix: tuple[int, ...]
    frame_size: int
    surplus: Sequence[range] = ()
    """Blank records at the ends of files, which the other side doesn't have."""

    @property
    def key(self) -> object:
        return [[shard.entry.folder.name, shard.side] for shard in self.shards], list(map(repr, self.surplus))

    def total(self, fact: str) -> int:
        return sum(shard.facts.get(fact, 0) for shard in self.shards)

    def checksum(self, number: int) -> Checksum:
        """Of the ids, or of the records' lengths."""
        return reduce(Checksum.then, (Checksum(*shard.facts["checksums"][number]) for shard in self.shards))

    def segments(self) -> list[Segment]:
        firsts = offsets_of([shard.facts["records"] for shard in self.shards])
        gaps = np.array([(gap.start, gap.stop) for gap in self.surplus], np.int64).ravel()
        edges = np.union1d(firsts, gaps)
        is_kept, numbers = np.searchsorted(gaps, edges, "right") % 2 == 0, np.searchsorted(firsts, edges, "right") - 1
        return [
            Segment(int(numbers[n]), range(edges[n] - firsts[numbers[n]], edges[n + 1] - firsts[numbers[n]]))
            for n in np.flatnonzero(is_kept[:-1])
        ]

    def corpus(self, restore: Callable[[], object]) -> Corpus:
        kinds = {(shard.facts["dtype"], *shard.facts["shape"]) for shard in self.shards if shard.facts["size"]}
        if len(kinds) > 1:
            raise DataError("The given arrays have more than one type or width. Give them all the same.")
        (dtype, *shape), segments = kinds.pop() if kinds else ("u1",), self.segments()
        watched = {
            each.in_place[0].path: each.in_place[1] for each in self.shards if each.in_place and each.in_place[1]
        }
        offsets = [
            Extent(self.shards[number].entry.path(f"offsets{self.shards[number].side}"), 8 * kept.start, len(kept) + 1)
            for number, kept in segments
        ]
        return Corpus(
            Spread([shard.ids for shard in self.shards], dtype, shape, restore, watched),
            Spread(offsets, np.int64, restore=restore),
            offsets_of([len(each.records) for each in segments]),
            offsets_of([shard.facts["size"] for shard in self.shards])[[each.shard for each in segments]],
            self.prefix,
            self.frame_size,
        )

    def keys(self) -> Spread:
        segments = self.segments()
        return Spread(
            [Extent(self.shards[n].entry.path("keys"), 4 * kept.start, len(kept)) for n, kept in segments], "u4"
        )
