"""What the rest of seqfeed knows of the data. No file format shows here."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..basics.arrays import Array, every_place
from ..basics.cache import Cache, digest_of
from ..basics.errors import DataError
from ..basics.spread import Spread
from .corpus import Corpus
from .division import Boundaries, Stretches
from .fingerprint import format1_fingerprint


class Counts(NamedTuple):
    records: int
    tokens: int
    unknown: int
    special: int
    """Special tokens that the text itself spells."""


class HeldOut(NamedTuple):
    """A random split of records."""

    records: tuple[Array, Array]
    """Those of validation and of test, in order. All others are training's."""
    boundaries: Boundaries | None


@dataclass(frozen=True)
class Prepared:
    """A corpus, or two aligned ones, with its split."""

    name: str
    corpora: list[Corpus]
    division: Stretches | HeldOut
    counts: list[list[Counts]]
    """For each share and side."""
    fingerprints: list[str]
    """For each share."""
    format1_types: list[str]
    """The type in which format 1 hashed each side."""
    cache: Cache
    references: Corpus | None = None
    batch_offsets: Array | None = None
    """The first record of each batch that the files themselves have, and then the number of records."""
    scored: Spread | None = None
    """A 1 for each id that is scored as a target, if not all are."""
    moved_ids: int = 0
    """How many of training's ids stand after the held-out text in the sources, though before it here."""
    left_out: dict[str, int] = field(default_factory=dict)
    """What the sources have and no share does, by reason."""

    def tagged(self, tag: int) -> "Prepared":
        """With that token before the text of each source."""
        source, *targets = self.corpora
        if not source.prefix:
            raise DataError(f"{self.name} holds its sources with their special tokens, so it can't have a `tag`.")
        source = replace(source, prefix=(*source.prefix, tag), frame_size=source.frame_size + 1)
        counts = [[own._replace(tokens=own.tokens + own.records), *others] for own, *others in self.counts]
        fingerprints = [digest_of([each, tag]) for each in self.fingerprints]
        return replace(self, corpora=[source, *targets], counts=counts, fingerprints=fingerprints)


@dataclass(frozen=True)
class Part:
    """One split, or one block of its records."""

    prepared: Prepared
    share: int
    stretches: tuple[Array, Array] | None = None
    """For a block, the starts and stops of its places."""

    @property
    def name(self) -> str:
        return self.prepared.name

    @property
    def corpora(self) -> list[Corpus]:
        return self.prepared.corpora

    @property
    def counts(self) -> list[Counts]:
        """The whole split's, for each side."""
        return self.prepared.counts[self.share]

    @property
    def fingerprint(self) -> str:
        return self.prepared.fingerprints[self.share]

    @property
    def places(self) -> int:
        """What blocks are cut from: for training all the corpus's records, and otherwise the split's own."""
        division = self.prepared.division
        if isinstance(division, Stretches):
            return 0
        return len(division.records[self.share - 1]) if self.share else len(self.corpora[0])

    def block(self, starts: Array, stops: Array) -> "Part":
        if self.prepared.batch_offsets is not None and not self.share:  # a stored batch stays whole
            starts, stops = (
                self.prepared.batch_offsets[self.prepared.batch_offsets.searchsorted(at)] for at in (starts, stops)
            )
        return replace(self, stretches=(starts, stops))

    @cached_property
    def records(self) -> Array:
        """Their numbers, in order."""
        division = self.prepared.division
        if isinstance(division, Stretches):
            raise TypeError("Running text has `spans`, not records.")
        starts, stops = self.stretches or (np.array([0]), np.array([self.places]))
        places = every_place(starts, stops - starts)
        if self.share:
            return division.records[self.share - 1].take(places)
        is_kept = np.ones(len(places), bool)
        for held_out in division.records:
            firsts = held_out.searchsorted(starts)
            counts = held_out.searchsorted(stops) - firsts
            shifts = np.cumsum(stops - starts) - stops  # from a record's number to its place in the block
            is_kept[held_out.take(every_place(firsts, counts)) + np.repeat(shifts, counts)] = False
        return places[is_kept]

    @cached_property
    def bounds(self) -> list[tuple[Array, Array]]:
        """For each side, the records' starts and their lengths."""
        return [corpus.bounds(self.records) for corpus in self.corpora]

    def text_lengths(self) -> list[Array]:
        """For each side, without the special tokens around the records."""
        return [lengths - corpus.frame_size for corpus, (_, lengths) in zip(self.corpora, self.bounds, strict=True)]

    def spans(self, *, joined: bool) -> tuple[Array, Array]:
        """Each stretch's first input and number of targets. If `joined`, its last target begins the next stretch."""
        division = self.prepared.division
        if isinstance(division, HeldOut):
            raise TypeError("Records have `bounds`, not spans.")
        starts, stops = division.spans(division.shares == self.share)
        return starts, np.maximum(np.minimum(stops + joined, len(self.corpora[0].ids)) - starts - 1, 0)

    def remembered(self, question: object, answer: Callable[[], Any]) -> Any:
        """Plain values about the whole split, worked out once and kept in the cache."""
        entry = self.prepared.cache.entry(
            [self.fingerprint, question], lambda _: {"holds": "plan", "sources": [self.name], "answer": answer()}
        )
        return entry.facts["answer"]

    @cached_property
    def format1_fingerprint(self) -> str:
        prepared, division = self.prepared, self.prepared.division
        offsets, shares = division if isinstance(division, Stretches) else (None, np.zeros(len(self.corpora[0]), "u1"))
        for share, records in enumerate(division.records if isinstance(division, HeldOut) else (), 1):
            shares[records] = share
        sides = zip(prepared.corpora, prepared.format1_types, strict=True)
        return format1_fingerprint(sides, offsets, shares, prepared.batch_offsets, self.share)
