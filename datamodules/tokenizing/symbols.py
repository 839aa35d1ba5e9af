"""Tokenizers that look each unit of text up in a list: characters, bytes, and the base for words."""

import sys
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from ..basics.arrays import Array, added, counts_of, narrowest, offsets_of
from ..basics.errors import DataError
from ..basics.runs import Runs
from ..basics.threads import map_ahead
from ..formats.blocks import TextBlock
from .base import SPELLINGS, Tokenizer
from .cleaning import joins_backwards
from .scanning import CodeScanner, Cut, Scanner

_CONTINUATIONS = bytes(range(0x80, 0xC0))


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class SymbolTokenizer(Tokenizer):
    symbols: list[str]

    @property
    def vocab_size(self) -> int:
        return len(self.symbols)

    @property
    def line_end_id(self) -> int | None:
        return self._ids.get("\n") if self.eos_id is None else self.eos_id

    @property
    def fitted_kind(self) -> str | None:
        return self.kind

    def spell(self, token: int) -> str:
        return self.symbols[token]

    def scanner(self, *, running: bool) -> Scanner:
        return _IdScanner(self, self.code_scanner(running=running))

    @abstractmethod
    def code_scanner(self, *, running: bool) -> CodeScanner: ...

    @abstractmethod
    def table(self, words: Any, first: int = 0) -> Array:
        """The id for each code from `first` on, or -1 where there is none. `words` are the scanner's."""

    def fitted(self, symbols: Any, counts: Array, min_count: int, max_vocab: int | None) -> Self:
        """The special tokens, then the symbols counted often enough: by falling count, then by code point."""
        import pyarrow as pa
        import pyarrow.compute as pc

        if max_vocab is not None and max_vocab <= len(self.symbols):
            raise DataError(
                f"`max_vocab` counts the {len(self.symbols)} special tokens too, so {max_vocab} is too few. Raise it."
            )
        found = pa.table({"count": counts, "symbol": symbols})
        found = found.filter(pc.and_(pa.array(counts >= min_count), pc.not_equal(symbols, SPELLINGS["unk"])))
        order = pc.sort_indices(found, [("count", "descending"), ("symbol", "ascending")])
        room = None if max_vocab is None else max_vocab - len(self.symbols)
        return replace(self, symbols=self.symbols + found["symbol"].take(order[:room]).to_pylist())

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

    @property
    def _marker_ids(self) -> list[int]:
        return [self.special_ids.get("bos", -1), self.special_ids.get("eos", -1)]

    def spellings(self) -> list[str]:
        return self.symbols

    def _extended(self, spelling: str) -> Self:
        return replace(self, symbols=[*self.symbols, spelling])


def translate(codes: Array, table: Array) -> Array:
    """`table[codes]`, by the fastest way for their types."""
    if codes.dtype == table.dtype == np.uint8:
        return np.frombuffer(codes.tobytes().translate(table[:256].tobytes().ljust(256)), np.uint8)
    return table.take(codes)


class _IdScanner(Scanner):
    def __init__(self, tokenizer: SymbolTokenizer, codes: CodeScanner) -> None:
        self._tokenizer, self._codes = tokenizer, codes
        self.block_bytes = codes.block_bytes

    def last_cut(self, data: bytes) -> Cut | None:
        return self._codes.last_cut(data)

    def scan(self, blocks: Iterable[TextBlock], name: str) -> Iterator[Runs]:
        tokenizer, table = self._tokenizer, np.zeros(0, np.int32)
        for codes, offsets in self._codes.scan(blocks, name):
            words = self._codes.words()
            if not len(table) or (words is not None and len(words) > len(table)):
                table = np.concatenate([table, tokenizer.table(words, len(table))])
                narrow, missing = table.astype(narrowest(tokenizer.vocab_size)), table < 0
                may_miss = words is not None or np.delete(missing, self._codes.markers).any()
            if may_miss and missing.any() and missing[codes].any():
                raise DataError(
                    f"{name} has symbols that the vocabulary lacks, and the vocabulary has no unknown token for them. "
                    "Remove them, or leave `vocab` out to fit a new one."
                )
            yield translate(codes, narrow), offsets


class _UnitScanner(CodeScanner):
    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer

    def last_cut(self, data: bytes) -> Cut | None:
        """Without white space, between two characters that neither normalisation nor lower-casing looks across."""
        if cut := super().last_cut(data):
            return cut
        text = data[-4000:].decode(errors="ignore")
        for place in range(len(text) - 1, 0, -1):
            if not joins_backwards(text[place]) and "Σ" not in text[place - 1 : place + 1]:
                return Cut(*[len(data) - len(text[place:].encode())] * 2)
        return None


class ByteScanner(_UnitScanner):
    markers = (0xFE, 0xFF)  # UTF-8 never uses them

    def scan(self, blocks: Iterable[TextBlock], name: str) -> Iterator[Runs]:
        return ((block.data, block.offsets) for block in map(self._tokenizer.clean_block, blocks))


class CharScanner(_UnitScanner):
    """Codes are code points."""

    markers = (0xD800, 0xD801)  # no characters

    def scan(self, blocks: Iterable[TextBlock], name: str) -> Iterator[Runs]:
        for runs, counts in map_ahead(self._counted, blocks):
            self.counts = added(self.counts, counts)
            yield runs

    def _counted(self, block: TextBlock) -> tuple[Runs, Array]:
        block = self._tokenizer.clean_block(block)
        places, points = block.non_ascii
        counts = counts_of(block.data)[:0x80]
        if not len(points):
            return (block.data, block.offsets), counts
        # Each character keeps its first byte, and those beyond ASCII are then put right.
        firsts = np.frombuffer(block.data.tobytes().translate(None, _CONTINUATIONS), np.uint8)
        codes = firsts.astype(np.min_scalar_type(max(int(points.max()), 0x100)))
        codes[firsts >= 0x80] = points
        dropped = offsets_of(1 + (points >= 0x800) + (points >= 0x10000))
        return (codes, block.offsets - dropped[np.searchsorted(places, block.offsets)]), added(
            counts, np.bincount(points)
        )


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class _UnitTokenizer(SymbolTokenizer):
    @abstractmethod
    def _code_count(self) -> int: ...

    def table(self, words: Any, first: int = 0) -> Array:
        table = np.full(self._code_count(), self._fallback, np.int32)
        table[list(map(ord, self._ids))] = list(self._ids.values())
        table[list(self.code_scanner(running=False).markers)] = self._marker_ids
        return table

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

    def code_scanner(self, *, running: bool) -> CodeScanner:
        return CharScanner(self)

    def _code_count(self) -> int:
        return sys.maxunicode + 1


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ByteTokenizer(_UnitTokenizer):
    """One id for each byte of the text's UTF-8. A symbol is the Latin-1 character with that byte's value."""

    kind = "byte"

    @classmethod
    def complete(cls, **options: Any) -> Self:
        return cls(symbols=list(map(chr, range(256))), **options)

    def encode(self, text: str) -> list[int]:
        return self._look_up(self.clean(text).encode().decode("latin-1"))

    def code_scanner(self, *, running: bool) -> CodeScanner:
        return ByteScanner(self)

    @cached_property
    def byte_lengths(self) -> Array:
        return np.ones(self.vocab_size, np.int64)

    def _code_count(self) -> int:
        return 256

    def _decode(self, ids: list[int]) -> str:
        return super()._decode(ids).encode("latin-1").decode(errors="replace")
