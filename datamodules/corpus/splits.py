"""A DataModule's data: finds each split's sources, and builds or opens its corpus when first asked."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ..basics.cache import Cache, Entry, EntryWriter
from ..basics.errors import DataError
from ..formats import named
from ..formats.aligned import by_side
from ..formats.delimited import TsvFile
from ..formats.reading import Reading
from ..formats.registry import sources_of
from ..formats.source import Source
from ..formats.tables import Table
from ..formats.text import TextFile, line_blocks
from ..tokenizing.base import Tokenizer
from ..tokenizing.options import Choice, Tokenizing
from ..tokenizing.subwords.engine import EngineDiffersError
from .building import build
from .division import Split
from .layouts import Layout
from .part import SHARES, Part
from .recipe import Recipe
from .storage import fitted_tokenizers, open_part


@dataclass
class Splits:
    layout: Layout
    given: dict[str, Any]
    """What the user passed for "train", "val", "test" and "predict"."""
    reading: Reading
    tokenizing: Tokenizing
    split: Split
    special_tokens: tuple[str, ...]
    """Those that the DataModule needs."""
    cache: Cache
    adopted: list[Tokenizer] | None = None
    """A checkpoint's vocabularies, used in place of those that the options would give."""
    _tokenizers: list[Tokenizer] | None = field(default=None, init=False)
    _choices: list[Choice] | None = field(default=None, init=False)
    _sources: dict[str, list[list[Source]]] = field(default_factory=dict, init=False)
    _entries: dict[str, tuple[Recipe, Entry]] = field(default_factory=dict, init=False)
    _parts: dict[str, Part] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        train = self.given["train"]
        if named.is_named(train):
            for name in "val", "test":
                if self.given[name] is None and named.has_part(train, name):
                    self.given[name] = train
            if self.tokenizing.vocab is None and named.has_part(train, "vocab"):
                self.tokenizing = replace(self.tokenizing, vocab=train)
        kept, val, test = self.split.fractions
        if self.given["val"] is not None:
            self.split = Split()
        elif self.given["test"] is not None:
            self.split = replace(self.split, fractions=(kept + test, val, 0.0))

    def __getstate__(self) -> dict[str, Any]:
        """No mapped file travels. The other process opens the cache itself."""
        return {**vars(self), "_tokenizers": None, "_choices": None, "_sources": {}, "_entries": {}, "_parts": {}}

    def has(self, name: str) -> bool:
        if self.given[name] is not None:
            return True
        return name in SHARES and self.given["train"] is not None and self.split.fractions[SHARES.index(name)] > 0

    def part(self, name: str) -> Part:
        if not self.has(name):
            share = f", or give it a share in `split` (now {self.split.fractions})" if name in SHARES[1:] else ""
            raise DataError(f"There is no {name} data. Pass `{name}`{share}.")
        if name not in self._parts:
            own = self.given[name] is not None
            recipe, entry = self._entry(name if own else "train")
            self._parts[name] = open_part(entry, recipe, 0 if own else SHARES.index(name))
        return self._parts[name]

    @property
    def has_fixed_vocabulary(self) -> bool:
        """Whether the vocabulary is known without fitting one."""
        return self.adopted is not None or not self.tokenizing.is_fitted

    @property
    def tokenizers(self) -> list[Tokenizer]:
        if self._tokenizers is None:
            if self.has_fixed_vocabulary:
                self._tokenizers = self.adopted or [each for each in self._chosen() if isinstance(each, Tokenizer)]
            elif self.given["train"] is None:
                raise DataError("There is nothing to fit a vocabulary on. Pass `train`, or an existing one as `vocab`.")
            else:
                self._tokenizers = fitted_tokenizers(self._entry("train")[1])
        return self._tokenizers

    def use_vocabularies(self, saved: list[Tokenizer], *, resuming: bool) -> None:
        """Take a checkpoint's vocabularies in place of those that the options would give, unless those contradict."""
        if len(saved) != len(self.layout.sides):
            raise DataError("This checkpoint was trained on another kind of data. Use a DataModule like its own.")
        if _states(saved) == _states(self._at_hand()):
            return
        if difference := self.tokenizing.difference_for_checkpoint(saved, self._chosen(), resuming=resuming):
            raise DataError(
                f"This checkpoint has another vocabulary than this data: it {difference}. Pass the same data and "
                "tokenizer options; or, to use its weights on other data, pass the checkpoint as `vocab`."
            )
        self.adopted = list(map(self._completed, saved))
        self._forget()

    def _at_hand(self) -> list[Tokenizer]:
        """The vocabularies, if they can be had without fitting them."""
        can_fit = self.given["train"] is not None
        if self._tokenizers or self.has_fixed_vocabulary or (can_fit and self.cache.has(self._recipe("train").key())):
            return self.tokenizers
        return []

    def refresh(self) -> None:
        """Start again if a source has changed since it was read."""
        if any(source.has_changed for sides in self._sources.values() for side in sides for source in side):
            self._sources.clear()
            self._forget()

    def _forget(self) -> None:
        self._tokenizers = None
        self._entries.clear()
        self._parts.clear()

    def _chosen(self) -> list[Choice]:
        if self._choices is None:
            choices = self.tokenizing.choices(self.reading, self.cache)
            self._choices = [self._completed(each) if isinstance(each, Tokenizer) else each for each in choices]
        return self._choices

    def _completed(self, tokenizer: Tokenizer) -> Tokenizer:
        needed = ("eos", "bos", *self.special_tokens) if tokenizer.has_documents else self.special_tokens
        return tokenizer.with_special_tokens(*dict.fromkeys(needed))

    def _sides_of(self, name: str) -> tuple[str, ...]:
        return self.layout.sides[:1] if name == "predict" else self.layout.sides

    def _sources_of(self, name: str) -> list[list[Source]]:
        if name not in self._sources:
            given = self.given[name]
            if named.is_named(given):
                given = named.fetch(given, "test" if name == "predict" else name, self.cache)
            sides = [given]
            if self.layout.has_pairs and type(given).__name__ != "DatasetDict" and isinstance(given, Mapping):
                sides = by_side(name, given, self._sides_of(name))
            self._sources[name] = [sources_of(side, self.reading, self.cache) for side in sides]
        return self._sources[name]

    def _entry(self, name: str) -> tuple[Recipe, Entry]:
        if name not in self._entries:
            recipe = self._recipe(name)

            def built(writer: EntryWriter) -> dict[str, Any]:
                facts = build(recipe, writer)
                for source in recipe.every_source:
                    if source.has_changed:
                        self.refresh()
                        raise DataError(f"{source.name} changed while it was being read. Run again once it is written.")
                return facts

            try:
                entry = self.cache.entry(recipe.key(), built)
            except EngineDiffersError:  # it is distrusted from now on
                entry = self.cache.entry(recipe.key(), built)
            self._entries[name] = recipe, entry
        return self._entries[name]

    def _recipe(self, name: str) -> Recipe:
        self.refresh()
        fits = name == "train" and not self.has_fixed_vocabulary
        choices: list[Choice] = self._chosen() if fits else [*self.tokenizers]
        sources, sides = self._sources_of(name), len(self._sides_of(name))
        if self._plain_files_are_tables(name, sources):
            sources = [[_as_table(source) for source in side] for side in sources]
        split = self.split if name == "train" else Split()
        return Recipe(
            self.layout,
            sources,
            sides,
            self.special_tokens,
            choices,
            shared_vocab=fits and self.tokenizing.shared_vocab,
            split=split,
            keep_references=sides == 2 and (name != "train" or not split.is_trivial),
        )

    def _plain_files_are_tables(self, name: str, sources: list[list[Source]]) -> bool:
        """Whether a file such as pairs.txt is a table: if it must be, or if the column options can mean no other."""
        first = sources[0][0]
        if len(sources) < len(self._sides_of(name)):
            return True
        if not self.reading.columns or (len(self.reading.columns) > 1 and len(sources) > 1):
            return False
        if name == "predict" and isinstance(first, TextFile):
            opening = next(line_blocks(first), [])[:5]
            return any((self.reading.delimiter or "\t") in line for line in opening)
        train = self._sources.get("train", sources)
        return not any(isinstance(source, Table) for side in [*train, *sources] for source in side)


def _as_table(source: Source) -> Source:
    return source.read_as(TsvFile) if isinstance(source, TextFile) else source


def _states(tokenizers: list[Tokenizer]) -> list[dict[str, Any]]:
    return [tokenizer.state_dict() for tokenizer in tokenizers]
