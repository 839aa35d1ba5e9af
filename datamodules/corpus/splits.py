"""A DataModule's data: its vocabularies, and each split's corpora, prepared when first asked for."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from ..basics.errors import DataError
from ..basics.threads import using_threads
from ..basics.workers import Workers
from ..formats import archives
from ..tokenizing.base import Tokenizer, same_ids
from ..tokenizing.options import Choice, Tokenizing
from .building import Preparation
from .division import SHARES, Split
from .exported_member import ExportedMember
from .layouts import Layout
from .members import Member
from .membership import Sets
from .naming import UNNAMED
from .part import Part, Prepared
from .recipe import Recipe


@dataclass
class Splits:
    sets: Sets
    tokenizing: Tokenizing
    special_tokens: tuple[str, ...]
    """Those that the DataModule needs."""
    workers: Workers
    adopted: list[Tokenizer] | None = None
    """A checkpoint's or an export's vocabularies, used in place of those that the options would give."""
    _tokenizers: list[Tokenizer] | None = field(default=None, init=False)
    _choices: list[Choice] | None = field(default=None, init=False)
    _preparations: dict[str, Preparation] = field(default_factory=dict, init=False)
    _prepared: dict[str, dict[str, Prepared]] = field(default_factory=dict, init=False)
    _parts: dict[str, dict[str, Part]] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        self._brought = [] if self.tokenizing.vocab is not None else [m.vocab for m in self.members if m.vocab]
        if self._brought:
            self.tokenizing = replace(self.tokenizing, vocab=self._brought[0])
        for member in self._exports:
            self.adopted = self.adopted or member.exported.tokenizers
            member.check_vocabulary(self.adopted)

    def __getstate__(self) -> dict[str, Any]:
        """No mapped file travels. The other process opens the cache itself."""
        return {**vars(self), "_tokenizers": None, "_choices": None, "_preparations": {}, "_prepared": {}, "_parts": {}}

    @cached_property
    def members(self) -> list[Member]:
        return list(dict.fromkeys(member for named in self.sets.values() for member in named.values()))

    @property
    def layout(self) -> Layout:
        return self.members[0].sourcing.layout

    def has(self, split: str) -> bool:
        return bool(self.sets.get(split))

    def is_named(self, split: str) -> bool:
        return self.has(split) and UNNAMED not in self.sets[split]

    def is_prepared(self, split: str) -> bool:
        return split in self._parts

    def parts(self, split: str) -> dict[str, Part]:
        """By their names. It is the same object until the data is prepared anew."""
        if not self.has(split):
            fractions = self.members[0].split.fractions
            share = f", or give it a share in `split` (now {fractions})" if split in SHARES[1:] else ""
            raise DataError(f"There is no {split} data. Pass `{split}`{share}.")
        if split not in self._parts:
            self._parts[split] = {name: self._part(split, member) for name, member in self.sets[split].items()}
        return self._parts[split]

    def prepared(self, split: str, member: Member) -> Prepared:
        """The corpus of a split that isn't a share of training's, without any tag."""
        if split not in self._prepared:
            with self._preparing():
                own = [each.name for each in self._with_sources(split)]
                prepared = dict(zip(own, self._preparation(split).prepared if own else (), strict=True))
                stored = (each for each in self._exports if split in each.stored)
                self._prepared[split] = prepared | {each.name: each.exported.prepared(split) for each in stored}
        return self._prepared[split][member.name]

    @property
    def has_fixed_vocabulary(self) -> bool:
        """Whether the vocabulary is known without fitting one."""
        return self.adopted is not None or not self.tokenizing.is_fitted

    @property
    def tokenizers(self) -> list[Tokenizer]:
        """Padding and tags are added last, as no shard depends on them."""
        if self._tokenizers is None:
            padding = [name for name in self.special_tokens if name == "pad"]
            self._tokenizers = self._with_tags(
                [
                    each.with_special_tokens(*padding) if len(each) else each
                    for each in map(self.layout.completed, self._encoding())
                ]
            )
        return self._tokenizers

    def check_options(self, asked: dict[str, Any]) -> None:
        """Against any exports. `asked` has the options that aren't at their defaults."""
        others = [member for member in self.members if not isinstance(member, ExportedMember)]
        for member in self._exports:
            member.check_options(asked, others)
            if member.is_asked_anew(asked):
                member.check_vocabulary([each for each in self._chosen() if isinstance(each, Tokenizer)])

    def use_vocabularies(self, saved: list[Tokenizer], *, resuming: bool) -> None:
        """Take a checkpoint's vocabularies in place of those that the options would give, unless those contradict."""
        if len(saved) != self.tokenizing.sides:
            raise DataError("This checkpoint was trained on another kind of data. Use a DataModule like its own.")
        if self._exports:
            self._exports[0].check_vocabulary(saved, self.tokenizers)
            return
        if self._has_vocabulary() and _states(saved) == _states(self.tokenizers):
            self.adopted, self._tokenizers = self._encoding(), self.tokenizers
            return
        if difference := self.tokenizing.difference_for_checkpoint(saved, self._chosen(), resuming=resuming):
            raise DataError(
                f"This checkpoint has another vocabulary than this data: it {difference}. Pass the same data and "
                "tokenizer options; or, to use its weights on other data, pass the checkpoint as `vocab`."
            )
        own = self._chosen()[0]
        if isinstance(own, Tokenizer) and own.chat and not saved[0].chat:
            saved = [saved[0].with_chat(own.chat)]
        self.adopted, self._may_grow = list(map(self._completed, saved)), False
        self._forget()

    def use_splits(self, splits: dict[str, Split]) -> None:
        """Take a checkpoint's way of splitting each of these training corpora. An export keeps its own."""
        for name, split in splits.items():
            member = self.sets["train"][name]
            if split != member.split and not isinstance(member, ExportedMember):
                member.split = split
                self._forget()

    def refresh(self) -> None:
        """Start again if the files have changed since they were read."""
        for member in self.members:
            if member.sourcing.has_changed():
                member.sourcing.forget()
                self._forget()

    @cached_property
    def _exports(self) -> list[ExportedMember]:
        return [member for member in self.members if isinstance(member, ExportedMember)]

    @cached_property
    def _may_grow(self) -> bool:
        """Whether the source's vocabulary is this run's own, so that it can get new tokens."""
        return not (self._exports or self.tokenizing.given_for_each_side[0])

    def _with_tags(self, tokenizers: list[Tokenizer]) -> list[Tokenizer]:
        tags = {member.tag for member in self.members if member.tag}
        source = tokenizers[0].with_tags(tags, may_grow=self._may_grow)
        return [source, *([source] if tags and self.tokenizing.shared_vocab else tokenizers[1:])]

    def _part(self, split: str, member: Member) -> Part:
        own = member.is_given(split)
        prepared = self.prepared(split if own else "train", member)
        if member.tag:
            prepared = prepared.tagged(self.tokenizers[0].tag_ids[member.tag])
        return Part(prepared, 0 if own else SHARES.index(split))

    def _with_sources(self, split: str) -> list[Member]:
        given = (member for member in self.sets[split].values() if member.is_given(split))
        return [member for member in given if not (isinstance(member, ExportedMember) and split in member.stored)]

    def _forget(self) -> None:
        self._tokenizers, self._preparations, self._prepared, self._parts = None, {}, {}, {}

    @contextmanager
    def _preparing(self) -> Iterator[None]:
        try:
            with using_threads(self.workers.count):
                yield
        except DataError:  # the files may be mended before the next try
            for member in self.members:
                member.sourcing.forget()
            self._preparations.clear()
            raise
        finally:
            archives.release()

    def _has_vocabulary(self) -> bool:
        return self.has_fixed_vocabulary or (self.has("train") and self._preparation("train").has_vocabulary)

    def _encoding(self) -> list[Tokenizer]:
        if self.has_fixed_vocabulary:
            return self.adopted or [each for each in self._chosen() if isinstance(each, Tokenizer)]
        if not self.has("train"):
            raise DataError("There is nothing to fit a vocabulary on. Pass `train`, or an existing one as `vocab`.")
        with self._preparing():
            return self._preparation("train").tokenizers

    def _chosen(self) -> list[Choice]:
        if self._choices is None:
            where = self.members[0].sourcing.reading, self.members[0].sourcing.cache
            choices: list[Any] = self.tokenizing.choices(*where)
            for other in self._brought[1:]:
                if not same_ids(choices, replace(self.tokenizing, vocab=other).choices(*where)):  # type: ignore[arg-type]
                    raise DataError(
                        f"The corpora of `train` have different dictionaries, such as {self._brought[0]} and {other}. "
                        "Make their ids with the same ones, or pass their text."
                    )
            self._choices = [self._completed(each) if isinstance(each, Tokenizer) else each for each in choices]
        return self._choices

    def _completed(self, tokenizer: Tokenizer) -> Tokenizer:
        needed = ("eos", "bos") if tokenizer.has_documents else self.special_tokens
        return tokenizer.with_special_tokens(*(name for name in needed if name != "pad"))

    def _preparation(self, split: str) -> Preparation:
        if split not in self._preparations:
            fits, members = split == "train" and not self.has_fixed_vocabulary, self._with_sources(split)
            choices = self._chosen() if fits else list[Choice](self._encoding())
            recipes = [
                Recipe(
                    member.sourcing.layout,
                    member.sourcing.sources(split),
                    len(member.sourcing.sides_of(split)),
                    choices,
                    fits and self.tokenizing.shared_vocab,
                    member.split if split == "train" else Split(),
                    member.sourcing.cache,
                    self.workers,
                )
                for member in members
            ]
            # A download may be gone too, so the sources are listed by a copy that remembers nothing.
            self._preparations[split] = Preparation(recipes, lambda n: replace(members[n].sourcing).sources(split))
        return self._preparations[split]


def _states(tokenizers: list[Tokenizer]) -> list[dict[str, Any]]:
    return [tokenizer.state_dict() for tokenizer in tokenizers]
