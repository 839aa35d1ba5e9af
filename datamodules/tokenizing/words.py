"""Words, parted as `str.split` parts them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import repeat
from typing import Any

import numpy as np

from ..basics.arrays import Array, added
from ..basics.errors import MAX_VOCAB, DataError
from ..basics.runs import Runs
from ..basics.threads import map_ahead
from ..formats.blocks import TextBlock
from .numbering import Numbering, Words, words_between
from .scanning import CodeScanner
from .symbols import SymbolTokenizer

MAX_DISTINCT_WORDS = 100_000_000
_FEW_BESIDE_THE_VOCABULARY = 50  # Arrow goes through the whole vocabulary for each look-up


class WordScanner(CodeScanner):
    """Codes number the words as they first appear. In running text, a line end has the code of EOS."""

    block_bytes = 1 << 22
    markers = (0, 1)

    def __init__(self, tokenizer: "WordTokenizer", *, running: bool) -> None:
        self._tokenizer, self._running = tokenizer, running
        self._numbering = Numbering([b"", b"\n"])

    def scan(self, blocks: Iterable[TextBlock], name: str) -> Iterator[Runs]:
        for batch in self._numbering.batches(map_ahead(self._words, blocks)):
            check_word_count(name, len(self._numbering.known), as_ids=False)
            for words in batch:
                self.counts = added(np.bincount(words.numbers), self.counts)
                yield words.numbers, words.offsets

    def words(self) -> Any:
        import pyarrow as pa

        return self._numbering.known.view(pa.large_string())

    def _words(self, block: TextBlock) -> Words:
        block = self._tokenizer.clean_block(block)
        data, others = block.data, block.non_ascii
        in_word = data > ord(" ")
        # The controls below it are mostly line ends, but some aren't white space.
        controls = np.flatnonzero(data < ord(" "))
        in_word[controls] = _IN_WORD[data[controls]]
        spaces = others.where(str.isspace)
        in_word[others.places[spaces]] = in_word[others.places[spaces] + 1] = in_word[others.ends(spaces) - 1] = False
        return words_between(block, in_word, controls[data[controls] == ord("\n")] if self._running else None)


_IN_WORD = np.array([not chr(code).isspace() for code in range(32)])


def check_word_count(name: str, count: int, *, as_ids: bool) -> None:
    if count > (limit := MAX_VOCAB if as_ids else MAX_DISTINCT_WORDS):
        fewer = "Set `max_vocab`, or use" if as_ids else "Use"
        raise DataError(
            f"{name} brings the distinct words past the limit of {limit:,}. "
            f'{fewer} tokenizer="bpe" or a pretrained one.'
        )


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

    def code_scanner(self, *, running: bool) -> CodeScanner:
        return WordScanner(self, running=running)

    def table(self, words: Any, first: int = 0) -> Array:
        import pyarrow.compute as pc

        words = words[first:]
        if len(words) * _FEW_BESIDE_THE_VOCABULARY < self.vocab_size:
            table = np.fromiter(map(self._ids.get, words.to_pylist(), repeat(self._fallback)), np.int32, len(words))
        else:
            found = pc.index_in(self._listed, words, skip_nulls=True).fill_null(-1).to_numpy()
            table, ids = np.full(len(words), self._fallback, np.int32), np.flatnonzero(found >= 0)
            table[found[ids]] = ids  # of a word that a dictionary lists twice, the last counts
        if not first:
            table[list(WordScanner.markers)] = self._marker_ids
        return table

    @cached_property
    def _listed(self) -> Any:
        """For Arrow, without the special tokens."""
        import pyarrow as pa

        special = np.zeros(self.vocab_size, bool)
        special[list(self.special_ids.values())] = True
        return pa.array(self.symbols, pa.large_string(), mask=special)

    def _decode(self, ids: list[int]) -> str:
        lines: list[list[str]] = [[]]
        eos = self.eos_id
        for token in ids:
            if token == eos:
                lines.append([])
            else:
                lines[-1].append(self.symbols[token])
        return "\n".join(map(" ".join, lines))
