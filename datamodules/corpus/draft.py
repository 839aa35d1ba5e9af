"""The first pass over a source, kept on disk until the split and the vocabulary are known."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

import numpy as np

from ..arrays import Array
from ..errors import DataError


class Draft:
    """Blocks of codes, each in a type of its own, and the lengths of the records among them."""

    def __init__(self, folder: Path) -> None:
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115 (closed on leaving the context)
        self._blocks: list[tuple[np.dtype[Any], tuple[int, ...]]] = []
        self._lengths: list[Array] = [np.zeros(0, np.uint8)]
        self.size = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def append(self, codes: Array, lengths: Array | None = None) -> None:
        if lengths is not None:
            self._lengths.append(lengths.astype(np.min_scalar_type(lengths.max(initial=0))))
        if not len(codes):
            return
        if self._blocks and codes.shape[1:] != self._blocks[0][1][1:]:
            raise DataError("The given vectors have more than one width. Give them all the same.")
        self._file.write(np.ascontiguousarray(codes).data)
        self._blocks.append((codes.dtype, codes.shape))
        self.size += len(codes)

    @property
    def lengths(self) -> Array:
        return np.concatenate(self._lengths)

    def __iter__(self) -> Iterator[Array]:
        self._file.seek(0)
        for dtype, shape in self._blocks:
            block = np.empty(shape, dtype)
            self._file.readinto(block.data)
            yield block
