"""The chosen columns of any kind of table, as blocks of strings."""

import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from operator import itemgetter
from typing import Any

from ..cache import Cache
from ..errors import MAX_RECORD_CHARS, DataError, too_long
from .delimited import preview, read_delimited
from .memory import InMemory, arrow_tables
from .reading import Reading
from .sources import BLOCK_BYTES, File, Source
from .text import line_blocks

Columns = list[list[str]]


def column_blocks(source: Source, reading: Reading, count: int, cache: Cache) -> Iterator[Columns]:
    """`count` columns of a table, without its empty rows."""
    rows: Iterable[Sequence[Any]]
    if isinstance(source, InMemory) and source.kind == "dataset":
        rows = _arrow_rows(source, arrow_tables(source.data), reading, count)
    elif isinstance(source, InMemory):
        rows = _listed_rows(source, reading, count)
    elif source.kind == "parquet":
        rows = _arrow_rows(source, _parquet_tables(source, reading, cache), reading, count)
    elif source.kind == "jsonl":
        rows = _json_rows(source, reading, count)
    else:
        header, width, rows = read_delimited(source, reading)
        if not width:
            return iter(())
        if (chosen := _choose(source, header, width, reading, count)) != list(range(width)):
            rows = map(itemgetter(*chosen) if count > 1 else itemgetter(slice(chosen[0], chosen[0] + 1)), rows)
    return _blocks(source, rows, count)


def _choose(source: Source, names: Sequence[str] | None, width: int, reading: Reading, count: int) -> list[int]:
    option = "column" if count == 1 else "columns"
    has = f"the columns {preview(names)}" if names else f"{width} columns, numbered from 0"
    if not reading.columns:
        if width != count:
            hint = " Check `delimiter`, too." if width < count else ""
            raise DataError(f"{source.name} has {has}. Choose {count} with `{option}`.{hint}")
        return list(range(count))
    chosen = []
    for column in reading.columns[:count]:
        places = [n for n in range(width) if column == n or (names and column == names[n])]
        if len(places) != 1:
            raise DataError(
                f"{source.name} has {'more than one' if places else 'no'} column {column!r}: it has {has}. Change "
                f"`{option}`, or check `delimiter` and `skip_rows`."
            )
        chosen += places
    return chosen


def _blocks(source: Source, rows: Iterable[Sequence[Any]], count: int) -> Iterator[Columns]:
    cells: list[str] = []  # flat, because the garbage collector would keep looking through a list for each row
    size = 0
    for number, row in enumerate(rows, 1):
        for cell in row:
            text = cell if type(cell) is str else _as_text(source, cell, number)
            cells.append(text)
            size += len(text) + 8
        if size > BLOCK_BYTES:
            if max(map(len, cells[-count:])) > MAX_RECORD_CHARS:
                raise too_long(source.name, f"row {number:,}", "Break it into several rows.")
            yield [cells[column::count] for column in range(count)]
            cells, size = [], 0
    if cells:
        yield [cells[column::count] for column in range(count)]


def _as_text(source: Source, cell: object, number: int) -> str:
    if cell is None or isinstance(cell, str | int | float):
        return "" if cell is None else str(cell)
    raise DataError(f"{source.name}, row {number:,}, holds a {type(cell).__name__}, not text. Choose another column.")


def _listed_rows(source: InMemory, reading: Reading, count: int) -> Iterator[list[Any]]:
    width = len(source.data[0])
    chosen = _choose(source, None, width, reading, count)
    for number, row in enumerate(source.data):
        if isinstance(row, str) or len(row) != width:
            raise DataError(f"Item {number:,} of {source.name} isn't a row of {width} strings like the first. Mend it.")
        yield [row[column] for column in chosen]


def _parquet_tables(file: File, reading: Reading, cache: Cache) -> Iterator[Any]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with pq.ParquetFile(file.seekable_path(cache), buffer_size=BLOCK_BYTES, pre_buffer=False) as table:
            for batch in table.iter_batches(1024):
                yield pa.Table.from_batches([batch])
    except (pa.ArrowException, OSError) as error:
        raise DataError(f"{file.name} can't be read as Parquet: {error} Get a whole copy.") from error


def _arrow_rows(source: Source, tables: Iterable[Any], reading: Reading, count: int) -> Iterator[Sequence[Any]]:
    for nested in tables:
        table = nested.flatten()
        chosen = _choose(source, table.column_names, table.num_columns, reading, count)
        for number, row in enumerate(zip(*(table.column(column).to_pylist() for column in chosen), strict=True)):
            if not _is_empty(row) or not _is_empty(column[number].as_py() for column in table.columns):
                yield row


def _is_empty(cells: Iterable[object]) -> bool:
    return all(cell is None or (isinstance(cell, str) and not cell.strip()) for cell in cells)


def _json_rows(file: File, reading: Reading, count: int) -> Iterator[list[Any]]:
    keys: list[str] = []
    for number, line in enumerate(chain.from_iterable(line_blocks(file, reading)), 1):
        if number <= reading.skip_rows or not line.strip():
            continue
        try:
            fields = _flattened(json.loads(line))
        except (ValueError, RecursionError) as error:
            raise DataError(
                f"{file.name}, line {number:,}, is not JSON Lines ({error}). Write one object on each line."
            ) from None
        row = list(map(fields.get, keys))
        if row and all(row) and str(row[0]).strip():  # as nearly all are
            yield row
            continue
        if _is_empty(fields.values()):
            continue
        if not keys:
            names = list(fields)
            keys = [names[column] for column in _choose(file, names, len(names), reading, count)]
        if missing := [key for key in keys if key not in fields]:
            raise DataError(
                f"{file.name}, line {number:,}, has no {missing[0]!r}, only {preview(fields)}. Mend that line."
            )
        yield [fields[key] for key in keys]


def _flattened(record: object) -> dict[str, Any]:
    """The fields of a JSON value, with those of an inner object named `outer.inner`, as in Parquet."""
    if not isinstance(record, dict):
        return {str(place): cell for place, cell in enumerate(record if isinstance(record, list) else [record])}
    if dict not in map(type, record.values()):
        return record
    fields = {}
    for name, value in record.items():
        if isinstance(value, dict):
            fields.update({f"{name}.{inner}": cell for inner, cell in value.items()})
        else:
            fields[name] = value
    return fields
