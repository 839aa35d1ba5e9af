"""Pairs in batches of like length."""

from typing import Any

import numpy as np

from .basics.arrays import Array
from .basics.errors import check_count
from .basics.options import with_flat_options
from .corpus.part import Part
from .formats.registry import Data
from .paired import PairDataModule

DEFAULT_BATCH_SIZE = 64


@with_flat_options
class ParallelDataModule(PairDataModule):
    """Pairs from two aligned files or one table, in batches of like length that change every epoch."""

    plan_name = "pairs"

    def __init__(
        self, train: Data | None = None, *, batch_size: int | None = None, max_tokens: int | None = None, **options: Any
    ) -> None:
        """Batch pairs by count, by token budget, or by both.

        Args:
            batch_size: The most rows on each device, in training. Without `max_tokens` the default is 64.
            max_tokens: The most that rows x longest side may be on each device, in training.
        """
        check_count(batch_size=batch_size, max_tokens=max_tokens)
        self.batch_size = batch_size or (None if max_tokens else DEFAULT_BATCH_SIZE)
        self.max_tokens = max_tokens
        super().__init__(train, **options)

    def plan_options(self) -> dict[str, Any]:
        budget = {"max_tokens": self.max_tokens, "devices": self.feed.placement.devices}
        return {**super().plan_options(), **(budget if self.max_tokens else {})}

    def _unwanted(self, part: Part, source_words: Array, target_words: Array) -> dict[str, Array]:
        source, target = (corpus.frame_size - 1 for corpus in part.corpora)
        longest = np.maximum(source_words + source, target_words + target)
        over_budget = longest > (self.max_tokens or longest)
        return {**super()._unwanted(part, source_words, target_words), "pairs longer than max_tokens": over_budget}
