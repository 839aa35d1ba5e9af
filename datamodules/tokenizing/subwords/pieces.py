"""Encodes each distinct piece of a text once, for tokenizers whose tokens never reach across white space.

Text repeats its words, so nearly all the work is look-ups. The ids still come from `tokenizers` itself.
"""

import string
import unicodedata
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any, Self

import numpy as np

from ...basics.arrays import Array, offsets_of
from ...basics.runs import Runs, binary_array, runs_of, with_runs
from ...basics.threads import map_ahead
from ...formats.blocks import TextBlock
from ..numbering import Words, words_between, words_from
from .engine import Definition, steps_of

_BETWEEN_PIECES = "\U0010fffe"  # reserved for a program's own use
_PIECES_AT_ONCE = 500
_MOST_PIECES_KEPT = 2_000_000
_LOCAL_NORMALIZERS = {"Precompiled", "NFC", "NFD", "NFKC", "NFKD", "Lowercase", "Nmt"}
_DELETING_NORMALIZERS = {"BertNormalizer", "StripAccents"}
_SPACE_DROPPING = {"BertPreTokenizer", "Whitespace", "WhitespaceSplit"}
_SINGLE_SPACES = {"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": " "}


class PieceEngine:
    """If the tokenizer `drops_spaces`, a piece is a word. Otherwise it is a word with the white space before it."""

    block_bytes = 1 << 23

    def __init__(self, backend: Any, definition: Definition, cuts_before: bytes, *, drops_spaces: bool) -> None:
        """`backend` is this engine's own, as it gets one more token."""
        import tokenizers

        backend.add_tokens([tokenizers.AddedToken(_BETWEEN_PIECES, normalized=False)])
        self._backend, self._between = backend, backend.token_to_id(_BETWEEN_PIECES)
        self._definition, self._cuts_before, self._drops_spaces = definition, cuts_before, drops_spaces
        self._singles = _punctuation_apart(backend)
        self._known: dict[bytes, bytes] = {}
        """Each piece's ids, as they lie in an array."""

    @classmethod
    def for_pipeline(cls, backend: Any, text: str, size: int, definition: Definition) -> Self | None:
        normalizers, splitters = steps_of(backend.normalizer), steps_of(backend.pre_tokenizer)
        first, added = splitters[0] if splitters else {"type": None}, backend.get_added_tokens_decoder().values()
        drops_spaces = first["type"] in _SPACE_DROPPING
        allowed = _LOCAL_NORMALIZERS | (_DELETING_NORMALIZERS if drops_spaces else set())
        if not all(step["type"] in allowed or step == _SINGLE_SPACES for step in normalizers):
            return None
        if any(len(token.content.split()) != 1 or token.content.strip() != token.content for token in added):
            return None
        if drops_spaces:
            cuts_before = b" \n"
            is_local = all(step.get("prepend_scheme") != "first" for step in splitters)
        else:
            makes_spaces = backend.normalizer is not None and backend.normalizer.normalize_str("\n") == " "
            cuts_before = b" \n" if makes_spaces else b" "
            at_spaces = first.get("split") if first["type"] == "Metaspace" else first.get("use_regex")
            is_local = len(splitters) == 1 and bool(at_spaces) and not any(token.rstrip for token in added)
        if not is_local:
            return None
        own = type(backend)(backend.model)  # shared, as a large model takes a second to copy
        own.normalizer, own.pre_tokenizer = backend.normalizer, backend.pre_tokenizer
        own.encode_special_tokens = backend.encode_special_tokens
        own.add_tokens([token for _, token in sorted(backend.get_added_tokens_decoder().items())])
        if own.get_added_tokens_decoder() != backend.get_added_tokens_decoder():
            return None
        return cls(own, definition, cuts_before, drops_spaces=drops_spaces)

    def encode(self, blocks: Iterable[TextBlock]) -> Iterator[tuple[TextBlock, Runs]]:
        return map_ahead(self._encoded, blocks)

    def _encoded(self, block: TextBlock) -> tuple[TextBlock, Runs]:
        import pyarrow as pa

        if len(self._known) > _MOST_PIECES_KEPT:
            self._known = {}
        known, words = self._known, self._pieces(block)
        distinct = words.distinct.to_pylist()
        found = list(map(known.get, distinct))
        if new := [number for number, ids in enumerate(found) if ids is None]:
            for number, ids in zip(new, binary_array(*self._ids_of(words.distinct.take(new))).to_pylist(), strict=True):
                found[number] = known[distinct[number]] = ids
        ids, offsets = runs_of(pa.array(found, pa.large_binary()).take(words.numbers), self._definition.dtype)
        return block, (ids, offsets[words.offsets])

    def _pieces(self, block: TextBlock) -> Words:
        data = block.data
        is_space = data == ord(" ")
        if b"\n" in self._cuts_before:
            is_space |= data == ord("\n")
        # SentencePiece's normaliser works on clusters, such as a space with the marks that follow it.
        is_space[block.non_ascii.places[block.non_ascii.where(_joins_a_space)] - 1] = False
        if self._singles is not None:
            is_single = self._singles.take(data)
            return words_between(block, ~(is_space | is_single), np.flatnonzero(is_single))
        if self._drops_spaces:
            return words_between(block, ~is_space)
        # Not after white space, nor after a character that normalising might turn into it or delete.
        follows_word = np.append(False, (data > ord(" ")) & (data != 0x7F))
        ends = block.non_ascii.ends(block.non_ascii.where(_is_not_solid))
        follows_word[np.minimum(ends[:, None] + np.arange(4), len(data))] = False  # or with the marks of its cluster
        return words_from(block, np.flatnonzero(is_space & follows_word[:-1]))

    def _ids_of(self, new: Any) -> Runs:
        """Many pieces go in one text with a token between them, as a call for each would take several times as long."""
        pieces = TextBlock.of_arrow(new).texts()
        # A tokenizer may treat a text's very start in its own way.
        is_apart = [_BETWEEN_PIECES in each or not (self._drops_spaces or each[0] in " \n") for each in pieces]
        apart = np.flatnonzero(is_apart)
        others = self._definition.ids_of([pieces[number] for number in apart.tolist()])
        for number in apart.tolist():
            pieces[number] = ""
        groups = (pieces[first : first + _PIECES_AT_ONCE] for first in range(0, len(pieces), _PIECES_AT_ONCE))
        texts = [_BETWEEN_PIECES.join([*group, ""]) for group in groups]
        encoded = self._backend.encode_batch_fast(texts, add_special_tokens=False)
        ids = np.fromiter(chain.from_iterable(each.ids for each in encoded), np.uint32)
        is_between = ids == self._between
        lengths = np.diff(np.flatnonzero(is_between), prepend=-1) - 1
        return with_runs((ids[~is_between].astype(self._definition.dtype), offsets_of(lengths)), apart, others)


def _punctuation_apart(backend: Any) -> Array | None:
    """The bytes that BERT's tokenizer always takes alone. Cutting there too leaves far fewer distinct pieces."""
    steps = [step["type"] for step in steps_of(backend.normalizer) + steps_of(backend.pre_tokenizer)]
    if steps != ["BertNormalizer", "BertPreTokenizer"]:
        return None
    in_added = set("".join(token.content for token in backend.get_added_tokens_decoder().values()))
    return np.isin(np.arange(256), list(map(ord, set(string.punctuation) - in_added)))


def _is_not_solid(character: str) -> bool:
    return unicodedata.category(character)[0] not in "LMNP"


def _joins_a_space(character: str) -> bool:
    return unicodedata.category(character) in ("Mn", "Mc", "Me", "Cf", "Sk") or character in "\u0e33\u0eb3\uff9e\uff9f"
