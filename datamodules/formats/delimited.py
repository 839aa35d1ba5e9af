"""TSV and CSV: finds the header and the width of the table, and refuses what could be misread."""

import csv
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from operator import itemgetter
from typing import Any, ClassVar

from ..basics.errors import MAX_RECORD_CHARS, DataError
from .files import File
from .tables import Table, preview
from .text import line_blocks

_SAMPLE_LINES = 30
_SEPARATORS = "\t;|,"
Row = tuple[int, list[str]]


class DelimitedFile(File, Table):
    usual_delimiter: ClassVar[str]
    has_quoting: ClassVar[bool]

    @property
    def delimiter(self) -> str:
        return self.reading.delimiter or self.usual_delimiter

    @abstractmethod
    def _numbered_rows(self, lines: Iterable[str]) -> Iterator[Row]:
        """The rows that aren't empty, each with the number of its first line."""

    def rows(self, count: int) -> Iterable[Sequence[Any]]:
        blocks = line_blocks(self, aligned=not self.has_quoting)
        lines = islice(chain.from_iterable(blocks), self.reading.skip_rows, None)
        opening = list(islice(lines, _SAMPLE_LINES))
        if self.reading.delimiter is None:
            _refuse_other_separator(self, opening)
        numbered = self._numbered_rows(chain(opening, lines))
        if not (sample := list(islice(numbered, _SAMPLE_LINES))):
            return ()
        first, has_header = sample[0][1], self._has_header(sample)
        rows = _of_one_width(self, chain(sample[1:] if has_header else sample, numbered), first)
        chosen = self.choose(count, [cell.strip() for cell in first] if has_header else None, len(first))
        if chosen == list(range(len(first))):
            return rows
        return map(itemgetter(*chosen) if count > 1 else itemgetter(slice(chosen[0], chosen[0] + 1)), rows)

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

    def _numbered_rows(self, lines: Iterable[str]) -> Iterator[Row]:
        delimiter = self.delimiter
        for number, line in enumerate(lines, self.reading.skip_rows + 1):
            if (line if delimiter == "\t" else line.replace(delimiter, "")).strip():
                yield number, line.split(delimiter)


class CsvFile(DelimitedFile):
    usual_delimiter, has_quoting = ",", True

    def _numbered_rows(self, lines: Iterable[str]) -> Iterator[Row]:
        csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_CHARS))
        reader = csv.reader((line + "\n" for line in lines), delimiter=self.delimiter, strict=True)
        number = first = self.reading.skip_rows + 1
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
                    f"{file.name}, line {number:,}, has {len(cells)} columns, but the first row has {width}: "
                    f"{preview(first)}. Mend that line; or pass the right `delimiter` (now {file.delimiter!r}), "
                    "or `skip_rows` if a title stands above the table."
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
        return set(named) <= {cell.strip() for cell in cells}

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
