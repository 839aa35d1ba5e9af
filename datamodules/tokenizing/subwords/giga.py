"""Byte-level BPE, as in GPT-2, Llama 3 and Qwen, through gigatoken."""

import json
import unicodedata
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any, Self

import numpy as np

from ...basics.arrays import Array
from ...basics.runs import Runs, with_runs
from ...basics.threads import map_ahead
from ...formats.blocks import TextBlock
from ..cleaning import not_normalized
from .engine import Definition, steps_of

_CONTRACTIONS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
LLAMA3_PATTERN = (
    rf"{_CONTRACTIONS}|[^\r\n\p{{L}}\p{{N}}]?\p{{L}}+|\p{{N}}{{1,3}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{_SPACES}"
)
QWEN2_PATTERN = LLAMA3_PATTERN.replace("{1,3}", "")
MARKS_IN_WORDS_PATTERN = QWEN2_PATTERN.replace(r"]?\p{L}+", r"]?[\p{L}\p{M}]+").replace(r"\s\p{L}", r"\s\p{L}\p{M}")
"""Qwen 3.5's, in which vowel signs and other combining marks belong to their words."""
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
O200K_PATTERN = (
    rf"{_LEAD}{_UPPER}*{_LOWER}+{_CONTRACTIONS}?|{_LEAD}{_UPPER}+{_LOWER}*{_CONTRACTIONS}?"
    rf"|\p{{N}}{{1,3}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{_SPACES}"
)
TESTED_PATTERNS = (LLAMA3_PATTERN, QWEN2_PATTERN, MARKS_IN_WORDS_PATTERN, O200K_PATTERN)
_SINGLE_DIGITS = {"type": "Digits", "individual_digits": True}


class GigaEngine:
    """gigatoken does the splitting and merging. The few texts on which it could differ go to the definition."""

    block_bytes = 1 << 21

    def __init__(self, backend: Any, text: str, size: int, definition: Definition, *, splits_digits: bool) -> None:
        import gigatoken

        self._definition, self._size, self._splits_digits = definition, size, splits_digits
        self._composes = backend.normalizer is not None
        self._engine = gigatoken.Tokenizer.from_json(_for_gigatoken(backend, text, size, splits_digits=splits_digits))

    @classmethod
    def for_pipeline(cls, backend: Any, text: str, size: int, definition: Definition) -> Self | None:
        """`text` is the backend's tokenizer.json, and `size` its number of ids."""
        model, steps = backend.model, steps_of(backend.pre_tokenizer)
        if splits_digits := steps[:1] == [_SINGLE_DIGITS]:
            steps = steps[1:]
        added = backend.get_added_tokens_decoder().values()
        is_tested = (
            type(model).__name__ == "BPE"
            and not (model.byte_fallback or model.continuing_subword_prefix or model.end_of_word_suffix)
            and steps_of(backend.normalizer) in ([], [{"type": "NFC"}])
            and _is_tested_splitting(steps)
            and not any(token.single_word for token in added)
            and not (splits_digits and any(_has_number(token.content) for token in added))
        )
        try:
            return cls(backend, text, size, definition, splits_digits=splits_digits) if is_tested else None
        except (ValueError, RuntimeError):  # it has demands of its own, such as on the order of the ids
            return None

    def encode(self, blocks: Iterable[TextBlock]) -> Iterator[tuple[TextBlock, Runs]]:
        return map_ahead(self._encoded, blocks)

    def _encoded(self, block: TextBlock) -> tuple[TextBlock, Runs]:
        edges = _around_digits(block) if self._splits_digits else block.offsets
        ids, offsets = self._ids_between(block.data, edges)
        if self._splits_digits:
            offsets = offsets[np.searchsorted(edges, block.offsets)]
        doubtful = [block.holding(_is_new_to_unicode)]
        if self._composes:  # the two libraries normalise by different versions of Unicode
            doubtful.append(not_normalized(block, "NFC"))
        if ids.max(initial=0) >= self._size:
            doubtful.append(np.searchsorted(offsets, np.flatnonzero(ids >= self._size), "right") - 1)
        runs = ids.astype(self._definition.dtype), offsets
        if len(numbers := np.unique(np.concatenate(doubtful))):
            runs = with_runs(runs, numbers, self._definition.ids_of([block.text(n) for n in numbers.tolist()]))
        return block, runs

    def _ids_between(self, data: Array, edges: Array) -> Runs:
        from awkward import Array as Ragged
        from awkward import contents, index

        characters = contents.NumpyArray(data, parameters={"__array__": "byte"})
        texts = contents.ListOffsetArray(index.Index64(edges), characters, parameters={"__array__": "bytestring"})
        # Our own threads share the blocks out, which also works in a forked process.
        encoded = self._engine.encode_batch(Ragged(texts), parallel=False).layout
        return np.asarray(encoded.content.data), np.asarray(encoded.offsets.data)


def _is_tested_splitting(steps: list[dict[str, Any]]) -> bool:
    if not steps or steps[-1]["type"] != "ByteLevel" or steps[-1]["add_prefix_space"]:
        return False
    if steps[-1]["use_regex"]:
        return len(steps) == 1
    tested = [
        {"type": "Split", "pattern": {"Regex": each}, "behavior": "Isolated", "invert": False}
        for each in TESTED_PATTERNS
    ]
    return len(steps) == 2 and steps[0] in tested


def _for_gigatoken(backend: Any, text: str, size: int, *, splits_digits: bool) -> str:
    """Without what is done here instead, and with ids beyond the vocabulary for any bytes that it lacks."""
    from tokenizers.pre_tokenizers import ByteLevel

    lacking = [byte for byte in sorted(ByteLevel.alphabet()) if backend.model.token_to_id(byte) is None]
    if not (lacking or splits_digits or backend.normalizer or backend.encode_special_tokens):
        return text
    content = json.loads(text)
    content["normalizer"] = None
    steps = steps_of(backend.pre_tokenizer)[splits_digits:]
    content["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": steps} if steps[1:] else steps[0]
    content["model"]["vocab"].update({byte: size + number for number, byte in enumerate(lacking)})
    if backend.encode_special_tokens:
        content["added_tokens"] = [token for token in content["added_tokens"] if not token["special"]]
    return json.dumps(content)


def _around_digits(block: TextBlock) -> Array:
    others, digits = block.non_ascii, np.flatnonzero(block.data - np.uint8(ord("0")) < 10)
    numbers = others.where(_has_number)
    edges = np.concatenate([block.offsets, digits, digits + 1, others.places[numbers], others.ends(numbers)])
    edges.sort(kind="stable")
    return edges[np.diff(edges, prepend=-1) > 0]


def _has_number(text: str) -> bool:
    return any(unicodedata.category(character)[0] == "N" for character in text)


@cache
def _is_new_to_unicode(character: str) -> bool:
    """gigatoken may know it as a letter where `tokenizers` doesn't yet."""
    return unicodedata.category(character) == "Cn" or not _assigned().pre_tokenize_str(character)


@cache
def _assigned() -> Any:
    from tokenizers import Regex, pre_tokenizers

    return pre_tokenizers.Split(Regex(r"\p{Cn}"), "removed")
