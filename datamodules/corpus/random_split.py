"""Splits records at random, with equal texts together, in a few passes over their keys and in flat memory."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..basics.arrays import Array, offsets_of
from ..basics.shuffling import key_of, scramble
from ..basics.spread import Spread
from ..basics.threads import map_ahead
from .division import Boundaries, Split, share_sizes, with_minimum
from .keys import BLANK

_KEYS_AT_ONCE = 1 << 20
_SORTED_AT_ONCE = 1 << 21
_BUCKET_BITS = np.uint64(48)
_BUCKETS = 1 << 16
_MOST_BUCKETS_OPENED = 256
# A text is pinned if it has more copies than this, and would fill that part of a held-out split.
_FEW_COPIES, _LARGEST_SHARE = 10, 0.1


class _Groups(NamedTuple):
    """The draws in rising order. A group is one text's copies, or far from any cut, a bucket of many texts."""

    lowest: Array
    sizes: Array
    is_one_text: Array


def find_boundaries(keys: Spread, split: Split, name: str) -> Boundaries:
    groups = _groups(keys, split, Boundaries(), name)
    plain = Boundaries(_cuts(groups, split, name))
    sizes = share_sizes(int(groups.sizes.sum()), split, 1, name)
    is_common = groups.is_one_text & (groups.sizes > _FEW_COPIES) & (groups.sizes >= _common_size(sizes))
    lands_in = _shares(groups.lowest[is_common], plain)
    would_fill = (lands_in > 0) & (groups.sizes[is_common] >= _LARGEST_SHARE * sizes[lands_in])
    others = groups.sizes[~is_common]
    # Where nearly all texts are common, they are what there is to score.
    if split.is_format1 or not would_fill.any() or others.sum() < 2 * sizes[1:].sum() or len(others) < len(sizes):
        return plain
    pinning = Boundaries(pinned=tuple(groups.lowest[is_common].tolist()))
    return pinning._replace(cuts=_cuts(_groups(keys, split, pinning, name), split, name))


def shares_of_records(keys: Spread, seed: int, boundaries: Boundaries) -> Iterator[Array]:
    """Each record's share, in blocks. Blank ones go to training, which leaves them out."""

    def shares_from(first: int) -> Array:
        block = keys[first : first + _KEYS_AT_ONCE]
        return np.asarray(_shares(_draws(block, seed), boundaries) * (block != BLANK))

    return map_ahead(shares_from, range(0, len(keys), _KEYS_AT_ONCE))


def agreeing(corpora: Sequence[tuple[Spread, Boundaries]], seed: int) -> list[Boundaries]:
    """With exceptions, so that a text in several of the corpora goes where the first of those puts it."""
    cuts = np.array([(*each.cuts, 2**64 - 1, 2**64 - 1)[:2] for _, each in corpora], np.uint64)
    placed = np.array([draw for _, each in corpora for draws in each[1:] for draw in draws], np.uint64)
    known, known_shares, agreed = np.zeros(0, np.uint64), np.zeros(0, np.uint8), []
    for number, (keys, boundaries) in enumerate(corpora):
        # Only between its cuts and those of the later corpora can a text go elsewhere there.
        lowest, highest = cuts[number:].min(0), cuts[number:].max(0)
        moved, doubtful = dict[int, int](), [known]
        for first in range(0, len(keys), _KEYS_AT_ONCE):
            block = keys[first : first + _KEYS_AT_ONCE]
            draws = _draws(block[block != BLANK], seed)
            if len(known):
                places = np.minimum(known.searchsorted(draws), len(known) - 1)
                differs = (known[places] == draws) & (known_shares[places] != _shares(draws, boundaries))
                moved |= zip(draws[differs].tolist(), known_shares[places[differs]].tolist(), strict=True)
            is_doubtful = ((draws[:, None] >= lowest) & (draws[:, None] < highest)).any(1)
            doubtful.append(draws[is_doubtful | np.isin(draws, placed, kind="sort") if len(placed) else is_doubtful])
        moved = {draw: share for share, draws in enumerate(boundaries[1:]) for draw in draws} | moved
        agreed.append(Boundaries(boundaries.cuts, *(tuple(d for d in moved if moved[d] == n) for n in range(3))))
        new = np.sort(np.concatenate(doubtful[1:] or [known[:0]]))
        at = known.searchsorted(new, "right")  # after any equal one, which is therefore the one that is found
        known, known_shares = np.insert(known, at, new), np.insert(known_shares, at, _shares(new, boundaries))
    return agreed


