"""What the three DataModules for pairs share."""

from typing import Any

import numpy as np

from .base import TextDataModule
from .basics.arrays import Array
from .basics.errors import check_count
from .basics.options import with_flat_options
from .corpus import layouts
from .corpus.part import Part
from .formats.registry import Data
from .plans.pairs import Budget, Lengths, PairPlan, SortedPlan, Sorting, by_length, in_file_order
from .serving.base import Request, Server
from .serving.pairs import Framing, Pairs, PairServer
from .tokenizing.base import Tokenizer


@with_flat_options
class PairDataModule(TextDataModule):
    """Yields `PairBatch`es."""

    layout = layouts.Pairs()
    batch_size: int | None = None
    max_tokens: int | None = None
    framing = Framing()

    def __init__(self, train: Data | None = None, *, max_len: int | None = None, **options: Any) -> None:
        """Options for pairs.

        Args:
            max_len: Leave pairs with more tokens than this on either side, BOS and EOS aside, out of training.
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

    def plan_options(self) -> dict[str, Any]:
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
            source_words, target_words = part.text_lengths()
            for reason, applies in self._unwanted(part, source_words, target_words).items():
                skipped[reason] = int((applies & kept).sum())
                kept &= ~applies
        return Pairs(part, kept, self.framing, self.tokenizers), skipped

    def _sorting(self, lengths: Lengths, request: Request) -> Sorting:
        return in_file_order(lengths) if request.predicting else by_length(lengths)

    def _plan(self, part: Part, pairs: Pairs, request: Request) -> PairPlan:
        budget = Budget(self.max_tokens, request.devices) if self.max_tokens and request.training else None
        return SortedPlan(pairs.lengths, self._sorting(pairs.lengths, request), budget, request.batching)

    def make_server(self, part: Part, request: Request) -> Server:
        pairs, skipped = self._pairs(part, training=request.training)
        scoring = not (request.training or request.predicting)
        return PairServer(self._plan(part, pairs, request), pairs, skipped, with_references=scoring)
