"""Splits one corpus into training, validation and test. A checkpoint counts on every detail of how."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..basics.arrays import Array, offsets_of
from ..basics.errors import DataError
from ..basics.shuffling import key_of, permutation

SHARES = ("train", "val", "test")
_MOST_CHUNKS = 1 << 20


class Boundaries(NamedTuple):
    """A random split of records. Each has a draw, which its key and the seed decide."""

    cuts: tuple[int, ...] = ()
    """The lowest draws of validation and of test."""
    pinned: tuple[int, ...] = ()
    """The draws of texts that stay in training in any case."""
    in_val: tuple[int, ...] = ()
    in_test: tuple[int, ...] = ()
    """The draws of texts that are held out in any case, as another corpus of a mixture holds them out."""

    @property
    def plain(self) -> list[list[int]]:
        return list(map(list, self if self.in_val or self.in_test else self[:2]))


class HeldText(NamedTuple):
    """The end of a running text that a split held out, so that it can be found again once the text has grown."""

    before: int
    val: int
    test: int
    checksum: int
    probes: Sequence[int]
    """Hashes of a few short stretches of it, from its very start on."""


@dataclass(frozen=True)
class Split:
    """The fractions for training, validation and test. With `chunk`, running text is dealt in chunks that long."""

    fractions: tuple[float, float, float] = (1.0, 0.0, 0.0)
    seed: int = 0
    chunk: int | None = None
    boundaries: Boundaries | None = None
    """A checkpoint's. By default they are found from the fractions."""
    held_text: HeldText | None = None
    """A checkpoint's. It stays held out if the text still has it."""
    is_format1: bool = False
    """Whether a run of format 1 goes on, in which no text was pinned and no chunks were joined."""

    @property
    def is_trivial(self) -> bool:
        return not any(self.fractions[1:])


def checked_fractions(split: Sequence[float]) -> tuple[float, float, float]:
    numbers = isinstance(split, list | tuple) and all(isinstance(part, int | float) for part in split)
    if not (numbers and 1 <= len(split) <= 3 and min(split) >= 0 and abs(sum(split) - 1) < 1e-6):
        raise DataError(
            f"`split` must be fractions for train, val and test that add up to 1, such as (0.9, 0.05, 0.05), "
            f"but is {split!r}."
        )
    train, val, test = (*map(float, split), 0.0, 0.0)[:3]
    return train, val, test


class Stretches(NamedTuple):
    """Stretch n of running text goes from `offsets[n]` to `offsets[n + 1]`, and belongs to share `shares[n]`."""

    offsets: Array
    shares: Array

    def spans(self, chosen: Array) -> tuple[Array, Array]:
        """The starts and the stops of the stretches that a mask picks."""
        return self.offsets[:-1][chosen], self.offsets[1:][chosen]


def divide_running(length: int, split: Split, name: str) -> Stretches:
    """Three contiguous stretches, or shuffled chunks. In a very long text, several chunks stay together."""
    if split.chunk is None:
        # Two tokens make one target.
        return Stretches(offsets_of(share_sizes(length, split, 2, name)), np.arange(3, dtype=np.uint8))
    together = 1 if split.is_format1 else -(-length // (split.chunk * _MOST_CHUNKS))
    offsets = np.append(np.arange(0, max(length - 1, 1), split.chunk * together), length)
    shares = np.repeat(np.arange(3, dtype=np.uint8), share_sizes(len(offsets) - 1, split, 1, name))
    return Stretches(offsets, shares[permutation(len(shares), key_of("split", split.seed))])


def share_sizes(count: int, split: Split, least: int, name: str) -> Array:
    if not split.is_trivial and count < least * np.count_nonzero(split.fractions):
        raise DataError(
            f"{name} holds too little to divide by split={split.fractions}. "
            "Add data, give `val` a file of its own, or pass split=(1, 0, 0)."
        )
    cuts = np.round(np.cumsum(split.fractions) / sum(split.fractions) * count).astype(np.int64)
    return with_minimum(np.diff(cuts, prepend=0), split, 0 if split.is_trivial else least)


def with_minimum(sizes: Array, split: Split, least: int) -> Array:
    """Move units from the largest share until each one asked for has `least`, and the others have none."""
    wanted = np.array(split.fractions) > 0
    sizes[np.argmax(split.fractions)] += sizes[~wanted].sum()
    sizes[~wanted] = 0
    for share in np.flatnonzero(wanted):
        while sizes[share] < least:
            sizes[np.argmax(sizes)] -= 1
            sizes[share] += 1
    return sizes
