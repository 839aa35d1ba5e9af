"""Exchanges values between processes."""

import atexit
import time
from functools import cache
from typing import Any, TypeVar

from torch import distributed

T = TypeVar("T")


def from_every_rank(value: T) -> list[T]:
    """Every rank's value, in rank order. Every rank must call this."""
    if not (distributed.is_available() and distributed.is_initialized()):
        return [value]
    _pause_at_exit()
    values: list[Any] = [None] * distributed.get_world_size()
    distributed.all_gather_object(values, value)
    return values


@cache
def _pause_at_exit() -> None:
    """gloo's threads free an exchange's tensors after it returns, and abort the process if Python is gone by then.

    Neither a barrier nor destroying the process group waits for them.
    """
    atexit.register(time.sleep, 0.2)