def _draws(keys: Array, seed: int) -> Array:
    return scramble(keys, key_of("split", seed))


def _shares(draws: Array, boundaries: Boundaries) -> Array:
    shares = np.zeros(len(draws), np.uint8)
    for cut in boundaries.cuts:
        shares += draws >= np.uint64(cut)
    for share, placed in enumerate(boundaries[1:]):
        if placed:
            shares[np.isin(draws, np.array(placed, np.uint64), kind="sort")] = share
    return shares


def _is_pinned(draws: Array, boundaries: Boundaries) -> Array:
    return np.isin(draws, np.array(boundaries.pinned, np.uint64), kind="sort")


def _common_size(sizes: Array) -> float:
    return _LARGEST_SHARE * float(sizes[1:][sizes[1:] > 0].min())


def _cuts(groups: _Groups, split: Split, name: str) -> tuple[int, ...]:
    """A group goes to the share that holds its middle."""
    count, offsets = len(groups.sizes), offsets_of(groups.sizes)
    share_sizes(count, split, 1, name)
    cuts = np.searchsorted(offsets[:-1] + offsets[1:], 2 * np.cumsum(share_sizes(offsets[-1], split, 1, name))[:2])
    firsts = with_minimum(np.diff([0, *cuts, count]), split, 1).cumsum()
    return tuple(groups.lowest[firsts[firsts < count]].tolist())


def _groups(keys: Spread, split: Split, boundaries: Boundaries, name: str) -> _Groups:
    """Of the records that are neither blank nor pinned."""

    def draws_from(first: int) -> Array:
        block = keys[first : first + _KEYS_AT_ONCE]
        draws = _draws(block[block != BLANK], split.seed)
        return draws[~_is_pinned(draws, boundaries)] if boundaries.pinned else draws

    def buckets_of(draws: Array) -> Array:
        return (draws >> _BUCKET_BITS).view(np.int64)

    def opened_from(first: int) -> tuple[Array, Array]:
        draws = draws_from(first)
        return np.unique(draws[is_opened.take(buckets_of(draws))], return_counts=True)

    firsts = range(0, len(keys), _KEYS_AT_ONCE)
    if len(keys) <= _SORTED_AT_ONCE:
        texts, copies = np.unique(np.concatenate(list(map_ahead(draws_from, firsts))), return_counts=True)
        return _Groups(texts, copies, np.ones(len(texts), bool))
    histogram = np.zeros(_BUCKETS, np.int64)
    for counts in map_ahead(lambda first: np.bincount(buckets_of(draws_from(first)), minlength=_BUCKETS), firsts):
        histogram += counts
    is_opened = _buckets_to_open(histogram, share_sizes(int(histogram.sum()), split, 1, name))
    closed = np.flatnonzero((histogram > 0) & ~is_opened)
    found = [(closed.astype(np.uint64) << _BUCKET_BITS, histogram[closed]), *map_ahead(opened_from, firsts)]
    lowest, numbers = np.unique(np.concatenate([draws for draws, _ in found]), return_inverse=True)
    sizes = np.bincount(numbers, np.concatenate([copies for _, copies in found])).astype(np.int64)
    return _Groups(lowest, sizes, is_opened[buckets_of(lowest)])


def _buckets_to_open(histogram: Array, sizes: Array) -> Array:
    """Those around each cut, and those that may hold a common text."""
    filled, fullest = np.flatnonzero(histogram), np.argsort(histogram, kind="stable")[-_MOST_BUCKETS_OPENED:]
    at_cuts = np.searchsorted(np.cumsum(histogram[filled]), np.cumsum(sizes)[:2])
    is_opened = np.zeros(_BUCKETS, bool)
    is_opened[filled.take(at_cuts[:, None] + np.arange(-3, 4), mode="clip")] = True
    is_opened[fullest[histogram[fullest] >= _common_size(sizes)]] = True
    return is_opened
