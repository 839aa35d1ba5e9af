"""Tells whether a checkpoint was trained on this data.

It hashes the values that preparation gives, before they are stored, so the cache is free to store them in any way.
What is hashed, and in which types, is part of the checkpoint format.
"""

import hashlib
from collections.abc import Iterable, Iterator

import numpy as np

from ..basics.arrays import Array
from ..basics.cache import digest_of
from .part import SHARES


class Fingerprint:
    def __init__(self) -> None:
        self._sides: list[str] = []

    def passing(self, blocks: Iterable[Array], offsets: Array) -> Iterator[Array]:
        """One side's ids as `Encoder.ids` gives them, unchanged."""
        ids = hashlib.sha256()
        for block in blocks:
            ids.update(block.data)
            yield block
        self._sides.append(digest_of([ids.hexdigest(), _hash(offsets, np.int64)]))

    def of_each_share(self, shares: Array, batch_sizes: Array | None) -> list[str]:
        arrangement = [_hash(shares, np.uint8)] + ([] if batch_sizes is None else [_hash(batch_sizes, np.int64)])
        return [digest_of([self._sides, arrangement, share]) for share in range(len(SHARES))]


def _hash(values: Array, dtype: type) -> str:
    return hashlib.sha256(np.ascontiguousarray(values, dtype).data).hexdigest()
