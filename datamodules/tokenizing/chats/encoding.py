"""Turns rendered conversations into ids, with a mark on each token that holds any of a span."""

import re
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np

from ...basics.arrays import Array, narrowest, offsets_of
from ...basics.errors import DataError
from ...basics.runs import Runs, with_runs
from ...formats.blocks import TextBlock
from ..base import Tokenizer
from ..subwords.engine import steps_of
from ..subwords.tokenizer import HIDING, SubwordTokenizer, with_tokens_hidden
from ..symbols import SymbolTokenizer
from .template import Spans

ESCAPE = "\U0010fffe"
"""Stands inside a special token that a message spells. It is reserved for a program's own use."""


class Rendered(NamedTuple):
    text: str
    spans: Spans


Encoded = tuple[Runs, Array]
"""The ids of each text, and for each id whether it is scored."""


class Encoder(ABC):
    def __init__(self, tokenizer: Tokenizer, special: dict[str, int]) -> None:
        """`special` has the tokens that only the template may spell."""
        self._dtype, self._special = narrowest(tokenizer.vocab_size), special
        self._spelled = any_of(special)

    @abstractmethod
    def encode(self, blocks: Iterable[list[Rendered]], name: str) -> Iterator[Encoded]: ...

    def _joined(self, each: list[tuple[list[int], Any]]) -> Encoded:
        offsets = offsets_of([len(ids) for ids, _ in each])
        ids = np.fromiter(chain.from_iterable(ids for ids, _ in each), self._dtype, offsets[-1])
        return (ids, offsets), np.concatenate([np.zeros(0, bool), *(np.array(marks, bool) for _, marks in each)])


def any_of(spellings: Iterable[str]) -> re.Pattern[str]:
    return re.compile("({})".format("|".join(map(re.escape, sorted(spellings, key=len, reverse=True))) or "(?!)"))


def encoder_for(tokenizer: Tokenizer, special: dict[str, int]) -> Encoder:
    if isinstance(tokenizer, SubwordTokenizer):
        return _Subwords(tokenizer, special)
    if isinstance(tokenizer, SymbolTokenizer):
        return _Symbols(tokenizer, special)
    raise DataError(
        "Chats need a tokenizer that knows its special tokens. Pass the model's name, its folder or its tokenizer.json "
        "as `tokenizer`, rather than a SentencePiece model or bare ids."
    )


class _Symbols(Encoder):
    """Characters, bytes or words, which are the same however a text is cut."""

    def __init__(self, tokenizer: SymbolTokenizer, special: dict[str, int]) -> None:
        super().__init__(tokenizer, special)
        self._tokenizer = replace(tokenizer, lowercase=False, normalize=None)

    def encode(self, blocks: Iterable[list[Rendered]], name: str) -> Iterator[Encoded]:
        return (self._joined(list(map(self._encoded, block))) for block in blocks)

    def _encoded(self, rendered: Rendered) -> tuple[list[int], list[bool]]:
        ids, marks = list[int](), list[bool]()
        for number, stretch in enumerate(_stretches(rendered)):
            for piece in self._spelled.split(stretch):
                text = " ".join(piece.split()) if self._tokenizer.ends_lines else piece  # only a turn ends in EOS
                ids += (
                    [self._special[piece]]
                    if piece in self._special
                    else self._tokenizer.encode(text.replace(ESCAPE, ""))
                )
            marks += [number % 2 == 1] * (len(ids) - len(marks))
        return ids, marks


