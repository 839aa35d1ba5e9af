"""Pairs in batches of exactly one source length."""

from typing import Any

import numpy as np

from .arrays import Array
from .corpus.part import Part
from .errors import check_count
from .parallel import ParallelDataModule
from .plans.base import Dealing
from .plans.pairs import Pairs


class BinnedDataModule(ParallelDataModule):
    """Pairs in batches of exactly one source length, so sources are never padded."""

    def __init__(self, train: Any = None, *, min_bin_tokens: int = 0, **options: Any) -> None:
        """Batch pairs by source length.

        Args:
            min_bin_tokens: Leave source lengths with fewer target tokens than this out of training.
        """
        check_count(0, min_bin_tokens=min_bin_tokens)
        self.min_bin_tokens = min_bin_tokens
        super().__init__(train, **options)

    def _plan_options(self) -> dict[str, Any]:
        return {**super()._plan_options(), "layout": "bins", "min_bin_tokens": self.min_bin_tokens}

    def _unwanted(self, part: Part, source_words: Array, target_words: Array) -> dict[str, Array]:
        unwanted = super()._unwanted(part, source_words, target_words)
        wanted = ~np.logical_or.reduce(list(unwanted.values()))
        bin_tokens = np.bincount(source_words, (target_words + 1) * wanted)
        return {**unwanted, "pairs in bins below min_bin_tokens": bin_tokens[source_words] < self.min_bin_tokens}

    def _sorting(self, pairs: Pairs, dealing: Dealing) -> tuple[Array, Array]:
        bins = pairs.source_lengths
        if dealing.seed is None and self.max_tokens is None:
            return bins, bins  # file order within each bin, as in MIXER
        return bins, bins * (pairs.target_lengths.max(initial=0) + 1) + pairs.target_lengths
