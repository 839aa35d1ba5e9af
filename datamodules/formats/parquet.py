"""Parquet."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

from ..basics.errors import DataError
from .arrow import ArrowTable
from .cutting import SMALLEST_PART, part_size
from .files import File
from .source import BLOCK_BYTES, Cutter

_MOST_ROWS = 1 << 13  # the stated sizes count a repeated text once


@dataclass(frozen=True)
class ParquetFile(File, ArrowTable):
    row_groups: range | None = None
    """For a part of the file."""

    @property
    def key(self) -> list[object]:
        return [*super().key, repr(self.row_groups)]

    def parts(self, cutter: Cutter | None) -> list[Self]:
        return self._by_row_groups(*super().parts(cutter))

    def known_parts(self, cutter: Cutter | None) -> list[Self] | None:
        known = super().known_parts(cutter)
        return known and (self._by_row_groups(*known) if self.size > SMALLEST_PART // 4 else known)

    def line(self, number: int) -> int:
        with self._opened() as table:
            before = range(self.row_groups.start if self.row_groups else 0)
            return number + sum(int(table.metadata.row_group(group).num_rows) for group in before)

    def arrow_tables(self) -> Iterator[Any]:
        import pyarrow as pa

        with self._opened() as table:
            groups = list(self.row_groups or range(table.num_row_groups))
            described = list(map(table.metadata.row_group, groups))
            size, rows = sum(each.total_byte_size for each in described), sum(each.num_rows for each in described)
            at_once = min(BLOCK_BYTES // (size // max(rows, 1) + 1) + 1, _MOST_ROWS)
            for batch in table.iter_batches(at_once, groups, use_threads=False) if groups else ():
                yield pa.Table.from_batches([batch])

    def _by_row_groups(self, whole: Self) -> list[Self]:
        if self.size <= SMALLEST_PART // 4 or not self.is_plain:
            return [whole]
        with self._opened() as table:
            sizes = [table.metadata.row_group(group).total_byte_size for group in range(table.num_row_groups)]
        parts, first, done, size = [], 0, 0, 0
        for stop, group_size in enumerate(sizes, 1):
            if (size := size + group_size) >= part_size(done) or stop == len(sizes):
                parts.append(whole.read_as(type(self), row_groups=range(first, stop), size=size))
                first, done, size = stop, done + size, 0
        return parts or [whole]

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        import pyarrow as pa
        import pyarrow.parquet as pq

        try:
            with self.seekable() as file, pq.ParquetFile(file, buffer_size=BLOCK_BYTES, pre_buffer=False) as table:
                yield table
        except (pa.ArrowException, OSError) as error:
            raise DataError(f"{self.name} can't be read as Parquet: {error} Get a whole copy.") from error
