"""The kinds of vocabulary that are fitted to the training text."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import reduce
from typing import Any, ClassVar

import numpy as np

from ..basics.arrays import Array, added, counts_of
from ..basics.errors import DataError
from ..basics.threads import map_ahead
from ..formats.blocks import TextBlock
from .base import SPELLINGS, Tokenizer
from .scanning import Scanner
from .subwords.training import checked_size, trained_bpe
from .symbols import ByteScanner, ByteTokenizer, CharTokenizer, SymbolTokenizer
from .words import WordScanner, WordTokenizer, check_word_count

Codes = Callable[[], Iterable[Array]]
"""Gives the training split's codes, in blocks, as often as it is called."""

_SAMPLED_BYTES_FOR_EACH_ID = 1 << 12
_SAMPLED_AT_ONCE = 1 << 14
# Scripts that are written without spaces, each with the most letters that its words have on average if it has them.
_UNSPACED = {r"[\p{Han}\p{Hiragana}\p{Katakana}]": 3.5, r"[\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]": 9.0}


@dataclass(frozen=True)
class Fitting(ABC):
    """The text is scanned into codes by the `unfitted` tokenizer. `fit` then gets those of the training split."""

    name: ClassVar[str]
    usual_normalize: ClassVar[str | None] = None
    scans_again: ClassVar[bool] = False
    """Whether the fitted tokenizer must read the text itself, as it can't tell its ids from those codes."""

    min_count: int
    max_vocab: int | None
    lowercase: bool
    normalize: str | None
    for_records: bool
    """Whether records need special tokens around them."""
    was_asked_for: bool

    @abstractmethod
    def unfitted(self) -> SymbolTokenizer: ...

    def scanner(self) -> Scanner:
        return self.unfitted().scanner(running=not self.for_records)

    def fit(self, scanner: Any, sides: list[Codes], name: str) -> Tokenizer:
        """On one side, or on both together."""
        counts = [reduce(added, map_ahead(counts_of, codes()), np.zeros(0, np.int64)) for codes in sides]
        self._check(scanner, counts, name)
        return self.unfitted().fitted(scanner, reduce(added, counts), self.min_count, self.max_vocab)

    def _check(self, scanner: Any, counts: list[Array], name: str) -> None:  # noqa: B027
        """Refuse a text that this kind doesn't suit."""

    @property
    def _fields(self) -> dict[str, Any]:
        limits = {"min_count": self.min_count, "max_vocab": self.max_vocab}
        return {"normalize": self.normalize, "lowercase": self.lowercase, "fitted_with": limits}


class CharFitting(Fitting):
    name, usual_normalize = "char", "NFC"

    def unfitted(self) -> SymbolTokenizer:
        needed = SPELLINGS if self.for_records else ["unk"]
        return CharTokenizer(symbols=[], **self._fields).with_special_tokens(*needed)

    def fit(self, scanner: Any, sides: list[Codes], name: str) -> Tokenizer:
        if self.min_count == 1 and self.max_vocab is None:  # the whole file's alphabet
            return self.unfitted().fitted(scanner, scanner.counts, 1, None)
        return super().fit(scanner, sides, name)


class ByteFitting(Fitting):
    name = "byte"

    def unfitted(self) -> SymbolTokenizer:
        needed = ("pad", "bos", "eos") if self.for_records else ()
        tokenizer = ByteTokenizer.complete(**self._fields).with_special_tokens(*needed)
        if self.min_count > 1 or (self.max_vocab or tokenizer.vocab_size) < tokenizer.vocab_size:
            raise DataError("`byte` always has an id for every byte. Leave `min_count` and `max_vocab` out.")
        return tokenizer

    def fit(self, scanner: Any, sides: list[Codes], name: str) -> Tokenizer:
        return self.unfitted()


class WordFitting(Fitting):
    name, usual_normalize = "word", "NFC"

    def unfitted(self) -> WordTokenizer:
        return WordTokenizer(symbols=[], **self._fields).with_special_tokens(*SPELLINGS)

    def scanner(self) -> Scanner:
        keeps_all = self.min_count == 1 and self.max_vocab is None
        return WordScanner(self.unfitted(), running=not self.for_records, keeps_every_word=keeps_all)

    def fit(self, scanner: Any, sides: list[Codes], name: str) -> Tokenizer:
        tokenizer = super().fit(scanner, sides, name)
        check_word_count(name, tokenizer.vocab_size, as_ids=True)
        return tokenizer

    def _check(self, scanner: Any, counts: list[Array], name: str) -> None:
        if not self.was_asked_for and any(_is_unspaced(scanner.symbols(), side) for side in counts):
            raise DataError(
                f"{name} has text without spaces between its words, such as Chinese, Japanese or Thai, so each "
                'sentence would be one word. Pass tokenizer="char" or "bpe"; for pairs it may be a source/target '
                'mapping. To keep whole words all the same, pass tokenizer="word".'
            )


def _is_unspaced(words: Any, counts: Array) -> bool:
    import pyarrow.compute as pc

    words = words[: len(counts)]
    lengths = pc.utf8_length(words).to_numpy()
    chosen = np.flatnonzero(pc.binary_length(words).to_numpy() > 2 * lengths)  # these letters take three bytes
    for script, longest in _UNSPACED.items():
        letters = pc.count_substring_regex(words.take(chosen), script).to_numpy()
        total, holders = int(letters @ counts[chosen]), int((letters > 0) @ counts[chosen])
        if total > longest * holders and total > lengths @ counts / 5:
            return True
    return False


class BpeFitting(Fitting):
    name, scans_again = "bpe", True

    def unfitted(self) -> SymbolTokenizer:
        checked_size(self.max_vocab)
        return ByteTokenizer.complete(**self._fields)

    def fit(self, scanner: Any, sides: list[Codes], name: str) -> Tokenizer:
        """More text than the sample changes little but the time that it takes."""
        size = checked_size(self.max_vocab)
        share = size * _SAMPLED_BYTES_FOR_EACH_ID / max(sum(len(block) for codes in sides for block in codes()), 1)
        sample, seen, kept = [], 0, 0
        for part in (part for codes in sides for part in _whole_words(codes())):
            seen += len(part)
            if kept < seen * share:
                sample.append(part)
                kept += len(part)
        return trained_bpe(
            TextBlock.of(part.decode(errors="ignore") for part in sample), size, self.min_count, **self._fields
        )


def _whole_words(codes: Iterable[Array]) -> Iterable[bytes]:
    """The bytes as text again, in parts that end before a space where they can."""
    bos, eos = (bytes([marker]) for marker in ByteScanner.markers)
    rest = b""
    for block in codes:
        data = rest + block.tobytes().replace(bos, b"").replace(eos, b"\n")
        start = 0
        while len(data) - start > _SAMPLED_AT_ONCE:
            stop = max(data.rfind(b" ", start + 1, start + _SAMPLED_AT_ONCE), 0) or start + _SAMPLED_AT_ONCE
            yield data[start:stop]
            start = stop
        rest = data[start:]
    yield rest


FITTINGS: dict[str, type[Fitting]] = {cls.name: cls for cls in (CharFitting, ByteFitting, WordFitting, BpeFitting)}
