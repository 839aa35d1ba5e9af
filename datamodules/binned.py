"""Pairs in batches of exactly one source length."""

from functools import reduce
from typing import Any

import numpy as np

from .basics.arrays import Array, added
from .basics.errors import check_count
from .basics.options import with_flat_options
from .corpus.part import Part
from .formats.registry import Data
from .parallel import ParallelDataModule
from .plans.blocks import BLOCK_RECORDS, Blocks
from .plans.pairs import Lengths, Sorting, in_source_bins
from .serving.base import Request


@with_flat_options
class BinnedDataModule(ParallelDataModule):
    """Pairs in batches of exactly one source length, so sources are never padded."""

    plan_name = "bins"

    def __init__(self, train: Data | None = None, *, min_bin_tokens: int = 0, **options: Any) -> None:
        """Batch pairs by source length.

        Args:
            min_bin_tokens: Leave source lengths with fewer target tokens than this out of training.
        """
        check_count(0, min_bin_tokens=min_bin_tokens)
        self.min_bin_tokens = min_bin_tokens
        super().__init__(train, **options)

    def plan_options(self) -> dict[str, Any]:
        return {**super().plan_options(), "min_bin_tokens": self.min_bin_tokens}

    def _unwanted(self, part: Part, source_words: Array, target_words: Array) -> dict[str, Array]:
        unwanted = super()._unwanted(part, source_words, target_words)
        if not self.min_bin_tokens:
            return unwanted
        is_small = self._bin_tokens(part)[source_words] < self.min_bin_tokens
        return {**unwanted, "pairs in bins below min_bin_tokens": is_small}

    def _bin_tokens(self, part: Part) -> Array:
        """The target tokens of each source length, in the whole split rather than in one block."""
        blocks = Blocks(part.places, BLOCK_RECORDS, are_spread=False)

        def in_block(number: int) -> Array:
            source_words, target_words = (block := part.block(*blocks.stretches(number))).text_lengths()
            unwanted = ParallelDataModule._unwanted(self, block, source_words, target_words)
            return np.bincount(source_words, (target_words + 1) * ~np.logical_or.reduce(list(unwanted.values())))

        question = ["bin tokens", self.max_len, self.max_ratio, self.max_tokens]
        return np.array(part.remembered(question, lambda: reduce(added, map(in_block, range(len(blocks)))).tolist()))

    def _sorting(self, lengths: Lengths, request: Request) -> Sorting:
        return in_source_bins(lengths, by_target=request.batching.seed is not None or self.max_tokens is not None)
