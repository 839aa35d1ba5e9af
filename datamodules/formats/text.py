"""Plain text files: the one place where bytes become text."""

import codecs
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Self

import numpy as np

from ..basics.errors import MAX_RECORD_CHARS, DataError, too_long
from ..basics.threads import grouped
from .blocks import TextBlock
from .cutting import spans_of
from .files import File, Span
from .recognizing import check_is_text
from .source import BLOCK_BYTES, Cutter, Source, Stretch, TextSource


class TextFile(File, TextSource):
    @property
    def records_are_documents(self) -> bool:
        return self.reading.record == "line"

    def records(self, *, aligned: bool = False) -> Iterator[list[str]]:
        if self.reading.record == "file":
            return iter([[whole_text(self)]])
        return (block.texts() for block in self.blocks(aligned=aligned))

    def blocks(self, *, aligned: bool = False) -> Iterator[TextBlock]:
        if self.reading.record == "file":
            return super().blocks()
        return map(TextBlock.of_lines, whole_lines(self, aligned=aligned, skipped=self.reading.skip_rows))

    @classmethod
    def blocks_of(cls, sources: Sequence[Self]) -> Iterator[TextBlock]:
        if sources[0].reading.record == "file":
            return super().blocks_of(sources)
        lines = (data for source in sources for data in whole_lines(source, skipped=source.reading.skip_rows))
        return (TextBlock.of_lines(b"".join(group)) for group in grouped(lines, len, BLOCK_BYTES // 2))

    def running_text(self, *, documents: bool, end_last_line: bool) -> Iterator[Stretch]:
        if documents and self.reading.record == "line":
            yield from super().running_text(documents=documents, end_last_line=end_last_line)
            return
        last = b""
        for data in after_lines(self.reading.skip_rows, utf8_blocks(self)):
            if last:
                yield Stretch(TextBlock(last), is_open=True)
            last = data
        if last:
            lacks_line_end = end_last_line and self.ends_file and not documents and not last.endswith(b"\n")
            yield Stretch(TextBlock(last + b"\n" * lacks_line_end), is_open=False, ends_documents=self.ends_file)

    def _spans(self, cutter: Cutter | None) -> list[Span]:
        return spans_of(self, cutter) if cutter or self.reading.record != "file" else []


def utf8_blocks(file: File, *, aligned: bool = False) -> Iterator[bytes]:
    """A file's text in blocks of whole characters, with LF for every line end and no byte order mark.

    An `aligned` file's lines are matched with others by number, so it must be clear where they end.
    """
    decoder = codecs.getincrementaldecoder(file.reading.encoding)()
    line_ends = io.IncrementalNewlineDecoder(None, translate=file.reading.newline is None)
    position, at_start, has_lf, has_cr = 0, file.starts_file, not file.starts_file, False
    is_utf8 = codecs.lookup(file.reading.encoding).name == "utf-8"
    for data in chain(file.byte_blocks(), [b""]):
        if not position and file.starts_file:
            check_is_text(file.name, data, file.reading.encoding)
        position += len(data)
        is_settled = is_utf8 and not decoder.getstate()[0] and not line_ends.getstate()[1] and not has_cr
        if is_settled and b"\r" not in data and _is_plain_utf8(data):  # as it is to be, so spare it two copies
            at_start, has_lf = False, has_lf or b"\n" in data
            yield from filter(None, [data])
            continue
        try:
            text = decoder.decode(data, final=not data)
        except UnicodeError as error:
            raise _undecodable(file, error, position) from None
        if at_start and text:
            text, at_start = text.removeprefix("\ufeff"), False
        text = line_ends.decode(text, final=not data)
        if file.reading.newline:
            text = text.replace("\r\n", "\n")
        seen = line_ends.newlines if isinstance(line_ends.newlines, tuple) else (line_ends.newlines,)
        has_lf, has_cr = has_lf or "\n" in seen or "\r\n" in seen, "\r" in seen
        if aligned and has_cr and has_lf and not file.reading.newline:
            raise DataError(
                f"{file.name} mixes bare CR with LF line ends, so it is unclear which lines belong together. "
                'If the CR characters lie inside lines, pass newline="\\n"; else save it with one kind of line end.'
            )
        if text:
            yield _encoded(file, text)


def _is_plain_utf8(data: bytes) -> bool:
    """Whether it is whole characters, with no byte order mark."""
    if data.isascii():
        return True
    import pyarrow as pa

    try:
        TextBlock(data).to_arrow().validate(full=True)
    except pa.ArrowInvalid:
        return False
    return not data.startswith(codecs.BOM_UTF8)


def after_lines(count: int, blocks: Iterable[bytes]) -> Iterator[bytes]:
    for data in blocks:
        *skipped, rest = data.split(b"\n", count) if count else [data]
        if not (count := count - len(skipped)) and rest:
            yield rest


def whole_lines(file: File, *, aligned: bool = False, skipped: int = 0) -> Iterator[bytes]:
    """A file's text in blocks that end with a line, and in which the last line too ends in LF."""
    unfinished: list[bytes] = []
    count, characters = skipped, 0
    for data in after_lines(skipped, utf8_blocks(file, aligned=aligned)):
        head = data[:end] if (end := data.find(b"\n")) >= 0 else data
        if characters + characters_in(head) > MAX_RECORD_CHARS:
            raise too_long(
                file.name, f"line {file.line(count + 1):,}", "Break it into lines, or read it as running text."
            )
        if cut := data.rfind(b"\n") + 1:
            yield b"".join([*unfinished, memoryview(data)[:cut]])
            unfinished, count, characters = [], count + line_count(data), 0
        unfinished.append(data[cut:])
        characters += characters_in(unfinished[-1])
    if any(unfinished):
        yield b"".join([*unfinished, b"\n"])


def text_blocks(file: File) -> Iterator[str]:
    return map(bytes.decode, utf8_blocks(file))


def line_blocks(file: File, *, aligned: bool = False) -> Iterator[list[str]]:
    """A file's lines, without their ends, in blocks."""
    return (data.decode().split("\n")[:-1] for data in whole_lines(file, aligned=aligned))


def characters_in(data: bytes) -> int:
    return len(data) if data.isascii() else len(data.decode())


def line_count(data: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n")))  # several times as fast as `count`


def whole_text(file: File) -> str:
    """A file as one record, without its last line end."""
    blocks: list[str] = []
    for text in map(bytes.decode, after_lines(file.reading.skip_rows, utf8_blocks(file))):
        blocks.append(text)
        if sum(map(len, blocks)) > MAX_RECORD_CHARS:
            raise too_long(file.name, "the file", 'Split it, or pass record="line".')
    return "".join(blocks).removesuffix("\n")


def with_plain_line_ends(source: Source, records: list[str]) -> list[str]:
    """What `utf8_blocks` guarantees, for strings that didn't come through it."""
    if b"\r" not in _encoded(source, "".join(records)):
        return records
    line_end = re.compile("\r\n" if source.reading.newline else "\r\n?")
    return [line_end.sub("\n", record) for record in records]


def _encoded(source: Source, text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        found = error.object[max(0, error.start - 20) : error.end]
        raise DataError(f"{source.name} holds half a character, at the end of {found!r}. Mend it.") from None


def _undecodable(file: File, error: UnicodeError, position: int) -> DataError:
    check_is_text(file.name, next(file.whole.byte_blocks()), file.reading.encoding, is_decodable=False)
    place = ""
    if isinstance(error, UnicodeDecodeError):
        offset = position - len(error.object) + error.start
        line, byte = file.line(_line_of(file.byte_blocks(), offset)), offset + (file.span or [0])[0]
        place = f" at line {line:,}, byte {byte:,} (0x{error.object[error.start]:02x})"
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
