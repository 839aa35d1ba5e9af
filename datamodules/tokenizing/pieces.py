"""Encodes each distinct piece of a text once. Text repeats its words, so nearly all the work is look-ups in Arrow."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from ..basics.arrays import Array
from ..basics.threads import grouped, map_ahead
from ..formats.markers import marked_bytes
from .cutting import recut

GROUP_BYTES = 1 << 22  # the more text at once, the smaller its share of distinct pieces
# Past these, the remembered pieces are forgotten, which bounds memory.
_MAX_PIECES = 600_000
_MAX_BYTES = 1 << 24


class PieceScanner(ABC):
    """Remembers the pieces it knows, and their codes end to end."""

    _known: Any = None
    _offsets: Array
    _codes: Array

    @abstractmethod
    def _last_cut(self, block: str) -> int: ...

    @abstractmethod
    def _cuts(self, data: Array) -> Array:
        """Where pieces meet in these bytes, in order."""

    @abstractmethod
    def _encode(self, pieces: list[bytes], name: str) -> tuple[Array, Array]:
        """The pieces' codes end to end, and where each piece's codes end."""

    def scan(self, blocks: Iterable[str], name: str) -> Iterator[Array]:
        import pyarrow as pa

        groups = grouped(map(marked_bytes, recut(blocks, self._last_cut, name)), len, GROUP_BYTES)
        for pieces in map_ahead(self._distinct_pieces, groups):
            encoded = self._look_up(pieces.dictionary, name).take(pieces.indices)
            _, offsets, codes = encoded.buffers()
            yield np.frombuffer(codes, np.uint32, np.frombuffer(offsets, np.int32)[len(encoded)] // 4)
        pa.default_memory_pool().release_unused()

    def _distinct_pieces(self, blocks: list[bytes]) -> Any:
        data = np.frombuffer(b"".join(blocks), np.uint8)
        cuts = self._cuts(data)
        offsets = np.empty(len(cuts) + 2, np.int32)
        offsets[0], offsets[1:-1], offsets[-1] = 0, cuts, len(data)
        return _binary_array(offsets, data).dictionary_encode()

    def _look_up(self, pieces: Any, name: str) -> Any:
        """For an Arrow array of distinct pieces, one that holds each piece's codes as a binary value."""
        import pyarrow as pa

        if self._known is None or len(self._known) > _MAX_PIECES or self._known.nbytes > _MAX_BYTES:
            self._known, self._offsets, self._codes = pieces[:0], np.zeros(1, np.int32), np.zeros(0, np.uint32)
        known = len(self._known)
        numbered = pa.concat_arrays([self._known, pieces]).dictionary_encode()  # in order of first appearance
        self._known = numbered.dictionary
        if len(self._known) > known:
            codes, ends = self._encode(self._known[known:].to_pylist(), name)
            self._offsets = np.concatenate([self._offsets, self._offsets[-1] + 4 * ends], dtype=np.int32)
            self._codes = np.concatenate([self._codes, codes], dtype=np.uint32)
        return _binary_array(self._offsets, self._codes).take(numbered.indices[known:])


def _binary_array(offsets: Array, data: Array) -> Any:
    import pyarrow as pa

    return pa.Array.from_buffers(pa.binary(), len(offsets) - 1, [None, pa.py_buffer(offsets), pa.py_buffer(data)])
