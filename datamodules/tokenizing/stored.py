"""Opens a tokenizer in any form that a user may have it in, and reads the vocabularies of every release."""

import json
import os
import unicodedata
import zipfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..basics.cache import Cache
from ..basics.errors import DataError
from ..formats.checkpoint import read_checkpoint
from ..formats.files import File
from ..formats.finding import files_at
from ..formats.lua.data import Torch7File
from ..formats.reading import Reading
from ..formats.registry import FORMATS
from ..formats.text import text_blocks
from . import dictionaries
from .base import VOCAB_FORMAT, IdTokenizer, Tokenizer
from .subwords import pretrained
from .subwords.sentencepiece import SentencePieceTokenizer
from .subwords.tokenizer import SubwordTokenizer
from .symbols import ByteTokenizer, CharTokenizer
from .word_lists import KNOWN_FILES, from_word_list
from .words import WordTokenizer

_CLASSES: dict[str, type[Tokenizer]] = {
    cls.kind: cls
    for cls in (CharTokenizer, ByteTokenizer, WordTokenizer, SubwordTokenizer, SentencePieceTokenizer, IdTokenizer)
}


def tokenizer_from_state(state: Mapping[str, Any]) -> Tokenizer:
    """The inverse of `Tokenizer.state_dict`, for every format that was released."""
    fields = dict(state)
    if (version := fields.pop("seqfeed_vocabulary")) > VOCAB_FORMAT:
        raise DataError(f"This vocabulary has format {version}, from a newer seqfeed. Upgrade seqfeed.")
    if version == 1:
        fields["special_ids"] = fields.pop("marks")
        if "definition" in fields:
            fields["split_special_tokens"] = True
    return _CLASSES[fields.pop("kind")](**fields)


def load_tokenizer(path: str | os.PathLike[str]) -> Tokenizer:
    """The tokenizer in anything that the `vocab` option takes; from a checkpoint for pairs, the target side's."""
    return opened_tokenizers(path, Reading(), Cache())[-1]


def opened_tokenizers(given: Any, reading: Reading, cache: Cache) -> list[Tokenizer]:
    """One tokenizer, or both from a checkpoint for pairs."""
    if isinstance(given, Tokenizer):
        return [given]
    if not isinstance(given, str | os.PathLike):
        return [pretrained.from_object(given)]
    location = os.fspath(given)
    if location.startswith("hf:") and not location.startswith("hf://"):
        return [pretrained.from_hub(location.removeprefix("hf:"))]
    folder = Path(location).expanduser()
    if (folder / "meta.pt").is_file():
        return _from_checkpoint(folder, location)
    if any((folder / name).is_file() for name in ("tokenizer.json", "tokenizer_config.json", "config.json")):
        return [pretrained.from_folder(folder)]
    file, *others = files_at(location, Reading(reading.encoding), cache)
    if others:
        raise DataError(f"A vocabulary is one file, but {others[0].name} was found beside {file.name}. Name one.")
    if file.extension == "ckpt" or zipfile.is_zipfile(file.path):
        return _from_checkpoint(file.path, file.name)
    return [_from_file(file)]


def vocabularies_in(checkpoint: Mapping[str, Any]) -> list[Tokenizer]:
    parts = (part for part in checkpoint.values() if isinstance(part, dict) and part.get("vocabularies"))
    return [tokenizer_from_state(state) for state in next(parts, {}).get("vocabularies", ())]


def _from_checkpoint(path: Path, name: str) -> list[Tokenizer]:
    if not (tokenizers := vocabularies_in(read_checkpoint(path, name))):
        raise DataError(f"{name} holds no vocabulary. Pass a checkpoint of a run with a seqfeed DataModule.")
    return tokenizers


def _from_file(file: File) -> Tokenizer:
    if FORMATS.get(file.extension) is Torch7File:
        return dictionaries.from_torch7(file)
    if file.extension == "dict":
        return dictionaries.from_dict_file(file)
    try:
        if file.extension in ("model", "spm"):
            return SentencePieceTokenizer.of(b"".join(file.byte_blocks()))
        opening = next(file.byte_blocks(), b"")[:200].removeprefix(b"\xef\xbb\xbf")
        if file.extension != "json" and not b"".join(opening.split()).startswith(b'{"'):
            return from_word_list(file)
        text = "".join(text_blocks(replace(file, reading=Reading())))
        if '"seqfeed_vocabulary"' in text:
            return _as_saved(tokenizer_from_state(json.loads(text)))
        return pretrained.from_definition(text, file.path.parent if file.path.name == "tokenizer.json" else None)
    except DataError:
        raise
    except Exception as error:  # `tokenizers` raises plain Exceptions
        raise DataError(f"{file.name} can't be read as a vocabulary: {error}. {KNOWN_FILES}") from error


def _as_saved(tokenizer: Tokenizer) -> Tokenizer:
    """Checks a file that other programs may have saved again, and undoes their decomposing its accents."""
    if isinstance(tokenizer, SubwordTokenizer) and "G\u0307" in tokenizer.definition:  # a space, in byte-level BPE
        tokenizer = replace(tokenizer, definition=unicodedata.normalize("NFC", tokenizer.definition))
    elif isinstance(tokenizer, CharTokenizer | ByteTokenizer):
        composed = [each if len(each) == 1 else unicodedata.normalize("NFC", each) for each in tokenizer.symbols]
        tokenizer = replace(tokenizer, symbols=composed)
    elif isinstance(tokenizer, WordTokenizer) and (form := tokenizer.normalize):
        tokenizer = replace(tokenizer, symbols=[unicodedata.normalize(form, each) for each in tokenizer.symbols])  # type: ignore[arg-type]
    for token in [tokenizer.vocab_size - 1, *tokenizer.special_ids.values()]:
        if type(token) is not int or not 0 <= token < tokenizer.vocab_size:
            raise ValueError(f"it has the id {token!r}, but ids are whole numbers below its size")
    return tokenizer
