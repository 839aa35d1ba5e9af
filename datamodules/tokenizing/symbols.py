"""Tokenizers that look each unit of text up in a list: characters, bytes, and the base for words."""

import sys
import unicodedata
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from ..basics.arrays import Array, added, counts_of
from ..basics.errors import DataError
from ..basics.threads import map_ahead
from ..formats.markers import END, END_BYTE, START, START_BYTE, marked_bytes
from .base import SPELLINGS, Scanner, Tokenizer
from .cutting import after_white_space, recut


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class SymbolTokenizer(Tokenizer):
    symbols: list[str]

    @property
    def vocab_size(self) -> int:
        return len(self.symbols)

    @property
    def line_end_id(self) -> int | None:
        return self._ids.get("\n") if self.eos_id is None else self.eos_id

    def spell(self, token: int) -> str:
        return self.symbols[token]

    def fitted(self, scanner: Any, counts: Array, min_count: int, max_vocab: int | None) -> Self:
        """The special tokens, then the symbols counted often enough: by falling count, then by code point."""
        frequent = counts >= min_count
        frequent[[code for code in scanner.markers if code < len(counts)]] = False
        codes = np.flatnonzero(frequent)
        found = scanner.spell(codes.tolist())
        order = np.array(sorted(range(len(found)), key=found.__getitem__), int)
        ranked = list(map(found.__getitem__, order[np.argsort(-counts[codes[order]], kind="stable")].tolist()))
        with suppress(ValueError):
            ranked.remove(SPELLINGS["unk"])
        if max_vocab is not None and max_vocab <= len(self.symbols):
            raise DataError(
                f"`max_vocab` counts the {len(self.symbols)} special tokens too, so {max_vocab} is too few. Raise it."
            )
        return replace(self, symbols=[*self.symbols, *ranked][:max_vocab])

    @cached_property
    def _ids(self) -> dict[str, int]:
        words: list[Any] = list(self.symbols)
        for token in self.special_ids.values():
            words[token] = None
        ids = dict(zip(words, range(len(words)), strict=True))
        ids.pop(None, None)
        return ids

    def _look_up(self, symbols: Sequence[str]) -> list[int]:
        if self.unk_id is None and (strange := set(symbols) - self._ids.keys()):
            raise DataError(f"The vocabulary has neither {min(strange)!r} nor an unknown token. Leave that out.")
        return [self._ids.get(symbol, self._fallback) for symbol in symbols]

    @property
    def _fallback(self) -> int:
        return self.special_ids.get("unk", -1)

    def _spellings(self) -> object:
        return self.symbols

    def _extended(self, spelling: str) -> Self:
        return replace(self, symbols=[*self.symbols, spelling])


class _ByteScanner:
    markers = (START_BYTE, END_BYTE)

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._clean = tokenizer.clean

    def scan(self, blocks: Iterable[str], name: str) -> Iterator[Array]:
        texts = map(self._clean, recut(blocks, _between_characters, name))
        return (np.frombuffer(marked_bytes(text), np.uint8) for text in texts)


class CharScanner:
    """Codes are code points. `counts` has how often each has been seen."""

    markers = (ord(START), ord(END))

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self.counts = np.zeros(0, np.int64)

    def scan(self, blocks: Iterable[str], name: str) -> Iterator[Array]:
        for codes, counts in map_ahead(self._counted, recut(blocks, _between_characters, name)):
            self.counts = added(self.counts, counts)
            yield codes

    def spell(self, codes: list[int]) -> list[str]:
        return list(map(chr, codes))

    def _counted(self, text: str) -> tuple[Array, Array]:
        if self._tokenizer.normalize == "NFC" and not self._tokenizer.lowercase:
            # Most text is composed already, which its alphabet shows far sooner than normalising it would.
            counts = counts_of(codes := _code_points(text))
            alphabet = "".join(self.spell(np.flatnonzero(counts).tolist()))
            if unicodedata.is_normalized("NFC", alphabet) and not any(map(_joins_backwards, alphabet)):
                return codes, counts
        return (codes := _code_points(self._tokenizer.clean(text))), counts_of(codes)


def _joins_backwards(character: str) -> bool:
    """Whether NFC may join it to the character before: marks, Hangul's later jamo, and Kirat Rai's vowels."""
    return (
        unicodedata.category(character)[0] == "M"
        or "\u1160" <= character <= "\u11ff"
        or "\U00016d67" <= character <= "\U00016d68"
    )


def _between_characters(block: str) -> int:
    """A place that neither normalisation nor lower-casing looks across."""
    if cut := after_white_space(block):
        return cut
    for place in range(len(block) - 1, max(len(block) - 1000, 0), -1):
        if not _joins_backwards(block[place]) and "Σ" not in block[place - 1 : place + 1]:
            return place
    return 0


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class _UnitTokenizer(SymbolTokenizer):
    @abstractmethod
    def _code_count(self) -> int: ...

    def table(self, scanner: Scanner) -> Array:
        table = np.full(self._code_count(), self._fallback, np.int32)
        table[list(map(ord, self._ids))] = list(self._ids.values())
        return self._table_with_markers(table, scanner)

    def _decode(self, ids: list[int]) -> str:
        eos = self.eos_id
        return "".join(["\n" if token == eos else self.symbols[token] for token in ids])


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class CharTokenizer(_UnitTokenizer):
    """One id for each Unicode code point."""

    kind = "char"
    is_characters = True

    def encode(self, text: str) -> list[int]:
        return self._look_up(self.clean(text))

    def scanner(self, *, running: bool) -> Scanner:
        return CharScanner(self)

    def _code_count(self) -> int:
        return sys.maxunicode + 1


def _code_points(text: str) -> Array:
    if text.isascii():
        return np.frombuffer(text.encode(), np.uint8)
    if len(narrow := text.encode("utf-16-le", "surrogatepass")) == 2 * len(text):
        return np.frombuffer(narrow, "<u2")
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<u4")


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ByteTokenizer(_UnitTokenizer):
    """One id for each byte of the text's UTF-8. A symbol is the Latin-1 character with that byte's value."""

    kind = "byte"

    @classmethod
    def complete(cls, **options: Any) -> Self:
        return cls(symbols=list(map(chr, range(256))), **options)

    def encode(self, text: str) -> list[int]:
        return self._look_up(self.clean(text).encode().decode("latin-1"))

    def scanner(self, *, running: bool) -> Scanner:
        return _ByteScanner(self)

    @cached_property
    def byte_lengths(self) -> Array:
        return np.ones(self.vocab_size, np.int64)

    def _code_count(self) -> int:
        return 256

    def _decode(self, ids: list[int]) -> str:
        return super()._decode(ids).encode("latin-1").decode(errors="replace")
