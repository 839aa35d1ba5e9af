"""A table's column of ready-made ids, with the `labels` and the `attention_mask` that may stand beside it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ..basics.arrays import Array, offsets_of
from ..basics.errors import DataError
from .source import Cutter, IdBlock, IdSource, IdSpace, Source, not_pairs
from .tables import Table

_UNSCORED = -100
_USUAL, _LABELS, _MASK = "input_ids", "labels", "attention_mask"
_BESIDE_THE_USUAL = {_USUAL, _LABELS, _MASK, "token_type_ids", "special_tokens_mask"}


@dataclass(frozen=True)
class IdTable(IdSource):
    is_taken_as_given = True

    table: Table
    columns: tuple[str, ...]
    beside: tuple[str, ...]

    @property
    def key(self) -> list[object]:
        return [*self.table.key, self.columns, self.beside]

    @property
    def origin(self) -> str:
        return self.table.origin

    @property
    def has_changed(self) -> bool:
        return self.table.has_changed

    @property
    def is_on_disk(self) -> bool:
        return self.table.is_on_disk

    @property
    def has_labels(self) -> bool:
        return _LABELS in self.beside

    def parts(self, cutter: Cutter | None) -> list[Self]:
        return list(map(self._around, self.table.parts(None)))

    def known_parts(self, cutter: Cutter | None) -> list[Self] | None:
        return list(map(self._around, self.table.known_parts(None) or ())) or None

    def blocks(self, space: IdSpace | None) -> Iterator[IdBlock]:
        for first, columns in self._read():
            ids, lengths = columns[self.columns[0]]
            scored = None
            if self.has_labels:
                labels = self._alongside(_LABELS, columns, first)
                if len(wrong := np.flatnonzero((scored := labels != _UNSCORED) & (labels != ids))):
                    raise DataError(
                        f"{self._row(first, lengths, wrong[0])} has a label that is neither its own token's id nor "
                        f"{_UNSCORED}. Labels aren't shifted here. For a translator, pass both as `columns` of pairs."
                    )
            yield _only(IdBlock(ids, lengths, scored=scored), self._real(columns, first))

    def pair_blocks(self, target: IdSource | None, spaces: Sequence[IdSpace]) -> Iterator[list[IdBlock]]:
        if target is not None:
            raise not_pairs(self)
        for first, columns in self._read():
            source, *targets = (IdBlock(*columns[name]) for name in self.columns)
            source = _only(source, self._real(columns, first))
            blocks = [_opened_by(source, spaces[0].bos, always=True)]
            for each in targets:
                blocks.append(_opened_by(_only(each, each.values != _UNSCORED), spaces[1].decoder_start, always=False))
            yield blocks

    def _around(self, table: Table) -> Self:
        return replace(self, digest=table.digest, size=table.size, table=table)

    def _read(self) -> Iterator[tuple[int, dict[str, tuple[Array, Array]]]]:
        """Each column's values and lengths."""
        import pyarrow as pa
        import pyarrow.compute as pc

        names = list(dict.fromkeys(self.columns + self.beside))
        for first, arrays in self.table.lists(names):
            try:
                values = [each.flatten().cast(pa.int64()).to_numpy() for each in arrays]
                lengths = [pc.list_value_length(each).fill_null(0).to_numpy().astype(np.int64) for each in arrays]
            except (pa.ArrowException, AttributeError):
                raise DataError(
                    f"{self.name}, from row {self.table.line(first):,} on, has something other than lists of whole "
                    f"numbers in {' or '.join(names)}. Mend it."
                ) from None
            yield first, dict(zip(names, zip(values, lengths, strict=True), strict=True))

    def _real(self, columns: dict[str, Any], first: int) -> Array | None:
        """Which ids aren't padding."""
        return self._alongside(_MASK, columns, first) != 0 if _MASK in self.beside else None

    def _alongside(self, name: str, columns: dict[str, tuple[Array, Array]], first: int) -> Array:
        if len(wrong := np.flatnonzero(columns[name][1] != columns[self.columns[0]][1])):
            raise DataError(
                f"{self.name}, row {self.table.line(first + int(wrong[0])):,}, has `{name}` of another length than its "
                "ids. Mend it; or for a translator, pass both as `columns` of pairs."
            )
        return columns[name][0]

    def _row(self, first: int, lengths: Array, place: int) -> str:
        return f"{self.name}, row {self.table.line(first + int(lengths.cumsum().searchsorted(place, 'right'))):,},"


def as_id_tables(sources: list[Source], count: int) -> list[Source]:
    """The same sources as ids, if the `count` columns that are wanted of the first hold lists of whole numbers.

    A `count` of 0 asks for chats, which are ids only under the usual names.
    """
    if not isinstance(first := sources[0], Table) or not (record := first.first_record()):
        return sources
    names = list(record)
    if not first.reading.columns and _USUAL in record and set(names) <= _BESIDE_THE_USUAL:
        columns = tuple(name for name in (_USUAL, _LABELS)[: count or 1] if name in record)
    elif count and any(map(_is_ids, record.values())):
        columns = tuple(names[column] for column in first.choose(count, names, len(names)))
    else:
        return sources
    if not all(_is_ids(record[name]) for name in columns):
        return sources
    beside = tuple(name for name in (_LABELS, _MASK) if isinstance(record.get(name), list) and name not in columns)
    return [IdTable(each.name, "", each.size, each.reading, each, columns, beside) for each in sources]  # type: ignore[arg-type]


def _is_ids(cell: object) -> bool:
    return isinstance(cell, list) and all(type(item) is int for item in cell)


def _only(block: IdBlock, kept: Array | None) -> IdBlock:
    if kept is None or block.lengths is None:
        return block
    lengths = np.diff(offsets_of(kept)[offsets_of(block.lengths)])
    return IdBlock(block.values[kept], lengths, scored=None if block.scored is None else block.scored[kept])


def _opened_by(block: IdBlock, token: Any, *, always: bool) -> IdBlock:
    lengths: Any = block.lengths
    starts = offsets_of(lengths)[:-1]
    lacks = always | (lengths == 0) | (np.append(block.values, -1)[starts] != token)
    return IdBlock(np.insert(block.values, starts[lacks], token), lengths + lacks)
