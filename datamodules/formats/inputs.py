"""Text for a command to work on, read like any source. "-" is standard input."""

import shutil
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace

from ..basics.cache import Cache
from .files import File
from .finding import files_at
from .reading import Reading, unescaped
from .text import line_blocks, text_blocks


def read_text(location: str, encoding: str = "utf-8", newline: str | None = None) -> str:
    return "".join(text for file in _files(location, encoding, newline) for text in text_blocks(file))


def read_lines(location: str, encoding: str = "utf-8", newline: str | None = None) -> Iterator[list[str]]:
    """The lines in blocks."""
    return (lines for file in _files(location, encoding, newline) for lines in line_blocks(file, aligned=True))


def _files(location: str, encoding: str, newline: str | None) -> Iterator[File]:
    reading = Reading(encoding, unescaped(newline))
    if location != "-":
        yield from files_at(location, reading, Cache())
        return
    with tempfile.TemporaryDirectory() as folder:
        with open(f"{folder}/input", "wb") as copy:
            shutil.copyfileobj(sys.stdin.buffer, copy)
        yield replace(files_at(copy.name, reading, Cache(folder))[0], name="Standard input")
