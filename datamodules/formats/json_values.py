"""Reads the items of one large JSON array, or objects that each take several lines, without holding the whole file."""

import json
import re
from collections.abc import Iterator
from typing import Any

from ..basics.errors import MAX_RECORD_CHARS, DataError, too_long
from .files import File
from .text import text_blocks

_SPACE = re.compile(r"\s*")
_decoded = json.JSONDecoder().raw_decode


class JsonValues:
    def __init__(self, file: File) -> None:
        self._file, self._blocks = file, text_blocks(file)
        self._text, self._place, self._line = "", 0, 1

    def __iter__(self) -> Iterator[tuple[int, Any]]:
        """Each value, with the line that it begins on."""
        while sign := self._next_sign():
            if sign != "[":
                yield self._line, self._value()
                continue
            self._place += 1
            while (sign := self._next_sign()) != "]":
                yield self._line, self._value()
                if (sign := self._next_sign()) not in (",", "]"):
                    raise self._error("a comma or a closing bracket is missing", self._place)
                self._place += sign == ","
            self._place += 1

    def _next_sign(self) -> str:
        """What follows any white space, or nothing at the file's end."""
        while True:
            self._move_to(_SPACE.match(self._text, self._place).end())  # type: ignore[union-attr]
            if self._place < len(self._text) or not self._read_more():
                return self._text[self._place : self._place + 1]

    def _value(self) -> Any:
        while True:
            try:
                value, end = _decoded(self._text, self._place)
            except json.JSONDecodeError as error:
                may_go_on = error.msg.startswith("Unterminated") or error.pos > len(self._text) - 20
                if not (may_go_on and self._read_more()):
                    raise self._error(error.msg, error.pos) from None
            except RecursionError:
                raise self._error("it is nested too deeply", self._place) from None
            else:
                if end < len(self._text) - 20 or not self._read_more():  # else a number may go on
                    self._move_to(end)
                    return value

    def _move_to(self, place: int) -> None:
        self._line += self._text.count("\n", self._place, place)
        self._place = place

    def _read_more(self) -> bool:
        """At least as much again, so that a long value isn't parsed over and over."""
        held = [self._text[self._place :]]
        if len(held[0]) > MAX_RECORD_CHARS:
            remedy = "If it wraps a list of records, save that list alone."
            raise too_long(self._file.name, f"the JSON value at line {self._line:,}", remedy)
        for block in self._blocks:
            held.append(block)
            if sum(map(len, held)) >= 2 * len(held[0]):
                break
        if len(held) > 1:
            self._text, self._place = "".join(held), 0
        return len(held) > 1

    def _error(self, cause: str, place: int) -> DataError:
        line = self._line + self._text.count("\n", self._place, place)
        return DataError(f"{self._file.name}, line {line:,}, is not JSON ({cause}). Mend it, or get a whole copy.")
