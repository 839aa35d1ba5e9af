"""Lua counts from 1, and may store ids as floats."""

import numpy as np

from ...basics.arrays import Array
from ..ids import outside_vocabulary


def from_one_based(stored: Array, name: str, size: int | None) -> Array:
    """Lua's ids as ours."""
    if len(strange := strange_places(stored, size)):
        raise outside_vocabulary(name, stored[strange[0]], size, first=1)
    return stored.astype(np.int64) - 1


def strange_places(stored: Array, size: int | None) -> Array:
    """Where there is something other than a whole number from 1 to `size`."""
    return np.flatnonzero(~((stored >= 1) & (stored <= (size or 2**32)) & (stored == np.floor(stored))))
