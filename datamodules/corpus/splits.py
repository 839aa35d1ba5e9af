"""A DataModule's data: its vocabularies, and each split's corpus, prepared when first asked for."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from ..basics.errors import DataError
from ..basics.threads import using_threads
from ..basics.workers import Workers
from ..formats import archives, named
from ..formats.fairseq import data_bin
from ..formats.registry import splits_in
from ..tokenizing.base import Tokenizer
from ..tokenizing.options import Choice, Tokenizing
from .building import Preparation
from .division import SHARES, Split
from .part import Part, Prepared
from .recipe import Recipe
from .sourcing import Files, Sourcing


@dataclass
class Splits:
    sourcing: Sourcing
    tokenizing: Tokenizing
    split: Split
    special_tokens: tuple[str, ...]
    """Those that the DataModule needs."""
    workers: Workers
    adopted: list[Tokenizer] | None = None
    """A checkpoint's vocabularies, used in place of those that the options would give."""
    _tokenizers: list[Tokenizer] | None = field(default=None, init=False)
    _choices: list[Choice] | None = field(default=None, init=False)
    _preparations: dict[str, Preparation] = field(default_factory=dict, init=False)
    _parts: dict[str, Part] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        given = self.sourcing.given
        train = given["train"]
        if named.is_named(train):
            brought = {name: train for name in (*SHARES, "vocab") if named.has_part(train, name)}
        else:
            brought = data_bin(train) or dict.fromkeys(
                splits_in(train, self.sourcing.reading, self.sourcing.cache), train
            )
        given |= {
            name: brought[name] for name in SHARES if name in brought and (name == "train" or given[name] is None)
        }
        if self.tokenizing.vocab is None and "vocab" in brought:
            self.tokenizing = replace(self.tokenizing, vocab=brought["vocab"])
        kept, val, test = self.split.fractions
        if given["val"] is not None:
            self.split = Split()
        elif given["test"] is not None:
            self.split = replace(self.split, fractions=(kept + test, val, 0.0))

    def __getstate__(self) -> dict[str, Any]:
        """No mapped file travels. The other process opens the cache itself."""
        return {**vars(self), "_tokenizers": None, "_choices": None, "_preparations": {}, "_parts": {}}

    def has(self, name: str) -> bool:
        if self._is_given(name):
            return True
        return name in SHARES and self._is_given("train") and self.split.fractions[SHARES.index(name)] > 0

    def part(self, name: str) -> Part:
        if not self.has(name):
            share = f", or give it a share in `split` (now {self.split.fractions})" if name in SHARES[1:] else ""
            raise DataError(f"There is no {name} data. Pass `{name}`{share}.")
        if name not in self._parts:
            own = self._is_given(name)
            self._parts[name] = Part(self.prepared(name if own else "train"), 0 if own else SHARES.index(name))
        return self._parts[name]

    def prepared(self, name: str) -> Prepared:
        with self._preparing():
            return self._preparation(name).prepared

    def files(self, name: str) -> Files:
        """A file that another split reads isn't passed over."""
        read, passed_over = self.sourcing.files.get(name, Files([], []))
        same = [
            other for other, given in self.sourcing.given.items() if passed_over and given is self.sourcing.given[name]
        ]
        for other in same:
            self.sourcing.sources(other)
        used = {path for other in same for path in self.sourcing.files[other].read}
        return Files(read, [path for path in passed_over if path not in used] if same[:1] == [name] else [])

    def own_sets(self) -> dict[str, Prepared]:
        """The corpus of each split that isn't a share of training's."""
        return {name: self.prepared(name) for name in self.sourcing.given if self._is_given(name)}

    @property
    def has_fixed_vocabulary(self) -> bool:
        """Whether the vocabulary is known without fitting one."""
        return self.adopted is not None or not self.tokenizing.is_fitted

    @property
    def tokenizers(self) -> list[Tokenizer]:
        """Padding is added last, as no shard depends on it."""
        if self._tokenizers is None:
            padding = [name for name in self.special_tokens if name == "pad"]
            self._tokenizers = [each.with_special_tokens(*padding) if len(each) else each for each in self._encoding()]
        return self._tokenizers

    def use_vocabularies(self, saved: list[Tokenizer], *, resuming: bool) -> None:
        """Take a checkpoint's vocabularies in place of those that the options would give, unless those contradict."""
        if len(saved) != len(self.sourcing.layout.sides):
            raise DataError("This checkpoint was trained on another kind of data. Use a DataModule like its own.")
        if self._has_vocabulary() and _states(saved) == _states(self.tokenizers):
            self.adopted = self._encoding()
            return
        if difference := self.tokenizing.difference_for_checkpoint(saved, self._chosen(), resuming=resuming):
            raise DataError(
                f"This checkpoint has another vocabulary than this data: it {difference}. Pass the same data and "
                "tokenizer options; or, to use its weights on other data, pass the checkpoint as `vocab`."
            )
        self.adopted = list(map(self._completed, saved))
        self._forget()

    def use_split(self, split: Split) -> None:
        """Take a checkpoint's way of making the same split."""
        division = self._parts["train"].prepared.division if "train" in self._parts else None
        is_same = split.boundaries == getattr(division, "boundaries", None) and not split.is_format1
        if split != self.split and not is_same:
            self._forget()
        self.split = split

    def refresh(self) -> None:
        """Start again if the files have changed since they were read."""
        if self.sourcing.has_changed():
            self.sourcing.forget()
            self._forget()

    def _is_given(self, name: str) -> bool:
        return self.sourcing.given[name] is not None

    def _forget(self) -> None:
        self._tokenizers = None
        self._preparations.clear()
        self._parts.clear()

    @contextmanager
    def _preparing(self) -> Iterator[None]:
        try:
            with using_threads(self.workers.count):
                yield
        except DataError:  # the files may be mended before the next try
            self.sourcing.forget()
            self._preparations.clear()
            raise
        finally:
            archives.release()

    def _has_vocabulary(self) -> bool:
        return self.has_fixed_vocabulary or (self._is_given("train") and self._preparation("train").has_vocabulary)

    def _encoding(self) -> list[Tokenizer]:
        if self.has_fixed_vocabulary:
            return self.adopted or [each for each in self._chosen() if isinstance(each, Tokenizer)]
        if not self._is_given("train"):
            raise DataError("There is nothing to fit a vocabulary on. Pass `train`, or an existing one as `vocab`.")
        with self._preparing():
            return self._preparation("train").tokenizers

    def _chosen(self) -> list[Choice]:
        if self._choices is None:
            choices = self.tokenizing.choices(self.sourcing.reading, self.sourcing.cache)
            self._choices = [self._completed(each) if isinstance(each, Tokenizer) else each for each in choices]
        return self._choices

    def _completed(self, tokenizer: Tokenizer) -> Tokenizer:
        needed = ("eos", "bos") if tokenizer.has_documents else self.special_tokens
        return tokenizer.with_special_tokens(*(name for name in needed if name != "pad"))

    def _preparation(self, name: str) -> Preparation:
        if name not in self._preparations:
            fits = name == "train" and not self.has_fixed_vocabulary
            sourcing, choices = self.sourcing, self._chosen() if fits else list[Choice](self._encoding())
            recipe = Recipe(
                sourcing.layout,
                sourcing.sources(name),
                len(sourcing.sides_of(name)),
                choices,
                fits and self.tokenizing.shared_vocab,
                self.split if name == "train" else Split(),
                sourcing.cache,
                self.workers,
            )
            self._preparations[name] = Preparation(recipe, partial(self._prepare_again, name, recipe))
        return self._preparations[name]

    def _prepare_again(self, name: str, recipe: Recipe) -> Prepared:
        sources = replace(self.sourcing).sources(name)  # a download may be gone too
        return Preparation(replace(recipe, sources=sources), list).prepared


def _states(tokenizers: list[Tokenizer]) -> list[dict[str, Any]]:
    return [tokenizer.state_dict() for tokenizer in tokenizers]
