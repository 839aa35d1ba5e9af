"""JSON Lines and JSON. Arrow parses each block of lines, unless something in it needs a look at each line."""

import json
from collections.abc import Iterable, Iterator
from functools import partial
from io import BytesIO
from itertools import chain
from typing import Any, ClassVar

from ..basics.errors import DataError
from ..basics.threads import grouped, map_ahead
from .arrow import plain_columns
from .cutting import spans_of
from .files import File, Span
from .json_values import JsonValues
from .source import BLOCK_IDS, Cutter
from .tables import Columns, Table, is_empty, preview
from .text import line_count, utf8_blocks, whole_lines

Lines = tuple[int, bytes]
"""The number of the first line, and the lines."""
Records = Iterator[tuple[int, dict[str, Any]]]
"""Each with the number of its line."""


class JsonLinesFile(File, Table):
    lone_array_is_a_record: ClassVar[bool] = True

    def columns(self, count: int) -> Iterator[Columns]:
        if not self._is_lines():
            records = self._records(JsonValues(self))
            if first := next(records, None):
                keys = self._keys(first[1], count)
                yield from self.columns_of(self._rows(chain([first], records), keys), count)
            return
        keys = self._keys(self.first_record(), count)
        for lines, table in map_ahead(partial(_parsed_by_arrow, keys, holds_lists=False), self._lines()):
            plain = table and plain_columns(table)
            yield from [plain] if plain else self.columns_of(self._rows(self._records_in(lines), keys), count, lines[0])

    def lists(self, names: list[str]) -> Iterator[tuple[int, list[Any]]]:
        if not self._is_lines():
            yield from self._lists_in(self._records(JsonValues(self)), names)
            return
        for lines, table in map_ahead(partial(_parsed_by_arrow, names, holds_lists=True), self._lines()):
            if table and not any(column.null_count for column in table):
                yield lines[0], [column.combine_chunks() for column in table]
            else:
                yield from self._lists_in(self._records_in(lines), names)

    def objects(self) -> Iterator[tuple[int, Any]]:
        return chain.from_iterable(map(self._values_in, self._lines())) if self._is_lines() else iter(JsonValues(self))

    def first_record(self) -> dict[str, Any]:
        """The first that isn't empty. It has the columns to choose from."""
        whole = self.whole
        records = chain.from_iterable(map(whole._records_in, whole._lines()))
        return next(records if self._is_lines() else self._records(JsonValues(self)), (0, {}))[1]

    def context(self, count: int) -> object:
        return None if self.starts_file else self._keys(self.first_record(), count)

    def _spans(self, cutter: Cutter | None) -> list[Span]:
        return spans_of(self, None) if self._is_lines() else []

    def _is_lines(self) -> bool:
        """Whether each line is a record, going by how the file begins."""
        if self.span or self.reading.skip_rows:
            return True
        line, end, rest = next(utf8_blocks(self), b"").lstrip().partition(b"\n")
        if line.startswith(b"[") and not rest.strip():
            return self.lone_array_is_a_record and not line[1:].lstrip().startswith(b"{")
        return not end or line.rstrip().endswith((b"}", b"]", b'"')) or not line.startswith((b"[", b"{"))

    def _keys(self, record: dict[str, Any], count: int) -> list[str]:
        names = list(record)
        return [names[column] for column in self.choose(count, names, len(names))] if names else []

    def _lines(self) -> Iterator[Lines]:
        first = self.reading.skip_rows + 1
        for data in whole_lines(self, skipped=self.reading.skip_rows):
            yield first, data
            first += line_count(data)

    def _records_in(self, lines: Lines) -> Records:
        return self._records(self._values_in(lines))

    def _values_in(self, lines: Lines) -> Iterator[tuple[int, Any]]:
        numbered = enumerate(map(bytes.decode, BytesIO(lines[1])), lines[0])
        return ((number, self._parsed(number, line)) for number, line in numbered if line.strip())

    def _parsed(self, number: int, line: str) -> Any:
        try:
            return json.loads(line)
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", error)
            raise DataError(
                f"{self.name}, line {self.line(number):,}, is not JSON Lines ({cause}). Write one object on each line."
            ) from None

    def _records(self, values: Iterable[tuple[int, Any]]) -> Records:
        for number, value in values:
            if not is_empty((fields := _flattened(value)).values()):
                yield number, fields

    def _rows(self, records: Records, keys: list[str]) -> Iterator[list[Any]]:
        for number, fields in records:
            try:
                yield [fields[key] for key in keys]
            except KeyError as missing:
                raise DataError(
                    f"{self.name}, line {self.line(number):,}, has no {missing}, only {preview(fields)}. Mend it."
                ) from None

    def _lists_in(self, records: Records, names: list[str]) -> Iterator[tuple[int, list[Any]]]:
        import pyarrow as pa

        def checked(record: tuple[int, dict[str, Any]]) -> tuple[int, list[Any]]:
            (row,) = self._rows(iter([record]), names)
            if not all(cell is None or (type(cell) is list and set(map(type, cell)) <= {int}) for cell in row):
                raise DataError(f"{self.name}, line {self.line(record[0]):,}, has no list of whole numbers. Mend it.")
            return record[0], row

        for group in grouped(map(checked, records), lambda each: len(each[1][0] or ()) + 1, BLOCK_IDS):
            columns = zip(*(row for _, row in group), strict=True)
            yield group[0][0], [pa.array(column, pa.list_(pa.int64())) for column in columns]


class JsonFile(JsonLinesFile):
    """One array of records; or JSON Lines, which often go by this extension."""

    lone_array_is_a_record = False
    other_remedies = "; or if the file wraps a list of records, save that list alone"


def _parsed_by_arrow(keys: list[str], lines: Lines, *, holds_lists: bool) -> tuple[Lines, list[Any] | None]:
    import pyarrow as pa
    import pyarrow.json

    data, kind = lines[1], pa.list_(pa.int64()) if holds_lists else pa.string()
    if not (keys and data.startswith(b"{")):
        return lines, None
    fields: dict[str, Any] = {}
    for outer, _, inner in (key.partition(".") for key in keys):
        fields[outer] = {**(fields.get(outer) or {}), inner: kind} if inner else None
    schema = pa.schema({name: pa.struct(inner) if inner else kind for name, inner in fields.items()})
    parsing = pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="ignore")
    try:
        table = pyarrow.json.read_json(pa.BufferReader(data), pyarrow.json.ReadOptions(False, len(data) + 1), parsing)
    except pa.ArrowException:
        return lines, None
    table = table.flatten()
    is_whole = len(table) == line_count(data) and set(keys) <= set(table.column_names)
    return lines, [table.column(key) for key in keys] if is_whole else None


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
