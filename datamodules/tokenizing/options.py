"""From the options about tokenizers to each side's tokenizer, or to the way of fitting it."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import dropwhile
from typing import Any

from ..basics.cache import Cache
from ..basics.errors import DataError, check_choice, check_count
from ..formats import named
from ..formats.addresses import is_address
from ..formats.aligned import SIDES, by_side
from ..formats.reading import Reading
from ..formats.registry import Location
from .base import SPELLINGS, Tokenizer
from .chats.chatting import with_own_template
from .fitting import FITTINGS, Fitting
from .stored import opened_tokenizers

TokenizerObject = Any  # given a class here, LightningCLI would read a named file as its config
Vocabulary = Mapping[str, Any] | Location | TokenizerObject
Choice = Tokenizer | Fitting


@dataclass(frozen=True)
class Tokenizing:
    sides: int
    for_records: bool
    default: str
    tokenizer: Any
    vocab: Any
    special_tokens: Mapping[str, str] | None
    split_special_tokens: bool
    min_count: int
    max_vocab: int | None
    lowercase: bool
    normalize: bool | str | None
    shared_vocab: bool
    for_chats: bool = False
    """Whether a pretrained tokenizer's chat template, and the tokens that it may name, are looked for."""
    has_template: bool = False
    """Whether one was given, so that the tokenizer's own isn't needed."""

    def __post_init__(self) -> None:
        check_count(min_count=self.min_count, max_vocab=self.max_vocab)
        check_choice("normalize", self.normalize, (True, False, None, "NFC", "NFD", "NFKC", "NFKD"))
        for name in self.special_tokens or ():
            check_choice("special_tokens' key", name, SPELLINGS)
        named_ones = self._each_side("tokenizer", self.tokenizer)
        for each in named_ones:
            if isinstance(each, str | os.PathLike) and not _can_be_a_tokenizer(os.fspath(each)):
                raise DataError(
                    f"`tokenizer` must be {', '.join(FITTINGS)}, hf:NAME, or an existing file or folder, not {each!r}."
                )
        if self.shared_vocab and (self.sides == 1 or named_ones[0] != named_ones[-1]):
            raise DataError("`shared_vocab` is for pairs with one kind of tokenizer on both sides. Leave it out.")
        if self.special_tokens and not any(self.given_for_each_side):
            raise DataError("`special_tokens` is for a given tokenizer, and this one is fitted. Leave it out.")

    @property
    def is_fitted(self) -> bool:
        """On any side."""
        return not all(self.given_for_each_side)

    def choices(self, reading: Reading, cache: Cache) -> list[Choice]:
        """For each side, its tokenizer or the way to fit it."""
        if self.vocab is not None:
            vocab = named.fetch(self.vocab, "vocab", cache) if named.is_named(self.vocab) else self.vocab
            tokenizers = self._opened(self._each_side("vocab", vocab), reading, cache)
            tokenizers = [self._with_asked_tokens(each) for each in tokenizers]
            named_ones = self._each_side("tokenizer", self.tokenizer)
            given = self._opened([None if _is_fitted(each) else each for each in named_ones], reading, cache)
            if difference := self._difference(tokenizers, given):
                raise DataError(f"`vocab` {difference}. Leave that option out, or leave `vocab` out.")
            return list(tokenizers)
        names = [each if each is not None else self.default for each in self._each_side("tokenizer", self.tokenizer)]
        given = self._opened([None if _is_fitted(each) else each for each in names], reading, cache)
        choices = [
            self._configured(given[side]) if given[side] else self._fitting(name) for side, name in enumerate(names)
        ]
        if not self.is_fitted and (difference := self._limits_unmet(choices)):
            raise DataError(f"The given `tokenizer` {difference}. Leave that option out.")
        return choices

    def difference_for_checkpoint(self, saved: list[Tokenizer], choices: list[Choice], *, resuming: bool) -> str | None:
        """How a checkpoint's tokenizers contradict the options, if they do. Only resuming needs the same fitting."""
        for tokenizer, choice in zip(saved, choices, strict=True):
            if resuming and isinstance(choice, Fitting):
                asked = {"tokenizer": choice.name, "lowercase": choice.lowercase, "normalize": choice.normalize}
                had = {
                    "tokenizer": tokenizer.fitted_kind,
                    "lowercase": tokenizer.lowercase,
                    "normalize": tokenizer.normalize,
                }
                asked |= {name: getattr(choice, name) for name in tokenizer.fitted_with}
                changed = [name for name, value in (had | tokenizer.fitted_with).items() if asked[name] != value]
                if changed and tokenizer.kind != "ids":
                    return f"was fitted with another `{changed[0]}` than {asked[changed[0]]!r}"
        given = [choice if isinstance(choice, Tokenizer) else None for choice in choices]
        return self._difference(saved, given) if resuming or any(given) else None

    def _difference(self, tokenizers: list[Tokenizer], given: list[Any]) -> str | None:
        """How stored tokenizers contradict the `given` ones, or an option that was asked for."""
        named_ones = self._each_side("tokenizer", self.tokenizer)
        for tokenizer, name, own in zip(tokenizers, named_ones, given, strict=True):
            if own and _without_added(tokenizer.spellings()) != _without_added(own.spellings()):
                return f"has {tokenizer.vocab_size:,} ids that aren't the given tokenizer's {own.vocab_size:,}"
            if _is_fitted(name) and tokenizer.fitted_kind != name and tokenizer.kind != "ids":
                return f"is {tokenizer.fitted_kind or tokenizer.kind}, but `tokenizer` is {name!r}"
            if self.lowercase and not tokenizer.lowercase:
                return "keeps the case, but `lowercase` is on"
            if self.normalize is not True and (self.normalize or None) != tokenizer.normalize:
                return f"normalises by {tokenizer.normalize}, but `normalize` is {self.normalize}"
            if self._with_asked_tokens(tokenizer).state_dict() != tokenizer.state_dict():
                return "has other special tokens than `special_tokens` and `split_special_tokens` ask for"
        if self.shared_vocab and tokenizers[0].fingerprint != tokenizers[-1].fingerprint:
            return "has a vocabulary for each side, but `shared_vocab` is on"
        return self._limits_unmet(tokenizers)

    def _limits_unmet(self, tokenizers: list[Any]) -> str | None:
        """The limits are for the sides that were fitted, if any were."""
        for tokenizer in [each for each in tokenizers if each.fitted_kind] or tokenizers:
            if self.max_vocab is not None and tokenizer.vocab_size - len(tokenizer.tag_ids) > self.max_vocab:
                return f"has {tokenizer.vocab_size:,} ids, but `max_vocab` is {self.max_vocab:,}"
            # Format 1 didn't keep the count that a vocabulary was fitted with.
            kept = tokenizer.fitted_with.get("min_count", self.min_count) if tokenizer.fitted_kind else 1
            if self.min_count not in (1, kept):
                return f"wasn't fitted with a `min_count` of {self.min_count}"
        return None

    @property
    def given_for_each_side(self) -> list[bool]:
        named_ones = self._each_side("tokenizer", self.tokenizer)
        return [self.vocab is not None or not (each is None or _is_fitted(each)) for each in named_ones]

    def _each_side(self, option: str, value: Any) -> list[Any]:
        if not isinstance(value, Mapping):
            return [value] * self.sides
        if self.sides == 1:
            raise DataError(f"`{option}` may be a source/target mapping only for pairs. Pass one {option}.")
        return by_side(option, value, SIDES)

    def _opened(self, given: list[Any], reading: Reading, cache: Cache) -> list[Any]:
        """A checkpoint for pairs has two tokenizers. The source side takes the first, and any other the last."""

        def opened(each: Any) -> list[Any]:
            if each is None:
                return [None]
            tokenizers = opened_tokenizers(each, reading, cache)
            if not self.for_chats:
                return tokenizers
            return [with_own_template(own, each, is_needed=not self.has_template) for own in tokenizers]

        last = opened(given[-1])
        first = last if given[0] is given[-1] else opened(given[0])
        return [first[0], last[-1]][-self.sides :]

    def _fitting(self, name: str) -> Fitting:
        cls = FITTINGS[name]
        normalize = cls.usual_normalize if self.normalize is True else self.normalize or None
        return cls(
            self.min_count, self.max_vocab, self.lowercase, normalize, self.for_records, self.tokenizer is not None
        )

    def _configured(self, tokenizer: Tokenizer) -> Tokenizer:
        if self.lowercase:
            tokenizer = replace(tokenizer, lowercase=True)
        if self.normalize is not True and (self.normalize or None) != tokenizer.normalize:
            tokenizer = replace(tokenizer, normalize=self.normalize or None)
        return self._with_asked_tokens(tokenizer)

    def _with_asked_tokens(self, tokenizer: Tokenizer) -> Tokenizer:
        if self.special_tokens:
            tokenizer = tokenizer.with_spellings(self.special_tokens)
        return tokenizer.with_special_tokens_as_text() if self.split_special_tokens else tokenizer


def _without_added(spellings: list[str]) -> list[str]:
    """Without the special tokens that a DataModule may have added at the end."""
    return list(dropwhile(lambda spelling: spelling in SPELLINGS.values(), reversed(spellings)))


def _is_fitted(tokenizer: Any) -> bool:
    return isinstance(tokenizer, str) and tokenizer in FITTINGS


def _can_be_a_tokenizer(name: str) -> bool:
    is_location = is_address(name) or ".json" in name.lower() or os.path.exists(os.path.expanduser(name))
    return name in FITTINGS or name.startswith("hf:") or is_location
