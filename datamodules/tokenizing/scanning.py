"""Turns blocks of text into ids; or, before a vocabulary exists, into codes that stand for its symbols."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ..basics.arrays import Array
from ..basics.errors import MAX_RECORD_CHARS, too_long
from ..basics.runs import Runs
from ..formats.blocks import TextBlock
from ..formats.source import Stretch
from ..formats.text import characters_in


class Frame(NamedTuple):
    """The special tokens around a record."""

    before: tuple[int, ...] = ()
    after: tuple[int, ...] = ()

    @property
    def size(self) -> int:
        return len(self.before) + len(self.after)


class Cut(NamedTuple):
    """Where a text can be parted without changing its codes. A space between the two is implied by the second part."""

    end: int
    start: int


class Scanner(ABC):
    block_bytes = 1 << 20

    @abstractmethod
    def scan(self, blocks: Iterable[TextBlock], name: str) -> Iterator[Runs]:
        """For each block, its texts' ids or codes. It may read some blocks ahead."""

    def last_cut(self, data: bytes) -> Cut | None:
        """By default after white space, which neither normalisation nor lower-casing looks across."""
        place = max(map(data.rfind, (b" ", b"\n", b"\t"))) + 1
        return Cut(place, place) if place else None

    def recut(self, stretches: Iterable[Stretch], name: str) -> Iterator[Stretch]:
        """The same text, with open stretches ending only where `last_cut` allows."""
        held: list[bytes] = []
        held_characters = 0
        for stretch in stretches:
            if not (stretch.is_open or held):
                yield stretch
                continue
            data = stretch.block.data.tobytes()
            if cut := self.last_cut(data) if stretch.is_open else Cut(len(data), len(data)):
                yield stretch._replace(block=TextBlock(b"".join([*held, memoryview(data)[: cut.end]])))
                held, held_characters, data = [], 0, data[cut.start :]
            if data:
                held.append(data)
                if (held_characters := held_characters + characters_in(data)) > MAX_RECORD_CHARS:
                    raise too_long(name, "text with no break", 'Add spaces or line ends, or use tokenizer="char".')


class CodeScanner(Scanner):
    markers: ClassVar[tuple[int, int]]
    """The codes that stand for BOS and EOS."""
    counts: Array = np.zeros(0, np.int64)
    """How often each code has been seen, where a vocabulary needs that."""

    def words(self) -> Any:
        """The word of each code so far, as an Arrow array. Other codes are the numbers of characters or bytes."""
        return None
