"""Encodes each distinct piece of a text once. Text repeats its words, so nearly all the work is look-ups in Arrow."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import count
from typing import Any

import numpy as np

from ..arrays import Array
from ..formats.records import marked_bytes
from .blocks import map_ahead, recut

# Past these, the remembered pieces are forgotten, which bounds memory.
_MAX_PIECES = 600_000
_MAX_CODES = 8_000_000


class PieceScanner(ABC):
    _offsets: Array
    _codes: Array

    def __init__(self) -> None:
        self._forget()

    @abstractmethod
    def _last_cut(self, block: str) -> int: ...

    @abstractmethod
    def _cuts(self, data: Array) -> Array:
        """Where pieces meet in these bytes, in order."""

    @abstractmethod
    def _encode(self, pieces: list[bytes], name: str) -> tuple[Array, Array]:
        """The pieces' codes end to end, and where each piece's codes end."""

    def scan(self, blocks: Iterable[str], name: str) -> Iterator[Array]:
        for pieces in map_ahead(self._distinct_pieces, recut(blocks, self._last_cut, name)):
            encoded = self._look_up(pieces.dictionary.to_numpy(zero_copy_only=False), name).take(pieces.indices)
            _, offsets, codes = encoded.buffers()
            yield np.frombuffer(codes, np.uint32, np.frombuffer(offsets, np.int32)[len(encoded)] // 4)

    def _distinct_pieces(self, text: str) -> Any:
        data = np.frombuffer(marked_bytes(text), np.uint8)
        cuts = self._cuts(data)
        offsets = np.empty(len(cuts) + 2, np.int32)
        offsets[0], offsets[1:-1], offsets[-1] = 0, cuts, len(data)
        return _binary_array(offsets, data).dictionary_encode()

    def _look_up(self, pieces: Array, name: str) -> Any:
        """An Arrow array that holds each piece's codes as one binary value."""
        if len(self._rows) > _MAX_PIECES or len(self._codes) > _MAX_CODES:
            self._forget()
        known = len(self._rows)
        rows = np.fromiter(map(self._rows.__getitem__, pieces), np.int32, len(pieces))
        if len(self._rows) > known:
            codes, ends = self._encode(pieces[rows >= known].tolist(), name)
            self._offsets = np.concatenate([self._offsets, self._offsets[-1] + 4 * ends], dtype=np.int32)
            self._codes = np.concatenate([self._codes, codes], dtype=np.uint32)
        return _binary_array(self._offsets, self._codes).take(rows)

    def _forget(self) -> None:
        self._rows: dict[bytes, int] = defaultdict(count().__next__)
        self._offsets = np.zeros(1, np.int32)
        self._codes = np.zeros(0, np.uint32)


def _binary_array(offsets: Array, data: Array) -> Any:
    import pyarrow as pa

    return pa.Array.from_buffers(pa.binary(), len(offsets) - 1, [None, pa.py_buffer(offsets), pa.py_buffer(data)])
