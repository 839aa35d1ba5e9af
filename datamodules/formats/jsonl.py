"""JSON Lines. Arrow parses each block of lines, unless something in it needs a look at each line."""

import json
from collections.abc import Iterator
from functools import partial
from io import BytesIO
from typing import Any

from ..basics.errors import DataError
from ..basics.threads import map_ahead
from .arrow import plain_columns
from .cutting import spans_of
from .files import File, Span
from .source import Cutter
from .tables import Columns, Table, is_empty, preview
from .text import line_count, whole_lines

Lines = tuple[int, bytes]
"""The number of the first line, and the lines."""


class JsonLinesFile(File, Table):
    def columns(self, count: int) -> Iterator[Columns]:
        keys = self._keys(count)
        for lines, plain in map_ahead(partial(_parsed_by_arrow, keys), self._lines()):
            yield from [plain] if plain else self.columns_of(self._rows_in(lines, keys), count, lines[0])

    def context(self, count: int) -> object:
        return None if self.starts_file else self._keys(count)

    def _spans(self, cutter: Cutter | None) -> list[Span]:
        return spans_of(self, None)

    def _keys(self, count: int) -> list[str]:
        """The first record that isn't empty has the columns to choose from."""
        whole = self.whole
        names = list(next((fields for lines in whole._lines() for _, fields in whole._records_in(lines)), ()))
        return [names[column] for column in self.choose(count, names, len(names))] if names else []

    def _lines(self) -> Iterator[Lines]:
        first = 1
        for data in whole_lines(self):
            skipped = max(self.reading.skip_rows + 1 - first, 0)
            yield first + skipped, data.split(b"\n", skipped)[-1] if skipped else data
            first += line_count(data)

    def _records_in(self, lines: Lines) -> Iterator[tuple[int, dict[str, Any]]]:
        for number, line in enumerate(map(bytes.decode, BytesIO(lines[1])), lines[0]):
            if not line.strip():
                continue
            try:
                fields = _flattened(json.loads(line))
            except (ValueError, RecursionError) as error:
                raise DataError(
                    f"{self.name}, line {self.line(number):,}, is not JSON Lines ({error}). "
                    "Write one object on each line."
                ) from None
            if not is_empty(fields.values()):
                yield number, fields

    def _rows_in(self, lines: Lines, keys: list[str]) -> Iterator[list[Any]]:
        for number, fields in self._records_in(lines):
            if missing := [key for key in keys if key not in fields]:
                raise DataError(
                    f"{self.name}, line {self.line(number):,}, has no {missing[0]!r}, only {preview(fields)}. "
                    "Mend that line."
                )
            yield [fields[key] for key in keys]


def _parsed_by_arrow(keys: list[str], lines: Lines) -> tuple[Lines, Columns | None]:
    import pyarrow as pa
    import pyarrow.json

    data = lines[1]
    if not (keys and data.startswith(b"{")):
        return lines, None
    fields: dict[str, Any] = {}
    for outer, _, inner in (key.partition(".") for key in keys):
        fields[outer] = {**(fields.get(outer) or {}), inner: pa.string()} if inner else None
    schema = pa.schema({name: pa.struct(inner) if inner else pa.string() for name, inner in fields.items()})
    parsing = pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="ignore")
    try:
        table = pyarrow.json.read_json(pa.BufferReader(data), pyarrow.json.ReadOptions(False, len(data) + 1), parsing)
    except pa.ArrowException:
        return lines, None
    table = table.flatten()
    if len(table) != line_count(data) or not set(keys) <= set(table.column_names):
        return lines, None
    return lines, plain_columns([table.column(key) for key in keys])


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
