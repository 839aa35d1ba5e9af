"""Finds the words of blocks of text, and numbers the distinct ones, all in Arrow."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ..basics.arrays import Array
from ..basics.runs import binary_array
from ..formats.blocks import TextBlock

_FEWEST_MERGED = 1 << 19


class Words(NamedTuple):
    """A block's words, as numbers among its own `distinct` ones."""

    numbers: Array
    offsets: Array
    """Text n has the words from `offsets[n]` to `offsets[n + 1]`."""
    distinct: Any


def words_between(block: TextBlock, in_word: Array, singles: Array | None = None) -> Words:
    """A word is a stretch of bytes that are `in_word`, within one text. Each of `singles` is a word of its own."""
    import pyarrow as pa

    # Each word gives two edges. A text's start within a stretch ends one word and begins the next.
    edges = np.flatnonzero(np.diff(in_word, prepend=False, append=False))
    inner = np.unique(block.offsets[(block.offsets > 0) & (block.offsets < len(in_word))])
    inner = inner[in_word[inner - 1] & in_word[inner]]
    if len(inner) or singles is not None:
        edges = np.concatenate([edges, inner.repeat(2), *(() if singles is None else (singles, singles + 1))])
        edges.sort(kind="stable")
    # The gaps between the words are nulls, so that nothing is copied.
    count = max(len(edges) - 1, 0)
    buffers = [b"\x55" * (count // 8 + 1), edges if count else np.zeros(1, np.int64), np.ascontiguousarray(block.data)]
    encoded = pa.Array.from_buffers(pa.large_binary(), count, list(map(pa.py_buffer, buffers))).dictionary_encode()
    return Words(_indices(encoded)[::2].copy(), np.searchsorted(edges[::2], block.offsets), encoded.dictionary)


def words_from(block: TextBlock, cuts: Array) -> Words:
    """A word goes from each of the `cuts`, or from a text's start, to the next."""
    edges = np.concatenate([cuts, block.offsets])
    edges.sort(kind="stable")
    edges = edges[np.diff(edges, prepend=-1) > 0]
    encoded = binary_array(block.data, edges).dictionary_encode()
    return Words(_indices(encoded), np.searchsorted(edges, block.offsets), encoded.dictionary)


class Numbering:
    """Numbers words in the order in which they first appear. `known` is an Arrow array of them."""

    def __init__(self, first: list[bytes]) -> None:
        import pyarrow as pa

        self.known: Any = pa.array(first, pa.large_binary())

    def batches(self, blocks: Iterable[Words]) -> Iterator[list[Words]]:
        """The blocks with their numbers among all the words, several at a time.

        Arrow can't keep a hash table, so each merge hashes the known words again. Waiting for as many new ones keeps
        the whole work in proportion to the text.
        """
        waiting: list[Words] = []
        size = 0
        for words in blocks:
            waiting.append(words)
            size += len(words.distinct) + len(words.numbers) // 32  # the second bounds the memory that they hold
            if size >= max(len(self.known), _FEWEST_MERGED):
                yield self._merged(waiting)
                waiting, size = [], 0
        if waiting:
            yield self._merged(waiting)

    def _merged(self, blocks: list[Words]) -> list[Words]:
        import pyarrow as pa

        encoded = pa.concat_arrays([self.known, *(words.distinct for words in blocks)]).dictionary_encode()
        ends = np.cumsum([len(self.known), *(len(words.distinct) for words in blocks)])
        tables, self.known = np.split(_indices(encoded), ends)[1:-1], encoded.dictionary
        return [
            Words(table.take(words.numbers), words.offsets, None) for words, table in zip(blocks, tables, strict=True)
        ]


def _indices(encoded: Any) -> Array:
    return np.frombuffer(encoded.indices.buffers()[1] or b"", np.uint32, len(encoded))
