"""Plain text files: the one place where bytes become text."""

import codecs
import io
import re
from collections.abc import Iterable, Iterator
from itertools import chain

from ..basics.errors import MAX_RECORD_CHARS, DataError, too_long
from .files import File
from .markers import END
from .source import Source, TextSource


class TextFile(File, TextSource):
    def records(self, *, aligned: bool = False) -> Iterator[list[str]]:
        if self.reading.record == "file":
            return iter([[whole_text(self)]])
        return line_blocks(self, aligned=aligned)

    def running_text(self, *, documents: bool, end_last_line: bool) -> Iterator[str]:
        if documents and self.reading.record == "line":
            yield from super().running_text(documents=documents, end_last_line=end_last_line)
            return
        text = ""
        for text in text_blocks(self):
            yield text
        if text and documents:
            yield END
        elif text and end_last_line and not text.endswith("\n"):
            yield "\n"

    @property
    def text_size(self) -> int | None:
        return None if self.compression else self.size


def text_blocks(file: File, *, aligned: bool = False) -> Iterator[str]:
    """A file's text in blocks, with LF for every line end and no byte order mark.

    An `aligned` file's lines are matched with others by number, so it must be clear where they end.
    """
    decoder = codecs.getincrementaldecoder(file.reading.encoding)()
    line_ends = io.IncrementalNewlineDecoder(None, translate=file.reading.newline is None)
    position, at_start = 0, True
    for data in chain(file.byte_blocks(), [b""]):
        position += len(data)
        try:
            text = decoder.decode(data, final=not data)
        except UnicodeError as error:
            raise _undecodable(file, error, position) from None
        if at_start and text:
            text, at_start = text.removeprefix("\ufeff"), False
        text = line_ends.decode(text, final=not data)
        if file.reading.newline:
            text = text.replace("\r\n", "\n")
        elif aligned and isinstance(line_ends.newlines, tuple) and "\r" in line_ends.newlines:
            raise DataError(
                f"{file.name} mixes bare CR with LF line ends, so it is unclear which lines belong together. "
                'If the CR characters lie inside lines, pass newline="\\n"; else save it with one kind of line end.'
            )
        if text:
            yield text


def line_blocks(file: File, *, aligned: bool = False) -> Iterator[list[str]]:
    """A file's lines, without their ends, in blocks."""
    unfinished: list[str] = []
    count = 0
    for text in text_blocks(file, aligned=aligned):
        lines = text.split("\n")
        unfinished.append(lines[0])
        if sum(map(len, unfinished)) > MAX_RECORD_CHARS:
            raise too_long(file.name, f"line {count + 1:,}", "Break it into lines, or read it as running text.")
        if len(lines) > 1:
            lines[0] = "".join(unfinished)
            unfinished = [lines.pop()]
            count += len(lines)
            yield lines
    if last := "".join(unfinished):
        yield [last]


def whole_text(file: File) -> str:
    """A file as one record, without its last line end."""
    blocks: list[str] = []
    for text in text_blocks(file):
        blocks.append(text)
        if sum(map(len, blocks)) > MAX_RECORD_CHARS:
            raise too_long(file.name, "the file", 'Split it, or pass record="line".')
    return "".join(blocks).removesuffix("\n")


def with_plain_line_ends(source: Source, records: list[str]) -> list[str]:
    """What `text_blocks` guarantees, for strings that didn't come through it."""
    try:
        data = "".join(records).encode()
    except UnicodeEncodeError as error:
        found = error.object[max(0, error.start - 20) : error.end]
        raise DataError(f"{source.name} holds half a character, at the end of {found!r}. Mend it.") from None
    if b"\r" not in data:
        return records
    line_end = re.compile("\r\n" if source.reading.newline else "\r\n?")
    return [line_end.sub("\n", record) for record in records]


def _undecodable(file: File, error: UnicodeError, position: int) -> DataError:
    place = ""
    if isinstance(error, UnicodeDecodeError):
        offset = position - len(error.object) + error.start
        place = (
            f" at line {_line_of(file.byte_blocks(), offset):,}, byte {offset:,} (0x{error.object[error.start]:02x})"
        )
    return DataError(
        f"{file.name} is not valid {file.reading.encoding}{place}. "
        'Say how it was saved with the `encoding` option, such as encoding="cp1252" or encoding="utf-16".'
    )


def _line_of(blocks: Iterable[bytes], offset: int) -> int:
    line = 1
    for block in blocks:
        line += block.count(b"\n", 0, offset)
        if (offset := offset - len(block)) <= 0:
            break
    return line
