"""A draft is a shard of codes, made before the vocabulary is known. It is counted, and then translated into ids."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..basics.arrays import Array, added, counts_of, every_place, narrowest, offsets_of
from ..basics.entries import Entry, EntryWriter
from ..basics.runs import binary_array, runs_of
from ..basics.threads import map_ahead
from ..basics.workers import Task, Workers
from ..formats.source import Source
from ..tokenizing.symbols import translate
from ..tokenizing.tallies import Tally, merged
from ..tokenizing.words import WordScanner
from .jobs import Job, Lent
from .shards import Offsets, Shard, SideWriter, tokens_counted


class DraftWriter:
    """Each block of codes keeps the narrow type that it has."""

    def __init__(self, writer: EntryWriter, side: int, scanner: Any) -> None:
        self._writer, self._side, self._scanner = writer, side, scanner
        self._offsets, self._blocks = Offsets(writer, f"offsets{side}"), list[tuple[str, int]]()
        writer.append(f"codes{side}", b"")

    def append(self, codes: Array, ends: Array) -> None:
        self._offsets.append(len(codes), ends)
        self._writer.append(f"codes{self._side}", np.ascontiguousarray(codes))
        self._blocks.append((codes.dtype.str, len(codes)))

    def facts(self) -> dict[str, Any]:
        self._writer.append(f"counts{self._side}", self._scanner.counts)
        if (words := self._scanner.words()) is not None:
            for name, values in zip(("words", "word_offsets"), runs_of(words, np.dtype("u1")), strict=True):
                self._writer.append(f"{name}{self._side}", values)
        size, records = self._offsets.size, self._offsets.records
        return {"dtype": "u1", "shape": (), "size": size, "records": records, "blocks": self._blocks}


class Spans(NamedTuple):
    """Stretches of codes, in order and apart."""

    starts: Array
    stops: Array

    def within(self, start: int, stop: int) -> "Spans":
        """Counted from that start."""
        chosen = slice(self.stops.searchsorted(start, "right"), self.starts.searchsorted(stop))
        return Spans(*(np.clip(edges[chosen], start, stop) - start for edges in self))

    def places(self) -> Array:
        return every_place(self.starts, self.stops - self.starts)


@dataclass(frozen=True)
class Drafts:
    """One side's drafts, for a vocabulary to be fitted on."""

    shards: list[Shard]
    held_out: Spans
    workers: Workers
    name: str

    def tally(self, *, with_held_out: bool = False) -> Tally:
        tasks = [
            Task(partial(_tally, shard, None if with_held_out else spans), shard.facts["size"])
            for shard, spans in self._each()
        ]
        return merged((tally for _, tally in self.workers.results(tasks, "Counting")), self.name)

    def training_size(self) -> int:
        held_out = self.held_out.stops - self.held_out.starts
        return int(sum(shard.facts["size"] for shard in self.shards) - held_out.sum())

    def training_codes(self) -> Iterator[Array]:
        for shard, spans in self._each():
            for codes, start in _blocks(shard):
                held_out = spans.within(start, start + len(codes)).places()
                yield np.delete(codes, held_out) if len(held_out) else codes

    def _each(self) -> Iterator[tuple[Shard, Spans]]:
        firsts = offsets_of([shard.facts["size"] for shard in self.shards])
        return ((shard, self.held_out.within(*firsts[n : n + 2])) for n, shard in enumerate(self.shards))


def _tally(shard: Shard, held_out: Spans | None) -> Tally:
    counts = _read(shard.entry, f"counts{shard.side}", np.int64)
    if held_out is not None:
        for codes, start in _blocks(shard, held_out):
            counts = added(counts, -counts_of(codes.take(held_out.within(start, start + len(codes)).places())))
    if (words := _words(shard)) is not None:
        counts[: len(WordScanner.markers)] = 0
    return Tally.of_codes(counts, words)


@dataclass(frozen=True)
class Translation(Job):
    """Makes the shard that `job` would, from a draft of the same sources."""

    job: Job
    draft: Entry
    lent: Sequence[Lent]

    @property
    def sources(self) -> Sequence[Source]:  # type: ignore[override]
        return self.job.sources

    def recipe(self) -> object:
        return self.job.recipe()

    def build(self, writer: EntryWriter) -> dict[str, Any]:
        sides = dict(self.draft.facts["sides"])
        for side, lent in enumerate(self.lent):
            tokenizer: Any = lent.tokenizer
            draft, ids = Shard(self.draft, side), SideWriter(writer, side, tokens_counted(tokenizer))
            table = tokenizer.table(_words(draft)).astype(narrowest(tokenizer.vocab_size))
            for block in map_ahead(partial(translate, table=table), (codes for codes, _ in _blocks(draft))):
                ids.append(block, np.zeros(0, np.int64))
            for data in _bytes_of(self.draft, f"offsets{side}", skipped=8):
                ids.offsets.append(0, np.frombuffer(data, np.int64) - ids.offsets.size)
            sides[str(side)] = ids.facts()
        for name in self.draft.files:
            if name == "keys" or name.endswith("references"):
                writer.append(name, b"")
                for data in _bytes_of(self.draft, name):
                    writer.append(name, data)
        return self.draft.facts | {"holds": f"{self.lent[0].tokenizer.kind} ids", "sides": sides}


def _blocks(shard: Shard, only: Spans | None = None) -> Iterator[tuple[Array, int]]:
    """The codes, each block with its start. With `only`, the blocks that those spans reach into."""
    start = byte = 0
    for dtype, count in shard.facts["blocks"]:
        if only is None or len(only.within(start, start + count).starts):
            yield np.fromfile(shard.entry.path(f"codes{shard.side}"), dtype, count, offset=byte), start
        start, byte = start + count, byte + count * np.dtype(dtype).itemsize


def _words(shard: Shard) -> Any:
    import pyarrow as pa

    if f"words{shard.side}" not in shard.entry.files:
        return None
    data, offsets = (
        _read(shard.entry, f"words{shard.side}", "u1"),
        _read(shard.entry, f"word_offsets{shard.side}", "i8"),
    )
    return binary_array(data, offsets).view(pa.large_string())


def _read(entry: Entry, name: str, dtype: Any) -> Array:
    return np.fromfile(entry.path(name), dtype)


def _bytes_of(entry: Entry, name: str, skipped: int = 0) -> Iterator[bytes]:
    with open(entry.path(name), "rb") as file:
        file.seek(skipped)
        yield from iter(partial(file.read, 1 << 22), b"")
