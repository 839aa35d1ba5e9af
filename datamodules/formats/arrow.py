"""Tables that come as Arrow data."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from typing import Any

from ..basics.errors import MAX_RECORD_CHARS, DataError
from .blocks import TextBlock
from .files import File
from .source import BLOCK_BYTES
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

    def objects(self) -> Iterator[tuple[int, Any]]:
        return enumerate((_without_nulls(row) for table in self.arrow_tables() for row in table.to_pylist()), 1)

    def first_record(self) -> dict[str, Any]:
        table = next(filter(len, self.arrow_tables()), None)
        return {} if table is None else dict(table.slice(0, 1).flatten().to_pylist()[0])

    def lists(self, names: list[str]) -> Iterator[tuple[int, list[Any]]]:
        first = 1
        for nested in self.arrow_tables():
            table = nested.flatten()
            if missing := set(names) - set(table.column_names):
                raise DataError(f"{self.name} has no column {min(missing)!r}, as the first file has. Leave it out.")
            yield first, [table.column(name).combine_chunks() for name in names]
            first += len(table)

    def _tables(self, count: int) -> Iterator[tuple[Any, list[int]]]:
        for nested in self.arrow_tables():
            table = nested.flatten()
            yield table, self.choose(count, table.column_names, table.num_columns)


class ArrowFile(File, ArrowTable):
    """A stream, as `save_to_disk` writes, or a Feather file."""

    def arrow_tables(self) -> Iterator[Any]:
        import pyarrow as pa

        try:
            with self.seekable() as given, pa.OSFile(given) if isinstance(given, str) else nullcontext(given) as file:
                is_stream = file.read(6) != b"ARROW1"
                file.seek(0)
                reader = (pa.ipc.open_stream if is_stream else pa.ipc.open_file)(file)
                for batch in reader if is_stream else map(reader.get_batch, range(reader.num_record_batches)):
                    batch.validate(full=True)
                    at_once = BLOCK_BYTES // (batch.nbytes // max(len(batch), 1) + 1) + 1
                    yield from (pa.table(batch.slice(first, at_once)) for first in range(0, len(batch), at_once))
        except (pa.ArrowException, OSError) as error:
            raise DataError(f"{self.name} can't be read as Arrow: {error}. Get a whole copy.") from error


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


def _without_nulls(value: Any) -> Any:
    """Arrow gives each object of a column the fields of all the others."""
    if isinstance(value, dict):
        return {name: _without_nulls(each) for name, each in value.items() if each is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value


def _rows(table: Any, chosen: list[int]) -> Iterator[Sequence[Any]]:
    for number, row in enumerate(zip(*(table.column(column).to_pylist() for column in chosen), strict=True)):
        if not is_empty(row) or not is_empty(column[number].as_py() for column in table.columns):
            yield row
