"""The kinds of vocabulary that are fitted to the training text."""

import codecs
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from typing import Any, ClassVar

from ..basics.arrays import Array, added, counts_of
from ..basics.threads import map_ahead
from ..formats.markers import END_BYTE, START_BYTE
from .base import SPELLINGS, Tokenizer
from .cutting import after_white_space, recut
from .subwords import SubwordTokenizer
from .symbols import ByteTokenizer, CharTokenizer, SymbolTokenizer
from .words import WordTokenizer

_BPE_TEXT_CHARS = 1 << 12


@dataclass(frozen=True)
class Fitting(ABC):
    """The text is scanned into codes by the `unfitted` tokenizer. `fit` then gets those of the training split."""

    usual_normalize: ClassVar[str | None] = None
    scans_again: ClassVar[bool] = False
    """Whether the fitted tokenizer must read the text itself, as it can't tell its ids from those codes."""

    min_count: int
    max_vocab: int | None
    lowercase: bool
    normalize: str | None
    for_records: bool
    """Whether records need special tokens around them."""

    @abstractmethod
    def unfitted(self) -> SymbolTokenizer: ...

    def fit(self, scanner: Any, codes: Iterable[Array], name: str) -> Tokenizer:
        counts = reduce(added, map_ahead(counts_of, codes))
        return self.unfitted().fitted(scanner, counts, self.min_count, self.max_vocab)

    @property
    def _cleaning(self) -> dict[str, Any]:
        return {"normalize": self.normalize, "lowercase": self.lowercase}


class CharFitting(Fitting):
    usual_normalize = "NFC"

    def unfitted(self) -> SymbolTokenizer:
        needed = SPELLINGS if self.for_records else ["unk"]
        return CharTokenizer(symbols=[], **self._cleaning).with_special_tokens(*needed)

    def fit(self, scanner: Any, codes: Iterable[Array], name: str) -> Tokenizer:
        if self.min_count == 1 and self.max_vocab is None:  # the whole file's alphabet
            return self.unfitted().fitted(scanner, scanner.counts, 1, None)
        return super().fit(scanner, codes, name)


class ByteFitting(Fitting):
    def unfitted(self) -> SymbolTokenizer:
        needed = ("pad", "bos", "eos") if self.for_records else ()
        return ByteTokenizer.complete(**self._cleaning).with_special_tokens(*needed)

    def fit(self, scanner: Any, codes: Iterable[Array], name: str) -> Tokenizer:
        return self.unfitted()


class WordFitting(Fitting):
    usual_normalize = "NFC"

    def unfitted(self) -> SymbolTokenizer:
        return WordTokenizer(symbols=[], **self._cleaning).with_special_tokens(*SPELLINGS)


class BpeFitting(Fitting):
    scans_again = True

    def unfitted(self) -> SymbolTokenizer:
        return ByteTokenizer.complete(**self._cleaning)

    def fit(self, scanner: Any, codes: Iterable[Array], name: str) -> Tokenizer:
        markers_as_line_ends = bytes.maketrans(bytes([END_BYTE]), b"\n")
        data = (block.tobytes().translate(markers_as_line_ends, bytes([START_BYTE])) for block in codes)
        texts = codecs.iterdecode(data, "utf-8", "ignore")  # a split may fall inside a character
        small = (text[at : at + _BPE_TEXT_CHARS] for text in texts for at in range(0, len(text), _BPE_TEXT_CHARS))
        whole_words = recut(small, lambda text: max(after_white_space(text) - 1, 0) or len(text), name)
        return SubwordTokenizer.trained(whole_words, self.min_count, self.max_vocab, **self._cleaning)


FITTINGS: dict[str, type[Fitting]] = {"char": CharFitting, "byte": ByteFitting, "word": WordFitting, "bpe": BpeFitting}
