"""What the three DataModules for pairs share."""

from typing import Any

import numpy as np

from .arrays import Array
from .base import TextDataModule
from .corpus.part import Part
from .errors import check_count
from .plans.base import Dealing, Plan
from .plans.pairs import Framing, Pairs, SortedPlan
from .tokenizing.base import Tokenizer


class PairDataModule(TextDataModule):
    """Yields `PairBatch`es."""

    layout = "pairs"
    batch_size: int | None = None
    max_tokens: int | None = None
    framing = Framing()

    def __init__(self, train: Any = None, *, max_len: int | None = None, **options: Any) -> None:
        """Options for pairs.

        Args:
            max_len: Leave pairs with more tokens than this on either side, marks aside, out of training.
        """
        check_count(max_len=max_len)
        self.max_len = max_len
        super().__init__(train, **options)

    @property
    def source_tokenizer(self) -> Tokenizer:
        return self.tokenizers[0]

    @property
    def target_tokenizer(self) -> Tokenizer:
        return self.tokenizers[1]

    @property
    def source_vocab_size(self) -> int:
        return self.source_tokenizer.vocab_size

    @property
    def target_vocab_size(self) -> int:
        return self.target_tokenizer.vocab_size

    def _plan_options(self) -> dict[str, Any]:
        return {"max_len": self.max_len}

    def _unwanted(self, part: Part, source_words: Array, target_words: Array) -> dict[str, Array]:
        """For each reason to leave pairs out of training, which ones it applies to."""
        longest = np.maximum(source_words, target_words)
        return {
            "pairs with an empty side": np.minimum(source_words, target_words) == 0,
            "pairs longer than max_len": longest > (self.max_len or longest),
        }

    def _pairs(self, part: Part, *, training: bool) -> tuple[Pairs, dict[str, int]]:
        kept, skipped = np.ones(len(part.records), bool), {}
        if training:
            source_words, target_words = (corpus.lengths(part.records) - 2 for corpus in part.corpora)
            for reason, applies in self._unwanted(part, source_words, target_words).items():
                skipped[reason] = int((applies & kept).sum())
                kept &= ~applies
        return Pairs(part, part.records[kept], self.framing, self.tokenizers), skipped

    def _sorting(self, pairs: Pairs, dealing: Dealing) -> tuple[Array, Array]:
        """Each pair's bin, which no batch reaches across, and its place in the order of lengths."""
        bins = np.zeros(len(pairs), np.int64)
        if dealing.indexed:
            return bins, bins
        longest = np.maximum(pairs.source_lengths, pairs.target_lengths)
        # Rising and falling in turn, so that a batch which spans two lengths still holds like pairs.
        difference = (pairs.source_lengths - pairs.target_lengths) * (1 - 2 * (longest % 2))
        return bins, longest * (2 * longest.max(initial=0) + 1) + difference

    def _make_plan(self, part: Part, dealing: Dealing, *, training: bool) -> Plan:
        pairs, skipped = self._pairs(part, training=training)
        budget = self.max_tokens if training else None
        evaluating = not (training or dealing.indexed)
        return SortedPlan(pairs, *self._sorting(pairs, dealing), budget, dealing, skipped, with_references=evaluating)
