"""Parquet."""

from collections.abc import Iterator
from typing import Any

from ..basics.errors import DataError
from .arrow import ArrowTable
from .files import File
from .source import BLOCK_BYTES


class ParquetFile(File, ArrowTable):
    def arrow_tables(self) -> Iterator[Any]:
        import pyarrow as pa
        import pyarrow.parquet as pq

        try:
            with pq.ParquetFile(self.seekable_path(), buffer_size=BLOCK_BYTES, pre_buffer=False) as table:
                for batch in table.iter_batches(1024):
                    yield pa.Table.from_batches([batch])
        except (pa.ArrowException, OSError) as error:
            raise DataError(f"{self.name} can't be read as Parquet: {error} Get a whole copy.") from error
