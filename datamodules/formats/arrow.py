"""Tables that come as Arrow data."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

from ..basics.errors import MAX_RECORD_CHARS
from .blocks import TextBlock
from .tables import Columns, Table, is_empty


class ArrowTable(Table):
    @abstractmethod
    def arrow_tables(self) -> Iterator[Any]: ...

    def columns(self, count: int) -> Iterator[Columns]:
        first = 1
        for table, chosen in self._tables(count):
            plain = plain_columns([table.column(column) for column in chosen])
            yield from [plain] if plain else self.columns_of(_rows(table, chosen), count, first)
            first += len(table)

    def _tables(self, count: int) -> Iterator[tuple[Any, list[int]]]:
        for nested in self.arrow_tables():
            table = nested.flatten()
            yield table, self.choose(count, table.column_names, table.num_columns)


def plain_columns(columns: list[Any]) -> Columns | None:
    """Arrow's columns as they are, or None if a cell needs a closer look: one that is blank, too long or no text."""
    import pyarrow as pa

    blocks = []
    for chunks in columns:
        is_text = chunks.type in (pa.string(), pa.large_string(), pa.string_view())
        if not is_text or chunks.null_count or not len(chunks):
            return None
        column = chunks.chunk(0) if chunks.num_chunks == 1 else chunks.combine_chunks()
        try:
            column.validate(full=True)
        except pa.ArrowInvalid:
            return None
        block = TextBlock.of_arrow(column)
        if block.blank().any() or block.sizes.max() > MAX_RECORD_CHARS or (block.data == ord("\r")).any():
            return None
        blocks.append(block)
    return blocks


def _rows(table: Any, chosen: list[int]) -> Iterator[Sequence[Any]]:
    for number, row in enumerate(zip(*(table.column(column).to_pylist() for column in chosen), strict=True)):
        if not is_empty(row) or not is_empty(column[number].as_py() for column in table.columns):
            yield row
