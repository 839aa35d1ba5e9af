"""Cuts a large text file into parts. Each cut depends only on the text before it, so appending changes one part."""

import codecs
from collections.abc import Callable
from functools import partial
from typing import IO

import numpy as np

from .files import File, Span
from .source import Cutter

# Parts grow with the file: small ones keep all cores busy on a small file, and large ones keep a large one's few.
SMALLEST_PART = 1 << 23
_LARGEST_PART = 1 << 28
_WINDOW = 1 << 14


def part_size(done: int) -> int:
    return min(max(done // 2, SMALLEST_PART), _LARGEST_PART)


def spans_of(file: File, cutter: Cutter | None) -> list[Span]:
    """After line ends, or where the `cutter` allows. Only plain UTF-8 can be entered in the middle."""
    if not file.is_plain or file.reading.skip_rows or codecs.lookup(file.reading.encoding).name != "utf-8":
        return []
    cut_near: Callable[[IO[bytes]], Span | None] = partial(_cut_by, cutter) if cutter else _after_line
    spans, start, place = [], 0, 0
    with open(file.path, "rb") as raw:
        while (place := place + part_size(place)) < file.size - SMALLEST_PART // 4:
            raw.seek(place)
            if (cut := cut_near(raw)) and start < cut[0] and cut[1] < file.size:
                spans.append((start, cut[0]))
                start = cut[1]
            place = max(place, start)
    return [*spans, (start, file.size)] if spans else []


def _after_line(raw: IO[bytes]) -> Span | None:
    return (raw.tell(), raw.tell()) if raw.readline(SMALLEST_PART).endswith(b"\n") else None


def _cut_by(cutter: Cutter, raw: IO[bytes]) -> Span | None:
    """The cutter sees the text as it will be read: in whole characters, and with LF for CRLF."""
    start, window = raw.tell(), raw.read(_WINDOW).rstrip(bytes([*range(0x80, 0x100), ord("\r")]))
    text = window.replace(b"\r\n", b"\n")
    if b"\r" in text or not (cut := cutter.last_cut(text)) or not cut[0]:
        return None
    ends = start + 1 + np.flatnonzero(np.frombuffer(window, np.uint8) != ord("\r"))
    return int(ends[cut[0] - 1]), int(ends[cut[1] - 1])
