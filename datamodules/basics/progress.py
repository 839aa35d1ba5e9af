"""One bar for the bytes that a preparation has read."""

import sys
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from tqdm import tqdm

_LOGGED_EVERY = 60
on_bytes_read: ContextVar[Callable[[int], object]] = ContextVar("on_bytes_read", default=lambda count: None)
"""Readers call this as they go. It is set for each task that runs in this process."""


def bar_for(label: str, size: int) -> Any:
    """A log file keeps every redrawing, so there it is rare."""
    pace = {"delay": 0.5} if sys.stderr.isatty() else {"delay": 10, "mininterval": _LOGGED_EVERY}
    return tqdm(desc=label, total=size, unit="B", unit_scale=True, smoothing=0, leave=False, maxinterval=1e9, **pace)
