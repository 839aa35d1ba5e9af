"""Shuffles that depend on their key alone: not on global state, the platform, or numpy's generators."""

import hashlib

import numpy as np

from ..arrays import Array

_ROUNDS = 6


def key_of(*parts: object) -> int:
    """A 64-bit key. Hashing keeps (seed 1, epoch 0) apart from (seed 0, epoch 1)."""
    return int.from_bytes(hashlib.blake2b(" ".join(map(str, parts)).encode(), digest_size=8).digest(), "little")


def scramble(values: Array, key: int) -> Array:
    """A bijection of 64-bit integers that looks random (SplitMix64's constants)."""
    mixed = values.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(key)
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        mixed ^= mixed >> np.uint64(shift)
        mixed *= np.uint64(factor)
    mixed ^= mixed >> np.uint64(31)
    return mixed


def permutation(count: int, key: int | None) -> Array:
    """A shuffle of 0 to `count` - 1; with no key, their own order."""
    return np.arange(count) if key is None else np.argsort(scramble(np.arange(count), key))


def sorted_by(groups: Array, order: Array) -> Array:
    """`order`, rearranged by `groups[order]`, keeping its own order within each group."""
    keys = groups[order]
    small = keys.max(initial=0) < 1 << 16  # numpy sorts these by radix
    return order[np.argsort(keys.astype(np.uint16) if small else keys, kind="stable")]


def shuffled_at(places: Array, count: int, key: int) -> Array:
    """What stands at `places` in a shuffle of 0 to `count` - 1, without making the whole shuffle.

    This is a Feistel network over a rectangle just larger than `count`. A result beyond `count` goes through again.
    """
    low_bits = max((count - 1).bit_length() // 2, 2)
    sizes = (max(-(-count >> low_bits), 4), 1 << low_bits)
    high, low = places >> low_bits, places & (sizes[1] - 1)
    noise = scramble(np.arange(_ROUNDS * sum(sizes)), key).reshape(_ROUNDS, -1) >> np.uint64(1)
    for round_noise in noise.astype(np.int64):
        high = high + (round_noise[: sizes[1]] % sizes[0])[low]
        high -= sizes[0] * (high >= sizes[0])
        low = (low + round_noise[sizes[1] :][high]) & (sizes[1] - 1)
    values: Array = high << low_bits | low
    if len(beyond := np.flatnonzero(values >= count)):
        values[beyond] = shuffled_at(values[beyond], count, key)
    return values
