"""Shuffles that depend on their key alone: not on global state, the platform, or numpy's generators.

A checkpoint's position counts on these very orders, so every constant here but `_IN_CACHE` is part of its format.
"""

import hashlib

import numpy as np

from .arrays import Array

_ROUNDS = 6
_IN_CACHE = 1 << 14
_FEWEST_RANDOM_BITS = 24
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)  # its fraction, in 64 bits


def key_of(*parts: object) -> int:
    """A 64-bit key. Hashing keeps (seed 1, epoch 0) apart from (seed 0, epoch 1)."""
    return int.from_bytes(hashlib.blake2b(" ".join(map(str, parts)).encode(), digest_size=8).digest(), "little")


def scramble(values: Array, key: int) -> Array:
    """A bijection of 64-bit integers that looks random (SplitMix64's constants)."""
    mixed = values.astype(np.uint64)
    for start in range(0, len(mixed), _IN_CACHE):
        part = mixed[start : start + _IN_CACHE]
        part *= _GOLDEN_RATIO
        part += np.uint64(key)
        for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
            part ^= part >> np.uint64(shift)
            part *= np.uint64(factor)
        part ^= part >> np.uint64(31)
    return mixed


def permutation(count: int, key: int | None) -> Array:
    """A shuffle of 0 to `count` - 1; with no key, their own order."""
    return sorted_by(np.zeros(count, np.uint8), key)


def sorted_by(groups: Array, key: int | None = None) -> Array:
    """The order that sorts `groups`. Equals are shuffled by `key`, or without one stay as they are."""
    # Group, random bits and place share one integer, because sorting values is several times faster than argsort.
    place_bits, group_bits = len(groups).bit_length(), max(int(groups.max(initial=0)).bit_length(), 1)
    if place_bits + group_bits + _FEWEST_RANDOM_BITS * (key is not None) > 64:
        return np.lexsort([groups] if key is None else [scramble(np.arange(len(groups)), key), groups])
    packed = np.arange(len(groups), dtype=np.uint64)
    for start in range(0, len(groups), _IN_CACHE):
        part = packed[start : start + _IN_CACHE]
        if key is not None:
            part |= scramble(part, key) >> np.uint64(group_bits + place_bits) << np.uint64(place_bits)
        part |= groups[start : start + _IN_CACHE].astype(np.uint64) << np.uint64(64 - group_bits)
    packed.sort()
    packed &= np.uint64((1 << place_bits) - 1)
    return packed.view(np.int64)


def evenly_spread(count: int, first: int) -> Array:
    """64-bit numbers from `first` on, of which any consecutive ones lie evenly over the whole range."""
    return np.arange(count, dtype=np.uint64) * _GOLDEN_RATIO + np.uint64(first)


def stratified(sizes: Array, key: int | None) -> Array:
    """A shuffle in which every stretch has about the mean of the `sizes`."""
    order = np.empty(len(sizes), np.int64)
    order[np.argsort(evenly_spread(len(sizes), key or 0))] = sorted_by(sizes, key)
    return order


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
