"""The steps of preparation that differ between text and ready-made ids."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import ClassVar

import numpy as np

from ..basics.arrays import Array, offsets_of
from ..basics.errors import DataError
from ..tokenizing.base import Tokenizer
from ..tokenizing.scanning import Frame
from .division import Division, divide_records, divide_running
from .draft import Block, Draft, Side
from .part import SHARES
from .recipe import Recipe


class Encoder(ABC):
    reads: ClassVar[str]
    is_in_place = False
    """Whether the ids are served from the source itself, with no copy."""
    scans_again = False
    """Whether the fitted vocabulary must read the sources itself, so that `ids` can't be asked."""

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe

    @abstractmethod
    def blocks(self) -> Iterator[Block]:
        """The first pass."""

    @abstractmethod
    def fit(self, draft: Draft, divisions: list[Division]) -> list[Tokenizer]:
        """A vocabulary for each side, when the recipe has none."""

    @abstractmethod
    def ids(self, number: int, side: Side, tokenizer: Tokenizer) -> Iterator[Array]:
        """One side's ids, in the narrowest type that the vocabulary allows; or in place, in their file's type."""

    @abstractmethod
    def frame_size(self, number: int, tokenizer: Tokenizer) -> int:
        """How many special tokens one side's records have around them."""

    def added_tokens(self, number: int, division: Division, tokenizer: Tokenizer) -> Array:
        """For each share, how many of a side's `ids_read_as_special` were put there rather than met in the text."""
        frame = self.recipe.layout.frame(number, tokenizer) if tokenizer.ids_read_as_special else Frame()
        each = sum(token in tokenizer.ids_read_as_special for token in frame.before + frame.after)
        return np.bincount(self._shares_of_frames(division), minlength=len(SHARES)) * each

    def _shares_of_frames(self, division: Division) -> Array:
        return division.shares if self.recipe.layout.has_records else division.shares[:0]

    def divide(self, draft: Draft) -> list[Division]:
        first, recipe = draft.sides[0], self.recipe
        if not first.size:
            raise DataError(f"{recipe.name} is empty. Pass a source with {self.reads} in it.")
        if not recipe.layout.has_records:
            return [self._divide_running(first)]
        shares = divide_records(draft.keys, len(first.lengths), recipe.split, recipe.name)
        return [Division(offsets_of(side.lengths), shares) for side in draft.sides]

    def _divide_running(self, side: Side) -> Division:
        return divide_running(side.size, self.recipe.split, self.recipe.name)
