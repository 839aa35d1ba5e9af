"""Cutting text where a tokenizer won't notice, and working on the blocks in threads."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from ..errors import MAX_RECORD_CHARS, too_long
from ..formats.records import END

T = TypeVar("T")
R = TypeVar("R")
_THREADS = min(os.cpu_count() or 1, 4)


def recut(blocks: Iterable[str], last_cut: Callable[[str], int], name: str) -> Iterator[str]:
    """The same text, in blocks that end only at an end mark or where `last_cut` allows (0 for nowhere)."""
    held: list[str] = []
    held_length = 0
    for block in blocks:
        if cut := len(block) if block.endswith(END) else last_cut(block):
            yield "".join([*held, block[:cut]])
            held, held_length = [], 0
        if cut < len(block):
            held.append(block[cut:])
            if (held_length := held_length + len(block) - cut) > MAX_RECORD_CHARS:
                raise too_long(name, "a stretch with no break", 'Add spaces or line ends, or use tokenizer="char".')
    if held:
        yield "".join(held)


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


def after_white_space(block: str) -> int:
    return max(map(block.rfind, " \n\t")) + 1


def map_ahead(function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """`map` in threads, in order, holding only a few results at a time."""
    with ThreadPoolExecutor(_THREADS) as pool:
        running: deque[Future[R]] = deque()
        for item in items:
            running.append(pool.submit(function, item))
            if len(running) > _THREADS:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
