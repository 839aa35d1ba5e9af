"""Tells whether a checkpoint was trained on this data. What is hashed here is part of the checkpoint format."""

import hashlib
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ..basics.arrays import Array
from ..basics.cache import digest_of
from .corpus import Corpus

_FACTOR, _MODULUS = 0x9E3779B97F4A7C15, 1 << 64
_POWERS = np.cumprod(np.full(1 << 15, _FACTOR, np.uint64))


class Checksum(NamedTuple):
    """A polynomial in the values, which depends neither on their type nor on how they are parted into shards."""

    value: int = 0
    length: int = 0

    def then(self, other: "Checksum") -> "Checksum":
        value = self.value + other.value * pow(_FACTOR, self.length, _MODULUS)
        return Checksum(value % _MODULUS, self.length + other.length)

    def adding(self, values: Array) -> "Checksum":
        flat = values.ravel().view(f"u{values.itemsize}") if values.dtype.kind == "f" else values
        value, power, step = 0, 1, int(_POWERS[-1])
        for start in range(0, len(flat), len(_POWERS)):
            part = flat[start : start + len(_POWERS)].astype(np.uint64)
            value, power = value + power * int(part @ _POWERS[: len(part)]), power * step % _MODULUS
        return self.then(Checksum(value, len(flat)))


def format1_fingerprint(
    sides: Iterable[tuple[Corpus, str]], offsets: Array | None, shares: Array, batch_offsets: Array | None, share: int
) -> str:
    """It hashed each side whole, in the given type. `offsets` are those of the stretches of running text."""
    digests = []
    for corpus, dtype in sides:
        ids, ends, passed = hashlib.sha256(), hashlib.sha256(np.zeros(1, np.int64).data), 0
        for values, inner in corpus.framed_blocks() if offsets is None else corpus.flat_blocks():
            ids.update(np.ascontiguousarray(values, dtype).data)
            ends.update((passed + inner[1:]).data)
            passed += len(values)
        digests.append(digest_of([ids.hexdigest(), ends.hexdigest() if offsets is None else _hash(offsets, np.int64)]))
    batches = [] if batch_offsets is None else [_hash(np.diff(batch_offsets), np.int64)]
    return digest_of([digests, [_hash(shares, np.uint8), *batches], share])


def _hash(values: Array, dtype: type) -> str:
    return hashlib.sha256(np.ascontiguousarray(values, dtype).data).hexdigest()
