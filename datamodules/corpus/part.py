"""What the rest of seqfeed knows of the data. No file format shows here."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..basics.arrays import Array

SHARES = ("train", "val", "test")


@dataclass(frozen=True)
class Corpus:
    """A flat array of ids (or of vectors). Record n, with any BOS and EOS, is `ids[offsets[n]:offsets[n + 1]]`."""

    ids: Array
    offsets: Array
    frame_size: int = 0
    """How many special tokens each record has around it."""

    def lengths(self, records: Array) -> Array:
        lengths: Array = self.offsets[records + 1] - self.offsets[records]
        return lengths

    def text_lengths(self, records: Array) -> Array:
        """Without those special tokens."""
        return self.lengths(records) - self.frame_size

    def texts(self, records: Array) -> list[str]:
        """For a corpus of UTF-8."""
        return [self.ids[self.offsets[n] : self.offsets[n + 1]].tobytes().decode() for n in records.tolist()]


class Counts(NamedTuple):
    records: int
    tokens: int
    unknown: int
    special: int
    """Special tokens that the text itself spells."""


@dataclass(frozen=True)
class Part:
    """One split: some of the records of a corpus, or of two aligned ones. In running text a record is a stretch."""

    name: str
    corpora: list[Corpus]
    records: Array
    fingerprint: str
    counts: list[Counts]
    """For each side."""
    references: Corpus | None = None
    stored_batches: Array | None = None
    """For each record of the corpus, the number of the batch that its file put it in."""

    def spans(self, *, joined: bool) -> tuple[Array, Array]:
        """Each stretch's first input and number of targets. If `joined`, its last target begins the next stretch."""
        corpus = self.corpora[0]
        starts, stops = corpus.offsets[self.records], corpus.offsets[self.records + 1]
        return starts, np.maximum(np.minimum(stops + joined, len(corpus.ids)) - starts - 1, 0)
