"""How often each symbol occurs."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from ..basics.arrays import Array
from .words import check_word_count

_FEWEST_MERGED = 1 << 22


class Tally(NamedTuple):
    symbols: Any
    """An Arrow array of distinct strings."""
    counts: Array

    @classmethod
    def of_codes(cls, counts: Array, words: Any) -> "Tally":
        """Without `words`, the codes are code points."""
        import pyarrow as pa

        codes = np.flatnonzero(counts > 0)
        symbols = pa.array(map(chr, codes.tolist()), pa.large_string()) if words is None else words.take(codes)
        return cls(symbols, counts[codes])


def merged(tallies: Iterable[Tally], name: str) -> Tally:
    """Each merge hashes the known symbols again, so it waits for as many new ones."""
    waiting: list[Tally] = []
    size = 0
    for tally in tallies:
        waiting.append(tally)
        if (size := size + len(tally.counts)) >= max(2 * len(waiting[0].counts), _FEWEST_MERGED):
            waiting = [_sum(waiting)]
            check_word_count(name, size := len(waiting[0].counts), as_ids=False)
    return _sum(waiting)


def _sum(tallies: list[Tally]) -> Tally:
    import pyarrow as pa

    if len(tallies) == 1:
        return tallies[0]
    encoded = pa.concat_arrays([tally.symbols for tally in tallies]).dictionary_encode()
    counts = np.bincount(encoded.indices.to_numpy(), np.concatenate([tally.counts for tally in tallies]))
    return Tally(encoded.dictionary, counts.astype(np.int64))
