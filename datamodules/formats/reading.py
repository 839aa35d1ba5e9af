"""The options that say how files are read."""

import io
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Literal, get_args

import numpy as np

from ..basics.errors import DataError, check_choice, check_count

Column = str | int
FormatName = Literal["text", "jsonl", "json", "csv", "tsv", "parquet", "arrow", "ids"]
FORMAT_NAMES = get_args(FormatName)


@dataclass(frozen=True)
class Reading:
    encoding: str = "utf-8"
    newline: str | None = None
    columns: tuple[Column, ...] = ()
    header: bool | None = None
    delimiter: str | None = None
    skip_rows: int = 0
    record: str | None = None
    dtype: str | None = None
    num_ids: int | None = None
    format: str | None = None

    @classmethod
    def from_options(cls, options: Mapping[str, Any], column_count: int) -> "Reading":
        """From the `READING_OPTIONS`, as a user may spell them. `columns` must be that many."""
        given = dict(options)
        column, columns = given.pop("column"), given["columns"]
        given["columns"] = (column,) if column is not None else tuple(columns or ())
        if columns is not None and (column is not None or len(given["columns"]) != column_count):
            raise DataError(
                f"`columns` is {columns!r}. Give two columns for pairs or chats, or one as `column`, but not both."
            )
        given |= {name: unescaped(given[name]) for name in ("newline", "delimiter")}
        given["dtype"] = integer_type(given["dtype"])
        return cls(**given)

    def __post_init__(self) -> None:
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding)
        except LookupError:
            raise DataError(f"`encoding` is {self.encoding!r}, which is no text encoding. Try 'utf-8'.") from None
        check_choice("newline", self.newline, (None, "\n"))
        check_choice("record", self.record, (None, "line", "file"))
        check_choice("format", self.format, (None, *FORMAT_NAMES))
        check_count(num_ids=self.num_ids)
        check_count(0, skip_rows=self.skip_rows)
        if self.delimiter is not None and (len(self.delimiter) != 1 or self.delimiter in '"\r\n'):
            raise DataError(f"`delimiter` must be one character, such as ';' or '\\t', but is {self.delimiter!r}.")
        if self.header is False and any(isinstance(column, str) for column in self.columns):
            raise DataError("Named columns need a header. Drop `header=False`, or give the columns by number.")
        for column in self.columns:
            if not isinstance(column, str):
                check_count(0, column=column)


READING_OPTIONS = ("column", *(each.name for each in fields(Reading)))


def unescaped(option: str | None) -> str | None:
    """A tab or a line end, also when a shell hands it over spelled with a backslash."""
    return {"\\t": "\t", "\\n": "\n"}.get(option or "", option)


def integer_type(dtype: object) -> str | None:
    """The cache's spelling of the `dtype` option."""
    if dtype is None:
        return None
    try:
        parsed = np.dtype(dtype)  # type: ignore[call-overload]
    except TypeError:
        parsed = None
    if parsed is None or parsed.kind not in "iu":
        raise DataError(f"`dtype` must name an integer type, such as 'uint16', but is {dtype!r}.")
    return str(parsed.str)
