"""The dictionaries of the original Lua loaders. Our ids are theirs minus 1."""

from collections.abc import Mapping
from itertools import chain
from typing import Any

import numpy as np

from ..basics.errors import MAX_VOCAB, DataError
from ..formats.files import File
from ..formats.lua import torch7
from ..formats.text import line_blocks
from .base import Tokenizer
from .symbols import ByteTokenizer
from .words import WordTokenizer

_SEQ2SEQ_ATTN_SPECIAL_TOKENS = {"pad": 0, "unk": 1, "bos": 2, "eos": 3}
_BILLION_WORDS_SPECIAL_TOKENS = {"unk": "<UNK>", "bos": "<S>", "eos": "</S>"}


def from_dict_file(file: File) -> Tokenizer:
    """seq2seq-attn: on each line a word, a space and its id."""
    words = {}
    lines = chain.from_iterable(line_blocks(file))
    for number, line in enumerate(lines, 1):
        word, _, token = line.rstrip().rpartition(" ")
        if word and token.isdecimal() and len(token) < 10 and int(token) not in words:
            words[int(token)] = word
        elif line.strip():
            raise DataError(
                f"{file.name}, line {number:,}, isn't a word, a space and a new id: {line[:60]!r}. Mend it."
            )
    if len(words) < len(_SEQ2SEQ_ATTN_SPECIAL_TOKENS):
        raise DataError(f"{file.name} lacks the four special tokens that begin a .dict file. Get a whole copy.")
    return WordTokenizer(symbols=_in_order(file, words, len(words)), special_ids=dict(_SEQ2SEQ_ATTN_SPECIAL_TOKENS))


def from_torch7(file: File) -> Tokenizer:
    table = torch7.load(file.seekable_path(), name=file.name)
    if isinstance(table, dict) and table:
        if isinstance(table.get("index_to_symbol"), dict) and isinstance(table.get("index_to_freq"), np.ndarray):
            return _facebook(file, table)
        if all(isinstance(key, str) and len(_as_stored(key)) == 1 and type(table[key]) is int for key in table):
            by_id = {token: _as_stored(byte).decode("latin-1") for byte, token in table.items()}
            return ByteTokenizer(symbols=_in_order(file, by_id, len(table), spell=False))
        if all(type(key) is int and key > 0 and isinstance(word, str) for key, word in table.items()):
            return _billion_words(file, table)
    raise DataError(
        f"{file.name} is no dictionary that seqfeed knows. Pass char-rnn's vocab.t7, a dictionary of SCRNNs or MIXER, "
        "or Billion Words' word_map.th7."
    )


def _facebook(file: File, table: Mapping[str, Any]) -> Tokenizer:
    """SCRNNs and MIXER. Both leave stale entries above the true size."""
    size = table.get("nwords", len(table["index_to_freq"]))
    symbols = _in_order(file, table["index_to_symbol"], size)
    special_ids = {"unk": 0}
    if type(separator := table.get("separatorIndex")) is int and 0 < separator <= size:
        special_ids["eos"] = separator - 1
    tokenizer = WordTokenizer(symbols=symbols, special_ids=special_ids)
    return tokenizer.with_special_tokens("bos", "pad") if "nwords" in table else tokenizer


def _billion_words(file: File, words: Mapping[int, str]) -> Tokenizer:
    size = max(words)
    symbols = _in_order(file, {**dict.fromkeys(range(1, min(size, MAX_VOCAB) + 1), ""), **words}, size)
    special_ids = {
        name: symbols.index(spelling) for name, spelling in _BILLION_WORDS_SPECIAL_TOKENS.items() if spelling in symbols
    }
    return WordTokenizer(symbols=symbols, special_ids=special_ids)


def _in_order(file: File, words: Mapping[int, Any], size: object, *, spell: bool = True) -> list[str]:
    if not isinstance(size, int) or not 0 < size <= MAX_VOCAB:
        raise DataError(
            f"{file.name} has the size {size!r}; the limit is {MAX_VOCAB:,}. Check that it is a dictionary."
        )
    symbols = []
    for token in range(1, size + 1):
        if not isinstance(word := words.get(token), str):
            raise DataError(f"{file.name} should have ids 1 to {size:,}, but lacks {token:,}. Get a whole copy.")
        symbols.append(_as_stored(word).decode(errors="backslashreplace") if spell else word)
    return symbols


def _as_stored(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")
