"""Words, parted as `str.split` parts them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..basics.arrays import Array
from ..basics.errors import MAX_VOCAB, DataError
from ..basics.runs import Runs
from ..basics.threads import map_ahead
from ..formats.blocks import TextBlock
from .numbering import Numbering, Words, words_between
from .scanning import Scanner
from .symbols import SymbolTokenizer

MAX_DISTINCT_WORDS = 100_000_000


class WordScanner(Scanner):
    """Codes number the words as they first appear. In running text, a line end has the code of EOS."""

    block_bytes = 1 << 22
    markers = (0, 1)

    def __init__(self, tokenizer: "WordTokenizer", *, running: bool, keeps_every_word: bool = False) -> None:
        """If it `keeps_every_word`, each will need an id, so too many can be refused at once."""
        self._tokenizer, self._running = tokenizer, running
        self._numbering = Numbering([b"", b"\n"])
        self._keeps_every_word = keeps_every_word

    def scan(self, blocks: Iterable[TextBlock], name: str) -> Iterator[Runs]:
        for batch in self._numbering.batches(map_ahead(self._words, blocks)):
            check_word_count(name, len(self._numbering.known), as_ids=self._keeps_every_word)
            yield from ((words.numbers, words.offsets) for words in batch)

    def symbols(self) -> Any:
        import pyarrow as pa

        return self._numbering.known.view(pa.large_string())

    def spell(self, codes: Array) -> Any:
        return self.symbols().take(codes)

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

    def scanner(self, *, running: bool) -> Scanner:
        return WordScanner(self, running=running)

    def table(self, scanner: Any) -> Array:
        import pyarrow as pa
        import pyarrow.compute as pc

        # Of a word that a dictionary lists twice, the last counts.
        special = np.isin(np.arange(self.vocab_size), list(self.special_ids.values()))
        backwards = pa.array(self.symbols[::-1], pa.large_string(), mask=special[::-1].copy())
        found = pc.index_in(scanner.symbols(), backwards, skip_nulls=True).fill_null(-1).to_numpy()
        return self._table_with_markers(np.where(found < 0, self._fallback, self.vocab_size - 1 - found), scanner)

    def _decode(self, ids: list[int]) -> str:
        lines: list[list[str]] = [[]]
        eos = self.eos_id
        for token in ids:
            if token == eos:
                lines.append([])
            else:
                lines[-1].append(self.symbols[token])
        return "\n".join(map(" ".join, lines))
