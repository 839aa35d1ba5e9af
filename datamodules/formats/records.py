"""Any source of text as running text, as records, or as aligned pairs of records."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

from ..cache import Cache
from ..errors import MAX_RECORD_CHARS, DataError, too_long
from .memory import InMemory
from .reading import Reading
from .sources import BLOCK_BYTES, TABLE_KINDS, File, Source, names_of
from .tables import Columns, column_blocks
from .text import line_blocks, text_blocks, whole_text

# Marks travel inside the text as lone surrogates, which no valid text holds. `marked_bytes` turns them into the two
# bytes that UTF-8 never uses.
START, END = "\udcfe", "\udcff"
START_BYTE, END_BYTE = 0xFE, 0xFF


def marked_bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def marked_text(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")


def framed(records: list[str]) -> str:
    """The records end to end, each between its marks. One of white space alone counts as empty."""
    return "".join([f"{START}{'' if record.isspace() else record}{END}" for record in records])


@dataclass(frozen=True)
class TextReader:
    """Reads sources of text. `plain_tables` says that files without a table's extension are tables too."""

    reading: Reading
    cache: Cache
    plain_tables: bool = False
    aligned: bool = False

    def records(self, source: Source) -> Iterator[list[str]]:
        if self._is_table(source):
            for (column,) in self._columns(source, 1):
                yield column
        elif isinstance(source, InMemory):
            for block in _string_blocks(source):
                yield self._with_plain_line_ends(source, block)
        elif self.reading.record == "file":
            yield [whole_text(source, self.reading)]
        else:
            yield from line_blocks(source, self.reading, aligned=self.aligned)

    def running(self, source: Source, *, documents: bool, end_last_line: bool) -> Iterator[str]:
        """The text in blocks. With `documents`, a mark ends each; without, a table's rows are lines."""
        if isinstance(source, InMemory) or self._is_table(source) or (documents and self.reading.record == "line"):
            end = END if documents else "\n"
            for records in self.records(source):
                yield end.join(records) + end
            return
        text = ""
        for text in text_blocks(source, self.reading):
            yield text
        if text and documents:
            yield END
        elif text and end_last_line and not text.endswith("\n"):
            yield "\n"

    def pairs(self, sides: Sequence[Sequence[Source]]) -> Iterator[Columns]:
        """Blocks of [sources, targets], from one list of tables or from two lists of sources."""
        if len(sides) == 1:
            for source in sides[0]:
                if source.kind == "strings":
                    raise DataError(f"Pairs need two sides, but {source.name} has one. Pass a source/target mapping.")
                yield from self._columns(source, 2)
        elif len(sides[0]) == len(sides[1]):  # file by file, so that two opposite faults can't cancel out
            for source, target in zip(*sides, strict=True):
                yield from self._in_step([source], [target])
        else:
            yield from self._in_step(*sides)

    def _is_table(self, source: Source) -> bool:
        return source.kind in TABLE_KINDS or (self.plain_tables and isinstance(source, File))

    def _columns(self, source: Source, count: int) -> Iterator[Columns]:
        for block in column_blocks(source, self.reading, count, self.cache):
            yield [self._with_plain_line_ends(source, column) for column in block]

    def _with_plain_line_ends(self, source: Source, records: list[str]) -> list[str]:
        """What `text_blocks` guarantees, for strings that didn't come through it."""
        try:
            data = "".join(records).encode()
        except UnicodeEncodeError as error:
            found = error.object[max(0, error.start - 20) : error.end]
            raise DataError(f"{source.name} holds half a character, at the end of {found!r}. Mend it.") from None
        if b"\r" not in data:
            return records
        line_end = re.compile("\r\n" if self.reading.newline else "\r\n?")
        return [line_end.sub("\n", record) for record in records]

    def _in_step(self, sources: Sequence[Source], targets: Sequence[Source]) -> Iterator[Columns]:
        readers = [chain.from_iterable(map(self.records, side)) for side in (sources, targets)]
        waiting: Columns = [[], []]
        paired = 0
        while True:
            waiting = [held or next(reader, []) for held, reader in zip(waiting, readers, strict=True)]
            if not (count := min(map(len, waiting))):
                break
            yield [held[:count] for held in waiting]
            waiting = [held[count:] for held in waiting]
            paired += count
        surplus = [_tally(chain([held], reader)) for held, reader in zip(waiting, readers, strict=True)]
        if any(has_text for _, has_text in surplus):
            raise DataError(
                f"{names_of(sources)} has {paired + surplus[0][0]:,} lines, but {names_of(targets)} has "
                f"{paired + surplus[1][0]:,}. Line n of one must translate line n of the other: realign them."
            )


def _tally(blocks: Iterable[list[str]]) -> tuple[int, bool]:
    """How many records there are, and whether any isn't blank."""
    count, has_text = 0, False
    for block in blocks:
        count += len(block)
        has_text = has_text or bool("".join(block).strip())
    return count, has_text


def _string_blocks(source: InMemory) -> Iterator[list[str]]:
    block: list[str] = []
    size = 0
    for number, item in enumerate(source.data):
        if not isinstance(item, str):
            raise DataError(f"Item {number:,} of {source.name} is {type(item).__name__}, not text. Make it a string.")
        if len(item) > MAX_RECORD_CHARS:
            raise too_long(source.name, f"item {number:,}", "Break it into several items.")
        block.append(item.removesuffix("\n").removesuffix("\r"))  # as `readlines` leaves them
        if (size := size + len(item) + 16) > BLOCK_BYTES:
            yield block
            block, size = [], 0
    if block:
        yield block
