"""A hash of each record, by which it goes to a random split. A checkpoint counts on every detail of it."""

import unicodedata
import zlib
from collections.abc import Iterable
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np

from ..basics.arrays import Array
from ..basics.runs import framed, runs_of
from ..formats.blocks import TextBlock
from ..tokenizing.cleaning import joins_backwards

BLANK = 0  # the key of a record with nothing in it
_AFTER_TEXT = 0xFF  # UTF-8 never uses it


def keys_of_texts(block: TextBlock) -> Array:
    """Keys that ignore case, white space and the form of accents, so that no tokenizer option changes the split."""
    import pyarrow as pa
    import pyarrow.compute as pc

    if len(special := block.holding(_is_not_plain)):
        block = block.with_texts(special, map(_plain, block.to_arrow().take(special).to_pylist()))
    # Arrow, rather than the methods of bytes, as those would keep all other threads waiting.
    lowered = runs_of(pc.ascii_lower(block.to_arrow()), block.data.dtype)
    data = framed(lowered, (), (_AFTER_TEXT,))[0]
    is_kept = (data - np.uint8(0x1C) > 4) & (data - np.uint8(0x09) > 4)  # all but ASCII's white space
    bare = pa.array(data).filter(_as_mask(is_kept)).to_numpy().tobytes().split(bytes([_AFTER_TEXT]))[:-1]
    keys = np.fromiter(map(zlib.crc32, bare), np.uint32, len(bare))
    keys[[number for number in np.flatnonzero(keys == BLANK).tolist() if bare[number]]] = 1
    return keys


def _as_mask(values: Array) -> Any:
    import pyarrow as pa

    return pa.Array.from_buffers(pa.bool_(), len(values), [None, pa.py_buffer(np.packbits(values, bitorder="little"))])


def _plain(text: str) -> str:
    lines = text.strip().split("\n")
    return "".join([line if line.isascii() else unicodedata.normalize("NFKC", line).lower() for line in lines])


@cache
def _is_not_plain(character: str) -> bool:
    return _plain(character) != character or joins_backwards(character)


class KeysOfIds:
    """For records that come in blocks, and may go on from one into the next. Each begins with the unstored `prefix`."""

    def __init__(self, prefix: tuple[int, ...]) -> None:
        self._prefix = prefix
        self._unfinished: tuple[int, int] | None = None
        """The hash and the length of a record that the last block began."""

    def ending_in(self, values: Array, ends: Array) -> Array:
        fresh, data = zlib.crc32(np.array(self._prefix, values.dtype).tobytes()), np.ascontiguousarray(values).data
        edges = np.concatenate([[0], ends, [len(values)]])
        hashes: Iterable[int] = (zlib.crc32(data[start:stop], fresh) for start, stop in pairwise(edges.tolist()))
        keys, lengths = np.fromiter(hashes, np.uint32, len(ends) + 1), np.diff(edges) + len(self._prefix)
        if self._unfinished:
            keys[0], lengths[0] = zlib.crc32(data[: edges[1]], self._unfinished[0]), self._unfinished[1] + edges[1]
        self._unfinished = (int(keys[-1]), int(lengths[-1])) if lengths[-1] > len(self._prefix) else None
        return np.where(lengths > 1, np.maximum(keys, 1), BLANK).astype(np.uint32)[:-1]