class _Subwords(Encoder):
    """Each text is tokenized whole. Where the tokens are its very bytes, their lengths tell where each one lies."""

    def __init__(self, tokenizer: SubwordTokenizer, special: dict[str, int]) -> None:
        super().__init__(tokenizer, special)
        plain: dict[str, Any] = {"lowercase": False, "normalize": None, "split_special_tokens": False, "hidden_ids": []}
        is_plain = all(getattr(tokenizer, name) == value for name, value in plain.items())
        self._tokenizer = tokenizer if is_plain else replace(tokenizer, **plain)

    def encode(self, blocks: Iterable[list[Rendered]], name: str) -> Iterator[Encoded]:
        if self._token_bytes is None:
            yield from map(self._by_offsets, blocks)
            return
        waiting: deque[tuple[list[Rendered], TextBlock]] = deque()

        def texts_of(block: list[Rendered]) -> TextBlock:
            waiting.append((block, TextBlock.of(each.text for each in block)))
            return waiting[-1][1]

        for runs in self._tokenizer.scanner(running=False).scan(map(texts_of, blocks), name):
            yield self._by_lengths(*waiting.popleft(), runs)

    def _by_lengths(self, block: list[Rendered], texts: TextBlock, runs: Runs) -> Encoded:
        edges = offsets_of(np.take(self._token_bytes, runs[0]))  # type: ignore[arg-type]
        firsts = edges[runs[1]]
        is_unsure = (np.diff(firsts) != texts.sizes) | [ESCAPE in each.text for each in block]
        spans = [
            (first + _bytes_before(text, start), first + _bytes_before(text, stop))
            for (text, own), first, skipped in zip(block, firsts.tolist(), is_unsure.tolist(), strict=False)
            for start, stop in (() if skipped else own)
        ]
        marks = _overlapping(edges[:-1], edges[1:], spans)
        if not len(unsure := np.flatnonzero(is_unsure)):
            return runs, marks
        others, their_marks = self._by_offsets([block[number] for number in unsure.tolist()])
        marks, _ = with_runs((marks.view(np.uint8), runs[1]), unsure, (their_marks.view(np.uint8), others[1]))
        return with_runs(runs, unsure, others), marks.view(bool)

    def _by_offsets(self, block: list[Rendered]) -> Encoded:
        encodings = self._tokenizer.backend.encode_batch([each.text for each in block], add_special_tokens=False)
        found = []
        for rendered, encoding in zip(block, encodings, strict=True):
            if ESCAPE in rendered.text:
                rendered = self._with_own_tokens_marked(rendered)
                encoding = self._backend_for_marked.encode(rendered.text, add_special_tokens=False)
            offsets = np.fromiter(chain.from_iterable(encoding.offsets), np.int64)
            found.append((encoding.ids, _overlapping(offsets[::2], offsets[1::2], rendered.spans)))
        return self._joined(found)

    def _with_own_tokens_marked(self, rendered: Rendered) -> Rendered:
        stretches = [self._spelled.sub(HIDING + r"\1", each).replace(ESCAPE, "") for each in _stretches(rendered)]
        edges = offsets_of(list(map(len, stretches)))[1:-1].tolist()
        return Rendered("".join(stretches), list(zip(edges[::2], edges[1::2], strict=True)))

    @cached_property
    def _backend_for_marked(self) -> Any:
        """It finds a special token only behind that mark."""
        text = with_tokens_hidden(self._tokenizer.definition, set(self._special.values()))
        return type(self._tokenizer.backend).from_str(text)

    @cached_property
    def _token_bytes(self) -> Array | None:
        backend = self._tokenizer.backend
        is_byte_level = any(step["type"] == "ByteLevel" for step in steps_of(backend.pre_tokenizer))
        if not is_byte_level or steps_of(backend.normalizer) not in ([], [{"type": "NFC"}]):
            return None
        lengths = np.array([len(spelling) for spelling in self._tokenizer.spellings()], np.int32)
        for token, added in backend.get_added_tokens_decoder().items():
            lengths[token] = len(added.content.encode())
        return lengths


def _stretches(rendered: Rendered) -> list[str]:
    """The text cut at its spans, so that every second piece is one."""
    edges = [0, *chain.from_iterable(rendered.spans), len(rendered.text)]
    return [rendered.text[start:stop] for start, stop in pairwise(edges)]


def _bytes_before(text: str, place: int) -> int:
    return place if text.isascii() else len(text[:place].encode())


def _overlapping(starts: Array, stops: Array, spans: Spans) -> Array:
    """Which of the tokens with these bounds have any of the spans."""
    edges = np.array([span for span in spans if span[0] < span[1]], np.int64).reshape(-1, 2)
    changes = np.bincount(stops.searchsorted(edges[:, 0], "right"), minlength=len(starts) + 1)
    changes -= np.bincount(starts.searchsorted(edges[:, 1]), minlength=len(starts) + 1)
    return np.asarray(changes.cumsum()[:-1] > 0)
