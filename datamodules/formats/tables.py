"""What all tables share: choosing columns, and handing them on as blocks of text."""

import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, ClassVar

from ..basics.errors import MAX_RECORD_CHARS, DataError, too_long
from .blocks import TextBlock
from .source import BLOCK_BYTES, Source, TextSource
from .text import with_plain_line_ends

Columns = list[TextBlock]


class Table(TextSource):
    other_remedies: ClassVar[str] = ""
    """For a column that isn't found."""

    def context(self, count: int) -> object:
        """What a part of a file takes from the file's beginning, in reading `count` columns."""
        return None

    def rows(self, count: int) -> Iterable[Sequence[Any]]:
        """The cells of the `count` columns that `choose` gives, without rows that are wholly empty."""
        raise NotImplementedError

    def first_record(self) -> dict[str, Any]:
        """For a format whose cells may be lists of ids."""
        return {}

    def objects(self) -> Iterator[tuple[int, Any]] | None:
        """Each record with its line or row, as JSON would hold it. None for a format whose cells are only text."""
        return None

    def lists(self, names: list[str]) -> Iterator[tuple[int, list[Any]]]:
        """Blocks of such columns, as Arrow arrays, each with the number of its first row."""
        raise NotImplementedError

    def records(self, *, aligned: bool = False) -> Iterator[list[str]]:
        return (block.texts() for block in self.blocks())

    def blocks(self, *, aligned: bool = False) -> Iterator[TextBlock]:
        return (column for (column,) in self.columns(1))

    def pairs(self) -> Iterator[Columns]:
        return self.columns(2)

    def columns(self, count: int) -> Iterator[Columns]:
        """A format that can read whole columns at once does so here, and needs no `rows`."""
        return self.columns_of(self.rows(count), count)

    def columns_of(self, rows: Iterable[Sequence[Any]], count: int, first: int = 1) -> Iterator[Columns]:
        for block in _blocks(self, rows, count, first):
            yield [TextBlock.of(with_plain_line_ends(self, column)) for column in block]

    def choose(self, count: int, names: Sequence[str] | None, width: int) -> list[int]:
        """The numbers of the columns that the options ask for, among `width` columns that may have `names`."""
        option = "column" if count == 1 else "columns"
        has = f"the columns {preview(names)}" if names else f"{width} columns, numbered from 0"
        if not self.reading.columns:
            if width != count:
                hint = self.other_remedies if width < count else ""
                raise DataError(f"{self.name} has {has}. Choose {count} with `{option}`{hint}.")
            return list(range(count))
        chosen = []
        for column in self.reading.columns[:count]:
            places = [n for n in range(width) if column == n] if isinstance(column, int) else places_of(column, names)
            if len(places) != 1:
                raise DataError(
                    f"{self.name} has {'more than one' if places else 'no'} column {column!r}: it has {has}. Change "
                    f"`{option}`{self.other_remedies}."
                )
            chosen += places
        return chosen


def places_of(column: str, names: Sequence[str] | None) -> list[int]:
    """The columns with that name; or if there are none, with it in another case or form."""
    exact = [place for place, name in enumerate(names or ()) if name == column]
    return exact or [place for place, name in enumerate(names or ()) if _plain(name) == _plain(column)]


def _plain(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def is_empty(cells: Iterable[object]) -> bool:
    return all(cell is None or cell != cell or (isinstance(cell, str) and not cell.strip()) for cell in cells)


def preview(cells: Iterable[object]) -> str:
    return repr([str(cell)[:40] for cell in islice(cells, 30)])


def _blocks(source: Source, rows: Iterable[Sequence[Any]], count: int, first: int) -> Iterator[list[list[str]]]:
    cells: list[str] = []  # flat, because the garbage collector would keep looking through a list for each row
    size = 0
    for number, row in enumerate(rows, first):
        for cell in row:
            text = cell if type(cell) is str else _as_text(source, cell, number)
            cells.append(text)
            size += len(text) + 8
        if size > BLOCK_BYTES:
            if max(map(len, cells[-count:])) > MAX_RECORD_CHARS:
                raise too_long(source.name, f"row {source.line(number):,}", "Break it into several rows.")
            yield [cells[column::count] for column in range(count)]
            cells, size = [], 0
    if cells:
        yield [cells[column::count] for column in range(count)]


def _as_text(source: Source, cell: object, number: int) -> str:
    if cell is None or isinstance(cell, str | int | float):
        return "" if cell is None or cell != cell else str(cell)  # pandas writes a missing text as NaN
    raise DataError(
        f"{source.name}, row {source.line(number):,}, holds a {type(cell).__name__}, not text. Choose another column."
    )
