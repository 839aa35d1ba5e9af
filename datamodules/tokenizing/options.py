"""From the options about tokenizers to a way of fitting them, or to the tokenizers themselves."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from ..basics.cache import Cache
from ..basics.errors import DataError, check_choice, check_count
from ..formats import named
from ..formats.aligned import SIDES, by_side
from ..formats.reading import Reading
from ..formats.registry import Location
from .base import Tokenizer
from .fitting import FITTINGS, Fitting
from .stored import stored_tokenizers
from .subwords import SubwordTokenizer

TokenizerObject = Any  # given a class here, LightningCLI would read a named file as its config
Vocabulary = Mapping[str, Any] | Location | TokenizerObject


@dataclass(frozen=True)
class Tokenizing:
    tokenizer: str
    vocab: Any
    min_count: int
    max_vocab: int | None
    lowercase: bool
    normalize: bool | str | None
    shared: bool

    def __post_init__(self) -> None:
        check_count(min_count=self.min_count, max_vocab=self.max_vocab)
        check_choice("normalize", self.normalize, (True, False, None, "NFC", "NFD", "NFKC", "NFKD"))
        name = self.tokenizer
        if not (name in FITTINGS or name.startswith("hf:") or ".json" in name.lower() or os.path.isfile(name)):
            raise DataError(f"`tokenizer` must be char, byte, word, bpe, a tokenizer.json or hf:NAME, not {name!r}.")

    @property
    def is_fitted(self) -> bool:
        return self.vocab is None and self.tokenizer in FITTINGS

    def fitting(self, *, for_records: bool) -> Fitting:
        cls = FITTINGS[self.tokenizer]
        normalize = cls.usual_normalize if self.normalize is True else self.normalize or None
        return cls(self.min_count, self.max_vocab, self.lowercase, normalize, for_records)

    def given(self, sides: int, reading: Reading, cache: Cache) -> list[Tokenizer]:
        """A tokenizer for each side, when none is fitted."""

        def opened(vocab: Any) -> list[Tokenizer]:
            if isinstance(vocab, Tokenizer):
                return [vocab]
            if not isinstance(vocab, str | os.PathLike):
                raise DataError(f"`vocab` must be a path or a tokenizer, not {type(vocab).__name__}.")
            return stored_tokenizers(vocab, reading, cache)

        vocab = named.fetch(self.vocab, "vocab", cache) if named.is_named(self.vocab) else self.vocab
        if vocab is None:
            normalize = self.normalize if isinstance(self.normalize, str) else None
            options: dict[str, Any] = {"normalize": normalize, "lowercase": self.lowercase}
            if self.tokenizer.startswith("hf:"):
                return [SubwordTokenizer.from_hub(self.tokenizer.removeprefix("hf:"), **options)] * sides
            tokenizer = opened(self.tokenizer)[-1]
            return [replace(tokenizer, **options) if any(options.values()) else tokenizer] * sides
        if isinstance(vocab, Mapping) and sides == 2:
            source, target = map(opened, by_side("vocab", vocab, SIDES))
            return [source[0], target[-1]]
        return (opened(vocab) * 2)[-sides:]
