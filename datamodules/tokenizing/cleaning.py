"""Lower-casing and Unicode normalisation of whole blocks. Only the texts that may change become strings."""

import unicodedata
from functools import cache, partial
from typing import Any

import numpy as np

from ..formats.blocks import TextBlock

_LOWER_CASE = bytes(range(256)).lower()


def cleaned(text: str, *, lowercase: bool, form: Any) -> str:
    if lowercase:
        text = text.lower()
    if not form or text.isascii() or unicodedata.is_normalized(form, text):
        return text
    # Normalising is slow, and in most text few lines need it.
    return "\n".join([unicodedata.normalize(form, line) for line in text.split("\n")])


def cleaned_block(block: TextBlock, *, lowercase: bool, form: str | None) -> TextBlock:
    if not (lowercase or form):
        return block
    numbers = block.holding(partial(_may_change, lowercase=lowercase, form=form))
    texts = [cleaned(block.text(number), lowercase=lowercase, form=form) for number in numbers.tolist()]
    if lowercase:
        block = TextBlock(block.data.tobytes().translate(_LOWER_CASE), block.offsets)
    return block.with_texts(numbers, texts)


def joins_backwards(character: str) -> bool:
    """Whether NFC may join it to the character before: marks, Hangul's later jamo, and Kirat Rai's vowels."""
    return (
        unicodedata.category(character)[0] == "M"
        or "\u1160" <= character <= "\u11ff"
        or "\U00016d67" <= character <= "\U00016d68"
    )


@cache
def _may_change(character: str, *, lowercase: bool, form: Any) -> bool:
    if lowercase and character.lower() != character:
        return True
    return bool(form) and (joins_backwards(character) or not unicodedata.is_normalized(form, character))


def not_normalized(block: TextBlock, form: Any) -> Any:
    """The numbers of the texts that normalising would change."""
    suspects = block.holding(partial(_may_change, lowercase=False, form=form))
    return suspects[np.array([not unicodedata.is_normalized(form, block.text(n)) for n in suspects.tolist()], bool)]
