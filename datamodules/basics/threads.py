"""Works on a stream of blocks in threads."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
_MOST_THREADS = 8  # with more, the thread that reads can't keep up
_allowed = ContextVar("threads", default=CORES)


def thread_count() -> int:
    return min(_allowed.get(), _MOST_THREADS)


@contextmanager
def using_threads(count: int) -> Iterator[None]:
    token = _allowed.set(count)
    try:
        yield
    finally:
        _allowed.reset(token)


def grouped(items: Iterable[T], size_of: Callable[[T], int], least: int) -> Iterator[list[T]]:
    """Consecutive items, in groups that each but the last have a total size of `least` or more."""
    group: list[T] = []
    size = 0
    for item in items:
        group.append(item)
        if (size := size + size_of(item)) >= least:
            yield group
            group, size = [], 0
    if group:
        yield group


def map_ahead(function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """`map` in threads, in order, holding only a few results at a time."""
    if (threads := thread_count()) == 1:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(threads) as pool:
        running: deque[Future[R]] = deque()
        for item in items:
            running.append(pool.submit(function, item))
            if len(running) > threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
