"""JSON Lines."""

import json
from collections.abc import Iterator
from itertools import chain
from typing import Any

from ..basics.errors import DataError
from .files import File
from .tables import Table, is_empty, preview
from .text import line_blocks


class JsonLinesFile(File, Table):
    def rows(self, count: int) -> Iterator[list[Any]]:
        keys: list[str] = []
        for number, line in enumerate(chain.from_iterable(line_blocks(self)), 1):
            if number <= self.reading.skip_rows or not line.strip():
                continue
            try:
                fields = _flattened(json.loads(line))
            except (ValueError, RecursionError) as error:
                raise DataError(
                    f"{self.name}, line {number:,}, is not JSON Lines ({error}). Write one object on each line."
                ) from None
            row = list(map(fields.get, keys))
            if row and all(row) and str(row[0]).strip():  # as nearly all are
                yield row
                continue
            if is_empty(fields.values()):
                continue
            if not keys:
                names = list(fields)
                keys = [names[column] for column in self.choose(count, names, len(names))]
            if missing := [key for key in keys if key not in fields]:
                raise DataError(
                    f"{self.name}, line {number:,}, has no {missing[0]!r}, only {preview(fields)}. Mend that line."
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
