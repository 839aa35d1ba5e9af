"""Several flat arrays as one, whatever their types."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from .arrays import Array, every_place, offsets_of
from .errors import DataError
from .spread import Spread


def joined(members: Sequence[Spread | int]) -> Any:
    """Something to gather from as from a `Spread`. A number stands for that many ones."""
    spreads = [each for each in members if isinstance(each, Spread)]
    if len({(each.dtype.kind == "f", each.item_shape) for each in spreads}) > 1:
        raise DataError("The corpora hold arrays of more than one kind or width. Give them all the same.")
    is_alike = len(spreads) == len(members) and len({each.dtype for each in spreads}) == 1
    return Spread.joined(spreads) if is_alike else _Converting(members, spreads)


class _Converting:
    """Gathers from each member apart, and converts that to a type which holds them all."""

    def __init__(self, members: Sequence[Spread | int], spreads: list[Spread]) -> None:
        self._members, self.item_shape = members, spreads[0].item_shape
        self._firsts = offsets_of([each if isinstance(each, int) else len(each) for each in members])
        types = {each.dtype for each in spreads}
        self.dtype = np.result_type(*types) if len(types) == 1 or spreads[0].dtype.kind == "f" else np.dtype(np.int64)

    def rows(self, starts: Array, width: int) -> Array:
        rows = np.ones((*starts.shape, width, *self.item_shape), self.dtype)
        for spread, chosen, own_starts in self._parted(starts):
            rows[chosen] = spread.rows(own_starts, width)
        return rows

    def reader(self, starts: Array, most: int) -> Callable[[slice, int], Array]:
        return lambda chosen, width: self.rows(starts[chosen], width)

    def copy_runs(self, output: Array, at: Array, starts: Array, lengths: Array) -> None:
        output[every_place(at, lengths)] = 1
        for spread, chosen, own_starts in self._parted(starts):
            offsets = offsets_of(lengths[chosen])
            values = np.empty((offsets[-1], *self.item_shape), spread.dtype)
            spread.copy_runs(values, offsets[:-1], own_starts, lengths[chosen])
            output[every_place(at[chosen], lengths[chosen])] = values

    def _parted(self, starts: Array) -> Iterator[tuple[Spread, Array, Array]]:
        numbers = self._firsts[1:-1].searchsorted(starts, "right")
        for number in np.unique(numbers).tolist():
            if isinstance(spread := self._members[number], Spread):
                yield spread, numbers == number, starts[numbers == number] - self._firsts[number]
