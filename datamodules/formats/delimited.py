"""TSV and CSV: finds the header and the width of the table, and refuses what could be misread."""

import csv
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

from ..errors import MAX_RECORD_CHARS, DataError
from .reading import Reading
from .sources import File
from .text import line_blocks

_SAMPLE_LINES = 30
_SEPARATORS = "\t;|,"
Row = tuple[int, list[str]]


def read_delimited(file: File, reading: Reading) -> tuple[list[str] | None, int, Iterator[list[str]]]:
    """The header (if there is one), the number of columns, and the rows that aren't empty."""
    lines = islice(chain.from_iterable(line_blocks(file, reading, aligned=file.kind != "csv")), reading.skip_rows, None)
    opening = list(islice(lines, _SAMPLE_LINES))
    delimiter = reading.delimiter or ("," if file.kind == "csv" else "\t")
    if reading.delimiter is None:
        _refuse_other_separator(file, opening, delimiter)
    rows = _rows(file, chain(opening, lines), delimiter, reading.skip_rows)
    sample = list(islice(rows, _SAMPLE_LINES))
    if not sample:
        return None, 0, iter(())
    first = sample[0][1]
    named = [column for column in reading.columns if isinstance(column, str)]
    has_header = bool(named) or reading.header
    _refuse_title(file, sample, named, bool(has_header))
    if has_header is None:
        raise DataError(
            f"{file.name} begins with the row {preview(first)}, which could be a header or data. "
            "Name the columns you want, or give their numbers with header=True or header=False."
        )
    checked = _of_one_width(file, chain(sample[1:] if has_header else sample, rows), first, delimiter)
    return [cell.strip() for cell in first] if has_header else None, len(first), checked


def preview(cells: Iterable[object]) -> str:
    return repr([str(cell)[:40] for cell in islice(cells, 30)])


def _rows(file: File, lines: Iterable[str], delimiter: str, skipped: int) -> Iterator[Row]:
    if file.kind != "csv":  # quotation marks are text
        for number, line in enumerate(lines, skipped + 1):
            if (line if delimiter == "\t" else line.replace(delimiter, "")).strip():
                yield number, line.split(delimiter)
        return
    csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_CHARS))
    reader = csv.reader((line + "\n" for line in lines), delimiter=delimiter, strict=True)
    number = skipped + 1
    try:
        for cells in reader:
            if "".join(cells).strip():
                yield number, cells
            number = skipped + reader.line_num + 1
    except csv.Error as error:
        raise DataError(
            f"{file.name}, line {number:,}, is not valid CSV: {error}. Check its quotation marks, and that "
            f"`delimiter` ({delimiter!r}) is right. If they are text, save the table as .tsv."
        ) from None


def _filled(cells: list[str]) -> int:
    """How many cells there are up to the last one with something in it."""
    return max(number for number, cell in enumerate(cells, 1) if cell.strip())


def _of_one_width(file: File, rows: Iterable[Row], first: list[str], delimiter: str) -> Iterator[list[str]]:
    width, needed = len(first), _filled(first)
    for number, cells in rows:
        if len(cells) != width:
            if len(cells) < needed or _filled(cells) > width:
                raise DataError(
                    f"{file.name}, line {number:,}, has {len(cells)} columns, but the first row has {width}: "
                    f"{preview(first)}. Mend that line; or pass the right `delimiter` (now {delimiter!r}), "
                    "or `skip_rows` if a title stands above the table."
                )
            cells += [""] * (width - len(cells))
        yield cells


def _refuse_other_separator(file: File, opening: list[str], delimiter: str) -> None:
    lines = [line[:100_000] for line in opening if line.strip()]

    def widths(separator: str) -> set[int]:
        quoting: Any = csv.QUOTE_MINIMAL if file.kind == "csv" else csv.QUOTE_NONE
        unbroken = (line.replace("\r", " ") for line in lines)
        return {len(cells) for cells in csv.reader(unbroken, delimiter=separator, quoting=quoting)}

    if file.kind != "csv" and any(delimiter in line for line in lines):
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
