"""What every tokenizer offers."""

import json
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self

from xxhash import xxh3_128_hexdigest

from ..basics.arrays import Array
from ..basics.cache import digest_of
from ..basics.errors import DataError
from ..formats.blocks import TextBlock
from ..formats.source import IdSpace
from .cleaning import cleaned, cleaned_block
from .scanning import Cut, Frame, Scanner

VOCAB_FORMAT = 2
SPELLINGS = {"pad": "<pad>", "unk": "<unk>", "bos": "<s>", "eos": "</s>"}
_TAG = "tag "


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Tokenizer(ABC):
    """Text to ids and back."""

    kind: ClassVar[str]
    token_separator: ClassVar[str] = ""
    """What stands between two tokens in decoded text."""
    has_documents: ClassVar[bool] = False
    """Whether EOS ends each document of running text."""
    ends_lines: ClassVar[bool] = False
    """Whether EOS ends each line of running text."""
    is_characters: ClassVar[bool] = False

    special_ids: dict[str, int] = field(default_factory=dict)
    """The ids of those of "pad", "unk", "bos", "eos" and "decoder_start" that it has, and of each "tag NAME"."""
    normalize: str | None = None
    lowercase: bool = False
    fitted_with: dict[str, Any] = field(default_factory=dict)
    """`min_count` and `max_vocab`, where they are known."""
    chat: dict[str, Any] | None = None
    """The fields of its `ChatTemplate`, if it is used for chats."""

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
    def special_token_spellings(self) -> dict[str, str]:
        """By their names in transformers, such as `eos_token`."""
        return {f"{name}_token": self.spell(token) for name, token in self.special_ids.items() if name in SPELLINGS}

    @property
    def tag_ids(self) -> dict[str, int]:
        """The tokens that may stand before a source, to say which corpus it is like."""
        return {name.removeprefix(_TAG): token for name, token in self.special_ids.items() if name.startswith(_TAG)}

    @property
    def record_frame(self) -> Frame:
        """For language modelling."""
        return Frame((self.special_ids["bos"],), (self.special_ids["eos"],))

    @property
    def source_frame(self) -> Frame:
        return Frame((), (self.special_ids["eos"],))

    @property
    def target_frame(self) -> Frame:
        """Its first token is the decoder's first input."""
        return self.record_frame

    @property
    def ids_read_as_special(self) -> list[int]:
        """The special tokens that a text can spell, apart from the unknown token."""
        return []

    @property
    def fitted_kind(self) -> str | None:
        """The value of the option `tokenizer` that fits one like it."""
        return None

    @property
    def is_extensible(self) -> bool:
        """Whether it may be given ids for the special tokens that it lacks. A pretrained model wouldn't know them."""
        return True

    @property
    def id_space(self) -> IdSpace:
        return IdSpace(self.vocab_size, self.bos_id, self.eos_id, self.special_ids.get("decoder_start", self.bos_id))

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

    def last_cut(self, data: bytes) -> Cut | None:
        """Where the text can be parted without changing its ids."""
        return self.scanner(running=True).last_cut(data)

    @cached_property
    def encoding_key(self) -> str:
        """Equal for two tokenizers that give any text the same ids."""
        state = self._encoding_state()
        bulk = "\n".join([*state.pop("symbols", ()), state.pop("definition", "")])  # JSON would be slow
        return digest_of([state, xxh3_128_hexdigest(bulk.encode(errors="surrogatepass"))])

    @cached_property
    def byte_lengths(self) -> Array | None:
        """The bytes of text behind each id, for tokenizers that lose none. A special token counts as one."""
        return None

    def clean(self, text: str) -> str:
        """The text as this tokenizer sees it."""
        return cleaned(text, lowercase=self.lowercase, form=self.normalize)

    def clean_block(self, block: TextBlock) -> TextBlock:
        return cleaned_block(block, lowercase=self.lowercase, form=self.normalize)

    def with_special_tokens(self, *names: str) -> Self:
        """This tokenizer with any that it lacks. EOS can serve as BOS; others are added at the end, if they may be."""
        tokenizer, is_extensible = self, self.is_extensible
        for name in (name for name in names if name not in self.special_ids):
            if tokenizer.eos_id is not None and (name == "bos" or not is_extensible):
                tokenizer = replace(tokenizer, special_ids={**tokenizer.special_ids, name: tokenizer.eos_id})
            elif is_extensible:
                special_ids = {**tokenizer.special_ids, name: tokenizer.vocab_size}
                tokenizer = replace(tokenizer._extended(SPELLINGS[name]), special_ids=special_ids)
            else:
                raise DataError(
                    "The tokenizer has special tokens, but nothing says which of them ends a text. "
                    'Name it, as in special_tokens={"eos": "<|stop|>"}, or pass the folder that has its config.'
                )
        return tokenizer

    def with_tags(self, tags: Iterable[str], *, may_grow: bool) -> Self:
        """If it `may_grow`, each tag is a new token that no text can spell. Otherwise it must be a token already."""
        tokenizer = self
        if not (lacking := sorted(set(tags) - self.tag_ids.keys())):
            return self
        ids = {} if may_grow else {spelling: token for token, spelling in enumerate(self.spellings())}
        for tag in lacking:
            if may_grow:
                ids[tag], tokenizer = tokenizer.vocab_size, tokenizer._extended(tag)
            elif tag not in ids:
                raise DataError(
                    f"The `tag` {tag!r} is no token of the given tokenizer or vocabulary. Choose one that is, or add "
                    "it to the tokenizer and resize the model's embedding."
                )
            tokenizer = replace(tokenizer, special_ids=tokenizer.special_ids | {_TAG + tag: ids[tag]})
        return tokenizer

    def with_chat(self, chat: dict[str, Any]) -> Self:
        """It keeps all that it has worked out, as none of that depends on a template."""
        tokenizer = replace(self, chat=chat)
        vars(tokenizer).update(vars(self) | {"chat": chat})
        return tokenizer

    def with_spellings(self, spellings: Mapping[str, str]) -> Self:
        """This tokenizer with those of its tokens as the special ones."""
        ids = {spelling: token for token, spelling in enumerate(self.spellings())}
        if strange := [spelling for spelling in spellings.values() if spelling not in ids]:
            raise DataError(
                f"`special_tokens` names {strange[0]!r}, which is no token of the tokenizer. Check its spelling."
            )
        special_ids = self.special_ids | {name: ids[each] for name, each in spellings.items()}
        named = {f"{name}_token": each for name, each in spellings.items()}
        return replace(
            self, special_ids=special_ids, chat=self.chat and self.chat | {"tokens": self.chat["tokens"] | named}
        )

    def with_special_tokens_as_text(self) -> Self:
        return self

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
        return digest_of([self.kind, self._meaning()])

    def spellings(self) -> list[str]:
        return [self.spell(token) for token in range(self.vocab_size)]

    def _meaning(self) -> object:
        return self.spellings()

    def _encoding_state(self) -> dict[str, Any]:
        return self.state_dict() | {"fitted_with": None, "chat": None}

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

    def with_special_tokens(self, *names: str) -> Self:
        """Ready-made ids are served as they are, so only padding is ever added."""
        return super().with_special_tokens(*(name for name in names if name == "pad"))

    def _meaning(self) -> object:
        return self.size

    def _decode(self, ids: list[int]) -> str:
        return " ".join(map(str, ids))

    def _extended(self, spelling: str) -> Self:
        return replace(self, size=self.size + 1)


def same_ids(ours: Iterable[Tokenizer], theirs: Iterable[Tokenizer]) -> bool:
    return [tokenizer.fingerprint for tokenizer in ours] == [tokenizer.fingerprint for tokenizer in theirs]
