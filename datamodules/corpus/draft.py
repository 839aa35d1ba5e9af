"""The first pass over the sources, kept on disk until the split and the vocabulary are known."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from ..basics.arrays import Array
from ..basics.errors import DataError
from ..formats.blocks import TextBlock


class Block(NamedTuple):
    """Some of what a first pass finds. Codes are ids already, or numbers that a vocabulary will turn into ids."""

    codes: list[Array]
    """An array for each side."""
    lengths: list[Array] | None = None
    """For each side, the lengths of the records that the codes make up. Running text has none."""
    keys: Array | None = None
    """For a random split, a hash of each record."""
    references: TextBlock | None = None
    batch_sizes: Array | None = None


class Side:
    """Blocks of codes, each in a type of its own, and the lengths of the records among them."""

    def __init__(self, folder: Path) -> None:
        self.file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115 (closed by its draft)
        self._blocks: list[tuple[np.dtype[Any], tuple[int, ...]]] = []
        self._lengths: list[Array] = [np.zeros(0, np.uint8)]
        self.size = 0

    def append(self, codes: Array, lengths: Array | None, *, keep: bool) -> None:
        if lengths is not None:
            self._lengths.append(lengths.astype(np.min_scalar_type(lengths.max(initial=0))))
        self.size += len(codes)
        if not (len(codes) and keep):
            return
        if self._blocks and codes.shape[1:] != self._blocks[0][1][1:]:
            raise DataError("The given vectors have more than one width. Give them all the same.")
        self.file.write(np.ascontiguousarray(codes).data)
        self._blocks.append((codes.dtype, codes.shape))

    @property
    def lengths(self) -> Array:
        return np.concatenate(self._lengths)

    def __iter__(self) -> Iterator[Array]:
        self.file.seek(0)
        for dtype, shape in self._blocks:
            block = np.empty(shape, dtype)
            self.file.readinto(block.data)
            yield block


class Draft:
    def __init__(self, folder: Path, sides: int, *, keep_codes: bool) -> None:
        self.sides = [Side(folder) for _ in range(sides)]
        self._keep_codes = keep_codes
        self._keys: list[Array] = [np.zeros(0, np.uint32)]
        self._batch_sizes: list[Array] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for side in self.sides:
            side.file.close()

    def append(self, block: Block) -> None:
        for number, side in enumerate(self.sides):
            side.append(block.codes[number], block.lengths[number] if block.lengths else None, keep=self._keep_codes)
        if block.keys is not None:
            self._keys.append(block.keys)
        if block.batch_sizes is not None:
            self._batch_sizes.append(block.batch_sizes)

    @property
    def keys(self) -> Array:
        return np.concatenate(self._keys)

    @property
    def batch_sizes(self) -> Array | None:
        return np.concatenate(self._batch_sizes) if self._batch_sizes else None
