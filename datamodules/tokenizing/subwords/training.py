"""Fits byte-level BPE, which encodes any text and decodes it unchanged."""

import json
import subprocess
import sys
import unicodedata
from typing import Any

from ...basics.errors import DataError
from ...formats.blocks import TextBlock
from ..base import SPELLINGS
from .giga import MARKS_IN_WORDS_PATTERN
from .tokenizer import SubwordTokenizer

DEFAULT_SIZE = 8000
_SPECIAL = ("pad", "bos", "eos")
_FEWEST_MARKS = 0.002  # as a share of the bytes
# It prints as it goes, so it runs in a process of its own.
_GIGATOKEN_JOB = """
import json, sys, gigatoken
merges = gigatoken.train_bpe(sys.stdin.buffer.read(), int(sys.argv[1]), [])[1]
print("\\n" + json.dumps([[part.decode("latin-1") for part in merge] for merge in merges]))
"""


def checked_size(max_vocab: int | None) -> int:
    if (size := max_vocab or DEFAULT_SIZE) < (least := 256 + len(_SPECIAL)):
        raise DataError(f"BPE needs an id for every byte and special token, so `max_vocab` must be at least {least}.")
    return size


def trained_bpe(texts: TextBlock, size: int, min_count: int, **fields: Any) -> SubwordTokenizer:
    import tokenizers
    from tokenizers import pre_tokenizers

    special, alphabet = [SPELLINGS[name] for name in _SPECIAL], sorted(pre_tokenizers.ByteLevel.alphabet())
    # GPT-2's way of finding words cuts them at every combining mark, such as the vowel signs of Hindi and Thai.
    has_marks = len(texts.non_ascii.where(_is_mark)) > _FEWEST_MARKS * len(texts.data)
    steps = [pre_tokenizers.Split(tokenizers.Regex(MARKS_IN_WORDS_PATTERN), "isolated")] * has_marks
    as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=not has_marks)
    backend = tokenizers.Tokenizer(tokenizers.models.BPE())
    backend.pre_tokenizer = pre_tokenizers.Sequence([*steps, as_bytes]) if steps else as_bytes
    backend.decoder = tokenizers.decoders.ByteLevel()
    # gigatoken is several times faster once it has started, but knows only GPT-2's way, and no least count.
    if has_marks or min_count > 1 or len(texts.data) < 1 << 18:
        options: dict[str, Any] = {"min_frequency": min_count, "special_tokens": special, "initial_alphabet": alphabet}
        backend.train_from_iterator(
            texts.texts(), tokenizers.trainers.BpeTrainer(vocab_size=size, show_progress=False, **options)
        )
    else:
        merges = _merges_by_gigatoken(texts, size - len(special))
        tokens = dict.fromkeys([*special, *alphabet, *map("".join, merges)])
        backend.model = tokenizers.models.BPE({token: number for number, token in enumerate(tokens)}, merges)
        backend.add_special_tokens(special)
    special_ids = {name: number for number, name in enumerate(_SPECIAL)}
    return SubwordTokenizer.around(
        backend, special_ids=special_ids, trained_here=True, split_special_tokens=True, **fields
    )


def _merges_by_gigatoken(texts: TextBlock, size: int) -> list[tuple[str, str]]:
    command = [sys.executable, "-P", "-c", _GIGATOKEN_JOB, str(size)]
    done = subprocess.run(command, input=texts.data.data, capture_output=True, check=False)
    if done.returncode:
        raise RuntimeError(f"Fitting BPE failed: {done.stderr.decode(errors='replace')[-2000:]}")
    # ByteLevel spells the bytes that don't print with the characters from U+0100 on.
    unprintable = [byte for byte in range(256) if byte <= 0x20 or 0x7F <= byte <= 0xA0 or byte == 0xAD]
    spelled = {byte: 0x100 + number for number, byte in enumerate(unprintable)}
    return [
        (left.translate(spelled), right.translate(spelled)) for left, right in json.loads(done.stdout.splitlines()[-1])
    ]


def _is_mark(character: str) -> bool:
    return unicodedata.category(character)[0] == "M"
