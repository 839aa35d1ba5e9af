"""TSV and CSV: finds the header and the width of the table, and refuses what could be misread."""

import csv
import re
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice
from typing import Any, ClassVar, NamedTuple

from ..basics.errors import MAX_RECORD_CHARS, DataError
from .arrow import plain_columns
from .cutting import spans_of
from .files import File, Span
from .source import Cutter, Source
from .tables import Columns, Table, places_of, preview
from .text import line_blocks, line_count, whole_lines

_SAMPLE_LINES = 30
_SEPARATORS = "\t;|,"
Row = tuple[int, list[str]]


class _Shape(NamedTuple):
    first: list[str]
    """The first row, which the others must be as wide as."""
    chosen: list[int]
    first_line: int
    """Where the rows of data begin."""


class DelimitedFile(File, Table):
    usual_delimiter: ClassVar[str]
    has_quoting: ClassVar[bool]
    other_remedies = ", or check `delimiter` and `skip_rows`"

    @property
    def delimiter(self) -> str:
        return self.reading.delimiter or self.usual_delimiter

    @abstractmethod
    def _numbered_rows(self, lines: Iterable[str], first: int) -> Iterator[Row]:
        """The rows that aren't empty, each with the number of its first line."""

    def refined(self) -> Source:
        """Where named columns are found in only one way of reading the file, that is the way."""
        if not (named := [column for column in self.reading.columns if isinstance(column, str)]):
            return self
        opening = self._opening()

        def has_columns(delimiter: str, *, quoted: bool) -> bool:
            rows = (
                next(csv.reader([line], delimiter=delimiter)) if quoted else line.split(delimiter) for line in opening
            )
            return any(all(places_of(column, cells) for column in named) for cells in rows)

        if has_columns(self.delimiter, quoted=self.has_quoting):
            return self
        ways = [each for each in self.reading.delimiter or _SEPARATORS if has_columns(each, quoted=True)]
        if len(ways) != 1 and self.delimiter not in ways:
            return self
        return self.read_as(
            CsvFile, reading=replace(self.reading, delimiter=ways[0] if len(ways) == 1 else self.delimiter)
        )

    def possible_headers(self) -> Iterator[list[str]]:
        """Its first lines in order, each split at every separator that the file might have."""
        for line in self.whole._opening():
            for separator in self.delimiter + _SEPARATORS:
                yield next(csv.reader([line], delimiter=separator))

    def _opening(self) -> list[str]:
        lines = next(whole_lines(self, skipped=self.reading.skip_rows), b"")[:100_000].decode(errors="ignore")
        return lines.replace("\r", " ").split("\n")[:_SAMPLE_LINES]

    def context(self, count: int) -> object:
        return None if self.starts_file else self._shape(count)

    def columns(self, count: int) -> Iterator[Columns]:
        """Arrow parses each block of lines, unless something in it needs a look at each row."""
        if not (shape := self._shape(count)):
            return
        line, held = shape.first_line if self.starts_file else 1, b""
        blocks = whole_lines(self, aligned=not self.has_quoting, skipped=line - 1)
        for block in blocks:
            data, held = self._whole_rows(held + block)
            if not data:  # it isn't sure where a row ends, so the rest is read row by row
                yield from self._row_by_row(chain([held], blocks), line, shape)
                return
            plain = self._parsed_by_arrow(data, shape)
            yield from [plain] if plain else self._row_by_row([data], line, shape)
            line += line_count(data)
        yield from self._row_by_row([held], line, shape)

    def _whole_rows(self, data: bytes) -> tuple[bytes, bytes]:
        """Lines that are sure to be whole rows, and the others."""
        return data, b""

    def _parsed_by_arrow(self, data: bytes, shape: _Shape) -> Columns | None:
        import pyarrow as pa
        import pyarrow.csv

        names = list(map(str, range(len(shape.first))))
        chosen = [names[column] for column in shape.chosen]
        if data.startswith(b"\xef\xbb\xbf") or b"\r" in data or not self.delimiter.isascii():  # it would drop those
            return None
        quote = self.has_quoting and '"'
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(data),
                pyarrow.csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=names),
                pyarrow.csv.ParseOptions(delimiter=self.delimiter, quote_char=quote, newlines_in_values=bool(quote)),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(names, pa.string()), include_columns=[*{*chosen}]
                ),
            )
        except pa.ArrowException:
            return None
        return plain_columns([table.column(name) for name in chosen])

    def _row_by_row(self, blocks: Iterable[bytes], line: int, shape: _Shape) -> Iterator[Columns]:
        lines = chain.from_iterable(data.decode().split("\n")[:-1] for data in blocks)
        rows = _of_one_width(self, self._numbered_rows(lines, line), shape.first)
        return self.columns_of(([cells[column] for column in shape.chosen] for cells in rows), len(shape.chosen), line)

    def _shape(self, count: int) -> _Shape | None:
        whole, skipped = self.whole, self.reading.skip_rows
        lines = islice(chain.from_iterable(line_blocks(whole, aligned=not self.has_quoting)), skipped, None)
        opening = list(islice(lines, _SAMPLE_LINES))
        csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_CHARS))
        if self.reading.delimiter is None and not any(isinstance(column, str) for column in self.reading.columns):
            _refuse_other_separator(self, opening)
        if not (sample := list(islice(whole._numbered_rows(chain(opening, lines), skipped + 1), _SAMPLE_LINES))):
            return None
        (line, first), has_header = sample[0], self._has_header(sample)
        chosen = self.choose(count, [cell.strip() for cell in first] if has_header else None, len(first))
        return _Shape(first, chosen, line + has_header * (1 + sum(cell.count("\n") for cell in first)))

    def _has_header(self, sample: list[Row]) -> bool:
        named = [column for column in self.reading.columns if isinstance(column, str)]
        has_header = bool(named) or self.reading.header
        _refuse_title(self, sample, named, bool(has_header))
        if has_header is None:
            raise DataError(
                f"{self.name} begins with the row {preview(sample[0][1])}, which could be a header or data. "
                "Name the columns you want, or give their numbers with header=True or header=False."
            )
        return has_header


