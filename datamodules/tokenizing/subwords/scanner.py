"""Scans text for any subword tokenizer."""

from collections.abc import Iterable, Iterator

from ...basics.runs import Runs
from ...formats.blocks import TextBlock
from ..base import Tokenizer
from ..scanning import Cut, Scanner
from .engine import DISTRUSTED, Definition, Engine, EngineDiffersError

_TAIL_BYTES = 1 << 12


class SubwordScanner(Scanner):
    def __init__(self, tokenizer: Tokenizer, definition: Definition, fast: Engine | None) -> None:
        self._tokenizer, self._definition, self._fast = tokenizer, definition, fast
        self.block_bytes = (fast or definition).block_bytes

    def scan(self, blocks: Iterable[TextBlock], name: str) -> Iterator[Runs]:
        for block, runs in (self._fast or self._definition).encode(map(self._tokenizer.clean_block, blocks)):
            if self._fast and not self._definition.confirms(block, runs):
                DISTRUSTED.add(self._tokenizer.encoding_key)
                raise EngineDiffersError
            yield runs

    def last_cut(self, data: bytes) -> Cut | None:
        for tail in data[-_TAIL_BYTES:], data:
            text = tail.decode(errors="ignore")  # it may begin inside a character
            if cut := self._definition.last_cut(text):
                return Cut(*(len(data) - len(text[place:].encode()) for place in cut))
        return None
