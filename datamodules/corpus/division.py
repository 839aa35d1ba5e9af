"""Splits one corpus into training, validation and test. A checkpoint counts on every detail of how."""

import unicodedata
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise

import numpy as np

from ..basics.arrays import Array, offsets_of, run_offsets
from ..basics.errors import DataError
from ..basics.shuffling import key_of, permutation, scramble
from ..formats.blocks import TextBlock
from ..tokenizing.cleaning import joins_backwards

BLANK = 0  # the key of a record with nothing in it
_LOWER_CASE = bytes(range(256)).lower()
_WHITE_SPACE = bytes(code for code in range(128) if chr(code).isspace())


@dataclass(frozen=True)
class Split:
    """The fractions for training, validation and test. With `chunk`, running text is dealt in chunks that long."""

    fractions: tuple[float, float, float] = (1.0, 0.0, 0.0)
    seed: int = 0
    chunk: int | None = None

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


@dataclass(frozen=True)
class Division:
    """Unit n is the tokens from `offsets[n]` to `offsets[n + 1]`, and goes to share `shares[n]` (0 is training)."""

    offsets: Array
    shares: Array

    def cut(self, blocks: Iterable[Array]) -> Iterator[tuple[Array, Array, Array]]:
        """Each block of tokens, with the offsets of the units within it and their shares."""
        start = 0
        for block in blocks:
            first = int(np.searchsorted(self.offsets, start, "right")) - 1
            last = int(np.searchsorted(self.offsets, start + len(block)))
            yield block, np.clip(self.offsets[first : last + 1] - start, 0, len(block)), self.shares[first:last]
            start += len(block)

    def training_tokens(self, blocks: Iterable[Array]) -> Iterator[Array]:
        for block, offsets, shares in self.cut(blocks):
            yield block[np.repeat(shares == 0, np.diff(offsets))] if shares.any() else block


def divide_running(length: int, split: Split, name: str) -> Division:
    """Three contiguous stretches, or shuffled chunks."""
    if split.chunk is None:
        # Two tokens make one target.
        return Division(offsets_of(_sizes(length, split, 2, name)), np.arange(3, dtype=np.uint8))
    offsets = np.append(np.arange(0, max(length - 1, 1), split.chunk), length)
    shares = np.repeat(np.arange(3, dtype=np.uint8), _sizes(len(offsets) - 1, split, 1, name))
    return Division(offsets, shares[permutation(len(shares), key_of("split", split.seed))])


def divide_records(keys: Array, count: int, split: Split, name: str) -> Array:
    """Each record's share, at random, but the same for equal keys. Blank ones go to training, which leaves them out."""
    shares = np.zeros(count, np.uint8)
    if not split.is_trivial:
        drawn = keys != BLANK
        draws = scramble(keys[drawn], key_of("split", split.seed))
        in_order = np.sort(draws)
        groups = run_offsets(in_order)
        _sizes(len(groups) - 1, split, 1, name)
        # A group goes to the share that holds its middle.
        cuts = np.searchsorted(groups[:-1] + groups[1:], 2 * np.cumsum(_sizes(len(draws), split, 1, name))[:2])
        cuts = groups[_with_minimum(np.diff([0, *cuts, len(groups) - 1]), split, 1).cumsum()]
        shares[drawn] = sum((draws >= in_order[cut]).view(np.uint8) for cut in cuts if cut < len(draws))
    return shares


def keys_of_texts(block: TextBlock) -> Array:
    """Keys that ignore case, white space and the form of accents, so that no tokenizer option changes the split."""
    special = block.holding(_is_not_plain)
    block = block.with_texts(special, (_plain(block.text(number)) for number in special.tolist()))
    data = block.data.tobytes()
    bare = [data[start:stop].translate(_LOWER_CASE, _WHITE_SPACE) for start, stop in pairwise(block.offsets.tolist())]
    return np.array([zlib.crc32(text) or 1 if text else BLANK for text in bare], np.uint32)


def _plain(text: str) -> str:
    lines = text.strip().split("\n")
    return "".join([line if line.isascii() else unicodedata.normalize("NFKC", line).lower() for line in lines])


@cache
def _is_not_plain(character: str) -> bool:
    return _plain(character) != character or joins_backwards(character)


def keys_of_arrays(values: Array, lengths: Array) -> Array:
    offsets = offsets_of(lengths).tolist()
    records = (values[offsets[n] : offsets[n + 1]] for n in range(len(lengths)))
    return np.fromiter(
        (zlib.crc32(record.tobytes()) or 1 if len(record) > 1 else BLANK for record in records), np.uint32
    )


def _sizes(count: int, split: Split, least: int, name: str) -> Array:
    if not split.is_trivial and count < least * np.count_nonzero(split.fractions):
        raise DataError(
            f"{name} holds too little to divide by split={split.fractions}. "
            "Add data, give `val` a file of its own, or pass split=(1, 0, 0)."
        )
    cuts = np.round(np.cumsum(split.fractions) / sum(split.fractions) * count).astype(np.int64)
    return _with_minimum(np.diff(cuts, prepend=0), split, 0 if split.is_trivial else least)


def _with_minimum(sizes: Array, split: Split, least: int) -> Array:
    """Move units from the largest share until each one asked for has `least`, and the others have none."""
    wanted = np.array(split.fractions) > 0
    sizes[np.argmax(split.fractions)] += sizes[~wanted].sum()
    sizes[~wanted] = 0
    for share in np.flatnonzero(wanted):
        while sizes[share] < least:
            sizes[np.argmax(sizes)] -= 1
            sizes[share] += 1
    return sizes
