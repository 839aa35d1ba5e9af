"""`tokenizers` defines a tokenizer's ids. A faster engine is used where it is known to agree, and is checked."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import Any, Protocol

import numpy as np

from ...basics.arrays import offsets_of
from ...basics.runs import Runs
from ...formats.blocks import TextBlock
from ..scanning import Cut

Encode = Callable[[list[str]], list[list[int]]]

_WORD_END = re.compile(r"(?<=\S)[ \n]")
_CONTEXT_CHARS = 200
_PART_CHARS = 1 << 15
_TEXTS_AT_ONCE = 4096
_SAMPLE_CHARS = 600
DISTRUSTED: set[str] = set()
"""The encoding keys of the tokenizers for which a fast engine was caught giving other ids."""


class Engine(Protocol):
    block_bytes: int

    def encode(self, blocks: Iterable[TextBlock]) -> Iterator[tuple[TextBlock, Runs]]:
        """Each block with its texts' ids."""


class EngineDiffersError(Exception):
    """A fast engine gave other ids than the definition, so nothing that it gave can be used."""


class Definition:
    """The engine that is always right. `encode_texts` is the tokenizer's own library."""

    block_bytes = 1 << 21

    def __init__(self, encode_texts: Encode, dtype: np.dtype[Any]) -> None:
        self._encode_texts, self.dtype = encode_texts, dtype

    def encode(self, blocks: Iterable[TextBlock]) -> Iterator[tuple[TextBlock, Runs]]:
        return ((block, self.ids_of(block.texts())) for block in blocks)

    def ids_of(self, texts: list[str]) -> Runs:
        """Long texts are encoded in parts, which keeps all the library's threads busy and its memory small."""
        parted = [self._parts(text) if len(text) > 2 * _PART_CHARS else [text] for text in texts]
        parts, encoded = chain.from_iterable(parted), []
        while some := list(islice(parts, _TEXTS_AT_ONCE)):
            encoded += self._encode_texts(some)
        offsets = offsets_of(list(map(len, encoded)))
        ids = np.fromiter(chain.from_iterable(encoded), self.dtype, offsets[-1])
        return ids, offsets[offsets_of(list(map(len, parted)))]

    def last_cut(self, text: str) -> Cut | None:
        """Only where the ids of the text around it are seen to stay the same."""
        for word_end in islice(_word_ends(text[:-_CONTEXT_CHARS]), 8):
            before, after = max(word_end - _CONTEXT_CHARS, 0), word_end + _CONTEXT_CHARS
            for cut in Cut(word_end, word_end), Cut(word_end + 1, word_end + 1), Cut(word_end, word_end + 1):
                left, right, whole = self._encode_texts(
                    [text[before : cut.end], text[cut.start : after], text[before:after]]
                )
                if left + right == whole:
                    return cut
        return None

    def confirms(self, block: TextBlock, runs: Runs) -> bool:
        """Compare the beginnings of a few texts, spread over the block."""
        ids, offsets = runs
        for number in sorted({0, len(block) // 2, len(block) - 1} if len(block) else ()):
            found = ids[offsets[number] : offsets[number + 1]]
            data = block.data[block.offsets[number] : block.offsets[number + 1]]
            is_whole = len(data) <= _SAMPLE_CHARS
            (expected,) = self._encode_texts([str(data[:_SAMPLE_CHARS].data, "utf-8", "ignore")])
            sure = None if is_whole else len(expected) // 2  # the cut may change the ids just before it
            if found[:sure].tolist() != expected[:sure] and not np.array_equal(
                found, self.ids_of([block.text(number)])[0]
            ):
                return False
        return True

    def _parts(self, text: str) -> list[str]:
        parts, start = [], 0
        for stop in range(_PART_CHARS, len(text) - _PART_CHARS, _PART_CHARS):
            if cut := self.last_cut(text[stop - _PART_CHARS : stop]):
                parts.append(text[start : stop - _PART_CHARS + cut.end])
                start = stop - _PART_CHARS + cut.start
        return [*parts, text[start:]]


def _word_ends(text: str) -> Iterator[int]:
    """Where white space follows a word, from the last place to the first."""
    for stop in range(len(text), 0, -1024):
        yield from reversed([found.start() for found in _WORD_END.finditer(text, max(stop - 1024, 0), stop)])


def steps_of(component: Any) -> list[dict[str, Any]]:
    """A normalizer or a pre-tokenizer of `tokenizers`, as the settings of each of its steps."""

    def flat(step: dict[str, Any]) -> list[dict[str, Any]]:
        inner = step.get("normalizers", step.get("pretokenizers"))
        return [step] if inner is None else [each for part in inner for each in flat(part)]

    return flat(json.loads(component.__getstate__())) if component is not None else []


def odd_texts(added: Iterable[str]) -> list[str]:
    """What engines are likeliest to get wrong. Each must give the definition's ids for these before it is used."""
    texts = [
        "", " ", "a", " a", "a ", "\n", "The cat's  hat, ISN'T\tit?\n\n  Yes:\r\n 1234567.89 x=-1;\n", "a \n b\n\nc \n",
        "caf\xe9 cafe\u0301 \u0301a हिन्दी ภาษาไทย 中文，字。 😀 ², ½ ٣٤ ﬁn ΑΣ İ",
        "a\xa0b\u200b c\u3000 d\ufeff \x85e \x00\x04\x1c f▁ g",
    ]  # fmt: skip
    return texts + [text for token in islice(added, 300) for text in (token, f"a {token} b{token}c\n{token}{token}  d")]


def agrees(engine: Engine, definition: Definition, texts: list[str]) -> bool:
    ((_, found),) = engine.encode([TextBlock.of(texts)])
    return all(map(np.array_equal, found, definition.ids_of(texts)))
