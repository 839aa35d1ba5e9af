"""What every tokenizer offers."""

import json
import os
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Protocol, Self

import numpy as np

from ..basics.arrays import Array
from ..basics.cache import digest_of
from ..basics.errors import DataError
from ..formats.source import IdSpace

VOCAB_FORMAT = 2
SPELLINGS = {"pad": "<pad>", "unk": "<unk>", "bos": "<s>", "eos": "</s>"}


class Scanner(Protocol):
    """Turns blocks of text into codes, before a vocabulary need exist. A tokenizer's `table` maps codes to ids."""

    def scan(self, blocks: Iterable[str], name: str) -> Iterator[Array]: ...

    @property
    def markers(self) -> tuple[int, int]:
        """The codes of the start marker and the end marker."""


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Tokenizer(ABC):
    """Text to ids and back. Special tokens are ids, not words: no text encodes to one, except to the unknown token."""

    kind: ClassVar[str]
    token_separator: ClassVar[str] = ""
    """What stands between two tokens in decoded text."""
    has_documents: ClassVar[bool] = False
    """Whether EOS ends each document of running text."""
    ends_lines: ClassVar[bool] = False
    """Whether EOS ends each line of running text."""
    is_characters: ClassVar[bool] = False

    special_ids: dict[str, int] = field(default_factory=dict)
    """The ids of those of "pad", "unk", "bos" and "eos" that it has."""
    normalize: str | None = None
    lowercase: bool = False

    @property
    def pad_id(self) -> int | None:
        return self.special_ids.get("pad")

    @property
    def unk_id(self) -> int | None:
        return self.special_ids.get("unk")

    @property
    def bos_id(self) -> int | None:
        return self.special_ids.get("bos")

    @property
    def eos_id(self) -> int | None:
        return self.special_ids.get("eos")

    @property
    def id_space(self) -> IdSpace:
        return IdSpace(self.vocab_size, self.bos_id, self.eos_id)

    @property
    def line_end_id(self) -> int | None:
        """What ends a line of running text, or with subwords a document."""
        return self.eos_id

    @property
    @abstractmethod
    def vocab_size(self) -> int: ...

    @abstractmethod
    def encode(self, text: str) -> list[int]:
        """The ids of `text`, with no special tokens around them."""

    def decode(self, ids: Iterable[int] | Any) -> str:
        """The text of a list, array or tensor of ids. Padding, BOS and -100 are passed over."""
        silent = {self.pad_id, self.bos_id} - {self.eos_id}
        listed = ids.tolist() if hasattr(ids, "tolist") else map(int, ids)
        return self._decode([token for token in listed if token >= 0 and token not in silent])

    @abstractmethod
    def spell(self, token: int) -> str:
        """One id as the vocabulary writes it."""

    def scanner(self, *, running: bool) -> Scanner:
        raise DataError("These ids came without a vocabulary, so text can't be added to them. Pass one as `vocab`.")

    def table(self, scanner: Any) -> Array:
        """The id for each of the scanner's codes, or -1 where there is none."""
        raise NotImplementedError

    @cached_property
    def byte_lengths(self) -> Array | None:
        """The bytes of text behind each id, for tokenizers that lose none. A special token counts as one."""
        return None

    def clean(self, text: str) -> str:
        """The text as this tokenizer sees it."""
        if self.lowercase:
            text = text.lower()
        return unicodedata.normalize(self.normalize, text) if self.normalize else text  # type: ignore[arg-type]

    def with_special_tokens(self, *names: str) -> Self:
        """This tokenizer with any missing special tokens added at the end. EOS can serve as BOS."""
        tokenizer = self
        for name in names:
            if name == "bos" and name not in tokenizer.special_ids and tokenizer.eos_id is not None:
                tokenizer = replace(tokenizer, special_ids={**tokenizer.special_ids, name: tokenizer.eos_id})
            elif name not in tokenizer.special_ids:
                special_ids = {**tokenizer.special_ids, name: tokenizer.vocab_size}
                tokenizer = replace(tokenizer._extended(SPELLINGS[name]), special_ids=special_ids)
        return tokenizer

    def state_dict(self) -> dict[str, Any]:
        """Everything about this tokenizer, as plain values."""
        values = {each.name: getattr(self, each.name) for each in fields(self)}
        return {"seqfeed_vocabulary": VOCAB_FORMAT, "kind": self.kind, **values}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a file that the `vocab` option takes."""
        Path(path).write_text(json.dumps(self.state_dict()), encoding="utf-8")

    @cached_property
    def fingerprint(self) -> str:
        """Equal for two tokenizers when every id means the same in both."""
        return digest_of([self.kind, self._spellings()])

    def _spellings(self) -> object:
        return [self.spell(token) for token in range(self.vocab_size)]

    def _table_with_markers(self, table: Array, scanner: Scanner) -> Array:
        table[list(scanner.markers)] = [self.special_ids.get("bos", -1), self.special_ids.get("eos", -1)]
        return table

    @abstractmethod
    def _decode(self, ids: list[int]) -> str: ...

    @abstractmethod
    def _extended(self, spelling: str) -> Self:
        """This tokenizer with one more id."""

    def __len__(self) -> int:
        return self.vocab_size

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return f"{type(self).__name__}(vocab_size={self.vocab_size})"


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class IdTokenizer(Tokenizer):
    """For ids that came without a vocabulary. Its text is the numbers themselves."""

    kind = "ids"
    token_separator = " "
    size: int

    @property
    def vocab_size(self) -> int:
        return self.size

    def encode(self, text: str) -> list[int]:
        if not all(word.isdecimal() and int(word) < self.size for word in text.split()):
            raise DataError(f"Without a vocabulary, text is ids below {self.size} with spaces between, not {text!r}.")
        return list(map(int, text.split()))

    def spell(self, token: int) -> str:
        return str(token)

    def _spellings(self) -> object:
        return self.size

    def _decode(self, ids: list[int]) -> str:
        return " ".join(map(str, ids))

    def _extended(self, spelling: str) -> Self:
        return replace(self, size=self.size + 1)


def same_ids(ours: Iterable[Tokenizer], theirs: Iterable[Tokenizer]) -> bool:
    return [tokenizer.fingerprint for tokenizer in ours] == [tokenizer.fingerprint for tokenizer in theirs]


def translate(codes: Array, table: Array) -> Array:
    """`table[codes]`, by the fastest way for their types."""
    if codes.dtype == table.dtype == np.uint8:
        return np.frombuffer(codes.tobytes().translate(table[:256].tobytes().ljust(256)), np.uint8)
    return table.take(codes)
