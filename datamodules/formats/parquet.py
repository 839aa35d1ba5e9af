"""Parquet."""

from collections.abc import Iterator
from typing import Any

from ..basics.errors import DataError
from .arrow import ArrowTable
from .files import File
from .source import BLOCK_BYTES

_MOST_ROWS = 1 << 13  # the stated sizes count a repeated text once


class ParquetFile(File, ArrowTable):
    def arrow_tables(self) -> Iterator[Any]:
        import pyarrow as pa
        import pyarrow.parquet as pq

        try:
            with pq.ParquetFile(self.seekable_path(), buffer_size=BLOCK_BYTES, pre_buffer=False) as table:
                groups = map(table.metadata.row_group, range(table.num_row_groups))
                row_bytes = sum(group.total_byte_size for group in groups) // max(table.metadata.num_rows, 1)
                for batch in table.iter_batches(min(BLOCK_BYTES // (row_bytes + 1) + 1, _MOST_ROWS)):
                    yield pa.Table.from_batches([batch])
        except (pa.ArrowException, OSError) as error:
            raise DataError(f"{self.name} can't be read as Parquet: {error} Get a whole copy.") from error
