"""Words, parted as `str.split` parts them."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count, repeat
from typing import Any

import numpy as np

from ..basics.arrays import Array
from ..basics.errors import MAX_VOCAB, DataError
from ..formats.markers import END, START, START_BYTE, marked_text
from .base import Scanner
from .cutting import after_white_space
from .pieces import PieceScanner
from .symbols import SymbolTokenizer

_NEXT_PIECE = b"\xfd"  # no byte of UTF-8, like the markers


class _WordScanner(PieceScanner):
    """Codes number the words as they first appear."""

    markers = (1, 2)

    def __init__(self, clean: Callable[[str], str], running: bool) -> None:
        self._clean = clean
        self._line_end = b"\xff" if running else b" "
        self.words: dict[str, int] = defaultdict(count(3).__next__, {marked_text(_NEXT_PIECE): 0, START: 1, END: 2})

    def spell(self, codes: list[int]) -> list[str]:
        return list(map(list(self.words).__getitem__, codes))

    def _last_cut(self, block: str) -> int:
        return after_white_space(block)

    def _cuts(self, data: Array) -> Array:
        # Rarer white space stays inside pieces, where `str.split` finds it.
        return np.flatnonzero((data == 32) | (data == 10) | (data == 9) | (data >= START_BYTE)) + 1

    def _encode(self, pieces: list[bytes], name: str) -> tuple[Array, Array]:
        joined = (b" " + _NEXT_PIECE + b" ").join([*pieces, b""]).replace(b"\n", self._line_end)
        words = self._clean(marked_text(joined.replace(b"\xff", b" \xff").replace(b"\xfe", b" \xfe"))).split()
        codes = np.fromiter(map(self.words.__getitem__, words), np.uint32, len(words))
        if len(self.words) > MAX_VOCAB:
            raise DataError(
                f"{name} brings the distinct words past the limit of {MAX_VOCAB:,}. "
                'Use tokenizer="byte" or "char", or a pretrained one.'
            )
        ends = np.flatnonzero(codes == 0)
        return codes[codes != 0], ends - np.arange(len(ends))


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class WordTokenizer(SymbolTokenizer):
    """One id for each word. A line end is EOS."""

    kind = "word"
    token_separator = " "
    ends_lines = True

    def encode(self, text: str) -> list[int]:
        first, *others = self.clean(text).replace("\r\n", "\n").replace("\r", "\n").split("\n")
        ids = self._look_up(first.split())
        for line in others:
            ids += [self.eos_id] if self.eos_id is not None else []
            ids += self._look_up(line.split())
        return ids

    def scanner(self, *, running: bool) -> Scanner:
        return _WordScanner(self.clean, running)

    def table(self, scanner: Any) -> Array:
        table = np.fromiter(map(self._ids.get, scanner.words, repeat(self._fallback)), np.int32, len(scanner.words))
        return self._table_with_markers(table, scanner)

    def _decode(self, ids: list[int]) -> str:
        lines: list[list[str]] = [[]]
        eos = self.eos_id
        for token in ids:
            if token == eos:
                lines.append([])
            else:
                lines[-1].append(self.symbols[token])
        return "\n".join(map(" ".join, lines))
