"""Tables that come as Arrow data."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

from .tables import Table, is_empty


class ArrowTable(Table):
    @abstractmethod
    def arrow_tables(self) -> Iterator[Any]: ...

    def rows(self, count: int) -> Iterator[Sequence[Any]]:
        for nested in self.arrow_tables():
            table = nested.flatten()
            chosen = self.choose(count, table.column_names, table.num_columns)
            for number, row in enumerate(zip(*(table.column(column).to_pylist() for column in chosen), strict=True)):
                if not is_empty(row) or not is_empty(column[number].as_py() for column in table.columns):
                    yield row
