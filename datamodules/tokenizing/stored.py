"""Opens a stored vocabulary: a file of ours, a checkpoint, a `tokenizer.json`, or a Lua loader's dictionary."""

import json
import os
import zipfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..basics.cache import Cache
from ..basics.errors import DataError
from ..formats.checkpoint import read_checkpoint
from ..formats.files import File, files_at
from ..formats.lua.data import Torch7File
from ..formats.reading import Reading
from ..formats.registry import FORMATS
from ..formats.text import text_blocks
from . import dictionaries
from .base import VOCAB_FORMAT, IdTokenizer, Tokenizer
from .subwords import SubwordTokenizer
from .symbols import ByteTokenizer, CharTokenizer
from .words import WordTokenizer

_CLASSES: dict[str, type[Tokenizer]] = {
    cls.kind: cls for cls in (CharTokenizer, ByteTokenizer, WordTokenizer, SubwordTokenizer, IdTokenizer)
}


def tokenizer_from_state(state: Mapping[str, Any]) -> Tokenizer:
    """The inverse of `Tokenizer.state_dict`, for every format that was released."""
    fields = dict(state)
    if (version := fields.pop("seqfeed_vocabulary")) > VOCAB_FORMAT:
        raise DataError(f"This vocabulary has format {version}, from a newer seqfeed. Upgrade seqfeed.")
    if version == 1:
        fields["special_ids"] = fields.pop("marks")
    return _CLASSES[fields.pop("kind")](**fields)


def load_tokenizer(path: str | os.PathLike[str]) -> Tokenizer:
    """The tokenizer in any file that the `vocab` option takes; from a checkpoint for pairs, the target side's."""
    return stored_tokenizers(path, Reading(), Cache())[-1]


def stored_tokenizers(location: str | os.PathLike[str], reading: Reading, cache: Cache) -> list[Tokenizer]:
    """The tokenizer in a file, or both from a checkpoint for pairs."""
    file, *others = files_at(os.fspath(location), Reading(reading.encoding), cache)
    if others:
        raise DataError(f"A vocabulary is one file, but {others[0].name} was found beside {file.name}. Name one.")
    if FORMATS.get(file.extension) is Torch7File:
        return [dictionaries.from_torch7(file)]
    if ".dict" in Path(file.name.lower()).suffixes[-2:]:
        return [dictionaries.from_dict_file(file)]
    if file.name.lower().endswith(".ckpt") or zipfile.is_zipfile(file.path):
        for part in read_checkpoint(file.path, file.name).values():
            if isinstance(part, dict) and part.get("vocabularies"):
                return [tokenizer_from_state(state) for state in part["vocabularies"]]
        raise DataError(f"{file.name} holds no vocabulary. Pass a checkpoint of a run with a seqfeed DataModule.")
    return [_from_json(file)]


def _from_json(file: File) -> Tokenizer:
    text = "".join(text_blocks(replace(file, reading=Reading())))
    try:
        content = json.loads(text)
        if "seqfeed_vocabulary" in content:
            return tokenizer_from_state(content)
        import tokenizers

        return SubwordTokenizer.wrapping(tokenizers.Tokenizer.from_str(text))
    except Exception as error:  # `tokenizers` raises plain Exceptions
        raise DataError(
            f"{file.name} can't be read as a vocabulary: {error}. Pass a file written by `tokenizer.save`, a "
            "checkpoint, a tokenizer.json, or a .t7, .th7 or .dict dictionary."
        ) from error