class TsvFile(DelimitedFile):
    """Quotation marks are text."""

    usual_delimiter, has_quoting = "\t", False

    def _spans(self, cutter: Cutter | None) -> list[Span]:
        return spans_of(self, None)

    def _numbered_rows(self, lines: Iterable[str], first: int) -> Iterator[Row]:
        delimiter = self.delimiter
        for number, line in enumerate(lines, first):
            if (line if delimiter == "\t" else line.replace(delimiter, "")).strip():
                yield number, line.split(delimiter)


class CsvFile(DelimitedFile):
    usual_delimiter, has_quoting = ",", True

    def _whole_rows(self, data: bytes) -> tuple[bytes, bytes]:
        """Arrow lets stray quotation marks pass, so it gets only rows in which each is where it belongs."""
        import pyarrow as pa
        import pyarrow.compute as pc

        stop, quotes = len(data), data.count(b'"')
        while quotes % 2:
            start = data.rfind(b"\n", 0, stop - 1) + 1
            stop, quotes = start, quotes - data.count(b'"', start, stop)
        delimiter = re.escape(self.delimiter)
        cells = f'\\A(?:(?:"(?:[^"]|"")*"|[^"{delimiter}\\n]*)[{delimiter}\\n])*\\z'
        is_regular = b'"' not in data or pc.match_substring_regex(pa.scalar(data[:stop], pa.string()), cells).as_py()
        return (data[:stop], data[stop:]) if is_regular else (b"", data)

    def _numbered_rows(self, lines: Iterable[str], first: int) -> Iterator[Row]:
        reader = csv.reader((line + "\n" for line in lines), delimiter=self.delimiter, strict=True)
        number = first
        try:
            for cells in reader:
                if "".join(cells).strip():
                    yield number, cells
                number = first + reader.line_num
        except csv.Error as error:
            raise DataError(
                f"{self.name}, line {number:,}, is not valid CSV: {error}. Check its quotation marks, and that "
                f"`delimiter` ({self.delimiter!r}) is right. If they are text, save the table as .tsv."
            ) from None


def _filled(cells: list[str]) -> int:
    """How many cells there are up to the last one with something in it."""
    return max(number for number, cell in enumerate(cells, 1) if cell.strip())


def _of_one_width(file: DelimitedFile, rows: Iterable[Row], first: list[str]) -> Iterator[list[str]]:
    width, needed = len(first), _filled(first)
    for number, cells in rows:
        if len(cells) != width:
            if len(cells) < needed or _filled(cells) > width:
                raise DataError(
                    f"{file.name}, line {file.line(number):,}, has {len(cells)} columns, but the first row has "
                    f"{width}: {preview(first)}. Mend that line; or pass the right `delimiter` (now "
                    f"{file.delimiter!r}), or `skip_rows` if a title stands above the table."
                )
            cells += [""] * (width - len(cells))
        yield cells


def _refuse_other_separator(file: DelimitedFile, opening: list[str]) -> None:
    delimiter = file.delimiter
    lines = [line[:100_000] for line in opening if line.strip()]

    def widths(separator: str) -> set[int]:
        quoting: Any = csv.QUOTE_MINIMAL if file.has_quoting else csv.QUOTE_NONE
        unbroken = (line.replace("\r", " ") for line in lines)
        return {len(cells) for cells in csv.reader(unbroken, delimiter=separator, quoting=quoting)}

    if not file.has_quoting and any(delimiter in line for line in lines):
        return
    for separator in _SEPARATORS.replace(delimiter, ""):
        if len(found := widths(separator)) == 1 and found != {1}:
            raise DataError(
                f"{file.name} seems to separate its columns with {separator!r}: it begins {preview(lines[:2])}. "
                f"Pass delimiter={separator!r}, or delimiter={delimiter!r} if that is text."
            )


def _refuse_title(file: File, sample: list[Row], named: list[str], has_header: bool) -> None:
    def holds_names(cells: list[str]) -> bool:
        return all(places_of(column, cells) for column in named)

    first = sample[0][1]
    if named:
        below = None if holds_names(first) else next((line for line, cells in sample if holds_names(cells)), None)
    elif _filled(first) == 1 and (has_header or len(first) == 1):
        below = next((line for line, cells in sample[:5] if _filled(cells) > 1), None)
    else:
        below = None
    if below is not None:
        raise DataError(
            f"{file.name} seems to have a title above its table: it begins with {preview(first)}. "
            f"Pass skip_rows={below - 1} to start at line {below}, or the right `delimiter`."
        )
