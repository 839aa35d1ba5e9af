"""The kinds of vocabulary that are fitted to the training text."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

import numpy as np

from ..basics.arrays import Array
from ..basics.errors import DataError
from ..formats.blocks import TextBlock
from .base import SPELLINGS, Tokenizer
from .subwords.training import checked_size, trained_bpe
from .symbols import ByteScanner, ByteTokenizer, CharTokenizer, SymbolTokenizer
from .tallies import Tally, merged
from .words import WordTokenizer, check_word_count

_SAMPLED_BYTES_FOR_EACH_ID = 1 << 12
_SAMPLED_AT_ONCE = 1 << 14
# Scripts that are written without spaces, each with the most letters that its words have on average if it has them.
_UNSPACED = {r"[\p{Han}\p{Hiragana}\p{Katakana}]": 3.5, r"[\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]": 9.0}


class Scanned(Protocol):
    """One side's text, as the codes of a fitting's `unfitted` tokenizer."""

    def tally(self, *, with_held_out: bool = False) -> Tally: ...

    def training_size(self) -> int: ...

    def training_codes(self) -> Iterator[Array]: ...


@dataclass(frozen=True)
class Fitting(ABC):
    name: ClassVar[str]
    usual_normalize: ClassVar[str | None] = None
    scans_again: ClassVar[bool] = False
    """Whether the fitted tokenizer must read the text itself, as it can't tell its ids from the codes."""
    needs_text: ClassVar[bool] = True

    min_count: int
    max_vocab: int | None
    lowercase: bool
    normalize: str | None
    for_records: bool
    """Whether records need special tokens around them."""
    was_asked_for: bool

    @abstractmethod
    def unfitted(self) -> SymbolTokenizer: ...

    @abstractmethod
    def fit(self, sides: list[Scanned], name: str) -> Tokenizer:
        """On one side, or on both together."""

    def _from_tallies(self, tallies: list[Tally], name: str) -> SymbolTokenizer:
        return self.unfitted().fitted(*merged(tallies, name), self.min_count, self.max_vocab)

    @property
    def _fields(self) -> dict[str, Any]:
        limits = {"min_count": self.min_count, "max_vocab": self.max_vocab}
        return {"normalize": self.normalize, "lowercase": self.lowercase, "fitted_with": limits}


class CharFitting(Fitting):
    name, usual_normalize = "char", "NFC"

    def unfitted(self) -> SymbolTokenizer:
        needed = SPELLINGS if self.for_records else ["unk"]
        return CharTokenizer(symbols=[], **self._fields).with_special_tokens(*needed)

    def fit(self, sides: list[Scanned], name: str) -> Tokenizer:
        whole_alphabet = self.min_count == 1 and self.max_vocab is None
        return self._from_tallies([side.tally(with_held_out=whole_alphabet) for side in sides], name)


class ByteFitting(Fitting):
    name, needs_text = "byte", False

    def unfitted(self) -> SymbolTokenizer:
        needed = ("pad", "bos", "eos") if self.for_records else ()
        tokenizer = ByteTokenizer.complete(**self._fields).with_special_tokens(*needed)
        if self.min_count > 1 or (self.max_vocab or tokenizer.vocab_size) < tokenizer.vocab_size:
            raise DataError("`byte` always has an id for every byte. Leave `min_count` and `max_vocab` out.")
        return tokenizer

    def fit(self, sides: list[Scanned], name: str) -> Tokenizer:
        return self.unfitted()


class WordFitting(Fitting):
    name, usual_normalize = "word", "NFC"

    def unfitted(self) -> WordTokenizer:
        return WordTokenizer(symbols=[], **self._fields).with_special_tokens(*SPELLINGS)

    def fit(self, sides: list[Scanned], name: str) -> Tokenizer:
        tallies = [side.tally() for side in sides]
        self._check_spaced(tallies, name)
        tokenizer = self._from_tallies(tallies, name)
        check_word_count(name, tokenizer.vocab_size, as_ids=True)
        return tokenizer

    def _check_spaced(self, tallies: list[Tally], name: str) -> None:
        if not self.was_asked_for and any(_is_unspaced(*tally) for tally in tallies):
            raise DataError(
                f"{name} has text without spaces between its words, such as Chinese, Japanese or Thai, so each "
                'sentence would be one word. Pass tokenizer="char" or "bpe"; for pairs it may be a source/target '
                'mapping. To keep whole words all the same, pass tokenizer="word".'
            )


def _is_unspaced(words: Any, counts: Array) -> bool:
    import pyarrow.compute as pc

    lengths = pc.utf8_length(words).to_numpy()
    chosen = np.flatnonzero(pc.binary_length(words).to_numpy() > 2 * lengths)  # these letters take three bytes
    for script, longest in _UNSPACED.items():
        letters = pc.count_substring_regex(words.take(chosen), script).to_numpy()
        total, holders = int(letters @ counts[chosen]), int((letters > 0) @ counts[chosen])
        if total > longest * holders and total > lengths @ counts * 0.4:
            return True
    return False


class BpeFitting(Fitting):
    name, scans_again = "bpe", True

    def unfitted(self) -> SymbolTokenizer:
        checked_size(self.max_vocab)
        return ByteTokenizer.complete(**self._fields)

    def fit(self, sides: list[Scanned], name: str) -> Tokenizer:
        """More text than the sample changes little but the time that it takes."""
        size = checked_size(self.max_vocab)
        share = size * _SAMPLED_BYTES_FOR_EACH_ID / max(sum(side.training_size() for side in sides), 1)
        sample, seen, kept = [], 0, 0
        for part in (part for side in sides for part in _whole_words(side.training_codes())):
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
