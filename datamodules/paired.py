"""What the three DataModules for pairs share."""

from typing import Any

import numpy as np

from .base import TextDataModule
from .basics.arrays import Array
from .basics.errors import DataError, check_count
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

    def __init__(
        self, train: Data | None = None, *, max_len: int | None = None, max_ratio: float | None = None, **options: Any
    ) -> None:
        """Options for pairs.

        Args:
            max_len: Leave pairs with more tokens than this on either side, BOS and EOS aside, out of training.
            max_ratio: Leave pairs with over this many times as many tokens on one side as on the other out of training.
        """
        check_count(max_len=max_len)
        if max_ratio is not None and not (isinstance(max_ratio, int | float) and max_ratio >= 1):
            raise DataError(f"`max_ratio` must be a number of at least 1, but is {max_ratio!r}.")
        self.max_len, self.max_ratio = max_len, max_ratio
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

    @property
    def tags(self) -> list[str | None]:
        """Those of the training corpora, with None for any that has no tag."""
        return sorted({member.tag for member in self._splits.sets["train"].values()}, key=str)

    def plan_options(self) -> dict[str, Any]:
        return {"max_len": self.max_len, "max_ratio": self.max_ratio}

    def _unwanted(self, part: Part, source_words: Array, target_words: Array) -> dict[str, Array]:
        """For each reason to leave pairs out of training, which ones it applies to."""
        shortest, longest = np.minimum(source_words, target_words), np.maximum(source_words, target_words)
        return {
            "pairs with an empty side": shortest == 0,
            "pairs longer than max_len": longest > (self.max_len or longest),
            "pairs beyond max_ratio": longest > (shortest * self.max_ratio if self.max_ratio else longest),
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
