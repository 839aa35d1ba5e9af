"""Keeps the held-out end of a running text out of training when text is added around it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import Any

import numpy as np

from ..basics.arrays import Array, offsets_of
from ..basics.spread import Spread
from .corpus import Corpus
from .division import HeldText, Stretches
from .fingerprint import Checksum
from .part import Part, Prepared
from .recipe import Recipe
from .shards import Side

_LOOSE_END = 8  # the last ids may change with what follows them
_PROBES, _LONGEST_PROBE, _SHORTEST_SURE_PROBE = 16, 128, 32
_MOST_PLACES_TRIED = 100
_FACTOR = 0x9E3779B97F4A7C15
_SEARCHED_AT_ONCE, _QUICKLY_HASHED = 1 << 16, 1 << 22


def held_text_of(part: Part) -> HeldText | None:
    """For a text that is split into three contiguous stretches."""
    division, corpus = part.prepared.division, part.corpora[0]
    if not isinstance(division, Stretches) or division.shares.tolist() != [0, 1, 2]:
        return None
    train, val, test = np.diff(division.offsets).tolist()
    if not (size := val + test):
        return None

    def hashes() -> list[object]:
        width = _probe_width(size)
        starts = np.linspace(train, train + _firm(size) - width, _PROBES).astype(np.int64)
        return [_checksum(corpus, train, size), _hashes(corpus.ids.rows(starts, width).T, width)[0].tolist()]

    found: Any = part.remembered("held text", hashes) if size > _QUICKLY_HASHED else hashes()
    return HeldText(train - part.prepared.moved_ids, val, test, *found)


def found_again(held: HeldText, corpus: Corpus, side: Side, recipe: Recipe) -> Stretches | None:
    size, length = held.val + held.test, len(corpus.ids)

    def find(_: object) -> dict[str, object]:
        starts = chain([held.before], islice(_places_of(held.probes[:1], corpus, size), _MOST_PLACES_TRIED))
        fitting = (start for start in starts if start + size <= length)
        start = next((start for start in fitting if _checksum(corpus, start, size) == held.checksum), None)
        return recipe.describing("split") | {"start": start}

    if (start := recipe.cache.entry(["held text", side.key, held], find).facts["start"]) is None:
        return None
    sizes = [start, held.val, held.test, length - size - start]
    count = 4 if sizes[-1] else 3
    return Stretches(offsets_of(sizes[:count]), np.array([0, 1, 2, 0][:count], np.uint8))


def is_trained_on(held: HeldText, part: Part) -> bool:
    """Whether training has any of it, in a text where it wasn't found whole."""
    size, now = held.val + held.test, held_text_of(part)
    if (now and now.checksum == held.checksum) or _probe_width(size) < _SHORTEST_SURE_PROBE:
        return False
    starts, counts = part.spans(joined=False)
    return next(_places_of(held.probes, part.corpora[0], size), np.inf) < int(starts[-1] + counts[-1])


def with_training_first(prepared: Prepared) -> Prepared:
    """For the four stretches of a text that has grown at its end. Lanes need the two of training to be one."""
    _, start, middle, stop, length = prepared.division[0].tolist()  # type: ignore[union-attr]

    def rearranged(ids: Spread) -> Spread:
        return Spread.joined([ids.between(0, start), ids.between(stop, length), ids.between(start, stop)])

    return replace(
        prepared,
        corpora=[replace(corpus, ids=rearranged(corpus.ids)) for corpus in prepared.corpora],
        division=Stretches(
            offsets_of([start + length - stop, middle - start, stop - middle]), np.arange(3, dtype="u1")
        ),
        scored=prepared.scored and rearranged(prepared.scored),
        moved_ids=length - stop,
    )


def _checksum(corpus: Corpus, start: int, size: int) -> int:
    checksum = Checksum()
    for ids in corpus.ids_in(np.array([start]), np.array([start + _firm(size)])):
        checksum = checksum.adding(ids)
    return checksum.value


def _firm(size: int) -> int:
    return max(size - _LOOSE_END, size // 2)


def _probe_width(size: int) -> int:
    return min(1 << (_firm(size).bit_length() - 1), _LONGEST_PROBE)


def _places_of(probes: Sequence[int], corpus: Corpus, size: int) -> Iterator[int]:
    width, sought = _probe_width(size), np.array(probes, np.uint64)
    for first in range(0, len(corpus.ids) - width + 1, _SEARCHED_AT_ONCE):
        hashes = _hashes(corpus.ids[first : first + _SEARCHED_AT_ONCE + width - 1], width)
        yield from (first + np.flatnonzero(np.isin(hashes, sought, kind="sort"))).tolist()


def _hashes(ids: Array, width: int) -> Array:
    """Of every stretch of that width, a power of two, along the first axis."""
    hashes, reach = ids.astype(np.uint64), 1
    while reach < width:
        hashes, reach = hashes[:-reach] + hashes[reach:] * np.uint64(pow(_FACTOR, reach, 1 << 64)), 2 * reach
    return hashes
