"""A DataModule's data: finds each split's sources, and builds or opens its corpus when first asked."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ..cache import Cache, Entry, EntryWriter
from ..errors import DataError
from ..formats import named
from ..formats.reading import Reading
from ..formats.sources import TABLE_KINDS, File, Source, resolve
from ..formats.text import line_blocks
from ..tokenizing.base import IdTokenizer, Tokenizer, same_ids
from ..tokenizing.stored import stored_tokenizers
from ..tokenizing.subwords import SubwordTokenizer
from .division import Split
from .from_ids import build_from_ids
from .from_text import build_from_text
from .part import SHARES, Part
from .recipe import Fitting, Layout, Recipe
from .storage import fitted_tokenizers, open_part

FITTED_KINDS = ("char", "byte", "word", "bpe")
SIDES = ("source", "target")


@dataclass
class Splits:
    layout: Layout
    given: dict[str, Any]
    """What the user passed for "train", "val", "test" and "predict"."""
    vocab: Any
    reading: Reading
    fitting: Fitting
    split: Split
    marks: tuple[str, ...]
    cache: Cache
    adopted: list[Tokenizer] | None = None
    """A checkpoint's vocabularies, used in place of those that the options would give."""
    _tokenizers: list[Tokenizer] | None = field(default=None, init=False)
    _sources: dict[str, list[list[Source]]] = field(default_factory=dict, init=False)
    _entries: dict[str, tuple[Recipe, Entry]] = field(default_factory=dict, init=False)
    _parts: dict[str, Part] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        train = self.given["train"]
        if named.is_named(train):
            for name in "val", "test":
                if self.given[name] is None and named.has_part(train, name):
                    self.given[name] = train
            if self.vocab is None and named.has_part(train, "vocab"):
                self.vocab = train
        kept, val, test = self.split.fractions
        if self.given["val"] is not None:
            self.split = Split()
        elif self.given["test"] is not None:
            self.split = replace(self.split, fractions=(kept + test, val, 0.0))

    def __getstate__(self) -> dict[str, Any]:
        """No mapped file travels. The other process opens the cache itself."""
        return {**vars(self), "_tokenizers": None, "_sources": {}, "_entries": {}, "_parts": {}}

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
            self._parts[name] = open_part(entry, recipe, 0 if own else SHARES.index(name), self.cache)
        return self._parts[name]

    @property
    def has_fixed_vocabulary(self) -> bool:
        """Whether the vocabulary is known without fitting one."""
        return self.adopted is not None or self.vocab is not None or self.fitting.kind not in FITTED_KINDS

    @property
    def tokenizers(self) -> list[Tokenizer]:
        if self._tokenizers is None:
            if self.has_fixed_vocabulary:
                self._tokenizers = self.adopted or [self._completed(tokenizer) for tokenizer in self._stored()]
            elif self.given["train"] is None:
                raise DataError("There is nothing to fit a vocabulary on. Pass `train`, or an existing one as `vocab`.")
            else:
                self._tokenizers = fitted_tokenizers(self._entry("train")[1])
        return self._tokenizers

    def use_vocabularies(self, saved: list[Tokenizer], *, adopt: bool) -> None:
        """Refuse a checkpoint with another vocabulary, or `adopt` it in place of one that would be fitted."""
        adoptable = adopt and self.vocab is None and self.fitting.kind in FITTED_KINDS
        if len(saved) != 1 + (self.layout == "pairs"):
            raise DataError("This checkpoint was trained on another kind of data. Use a DataModule like its own.")
        if adoptable and (self._tokenizers is None or not same_ids(saved, self._tokenizers)):
            self.adopted = saved
            self._forget()
        elif not same_ids(saved, self.tokenizers):
            raise DataError(
                f"This checkpoint has another vocabulary ({saved[-1].vocab_size:,} ids) than this data "
                f"({self.tokenizers[-1].vocab_size:,}). Pass the same data and tokenizer options; or, to use its "
                "weights on other data, pass the checkpoint as `vocab`."
            )

    def refresh(self) -> None:
        """Start again if a source has changed since it was read."""
        if any(source.has_changed for sides in self._sources.values() for side in sides for source in side):
            self._sources.clear()
            self._forget()

    def _forget(self) -> None:
        self._tokenizers = None
        self._entries.clear()
        self._parts.clear()

    def _stored(self) -> list[Tokenizer]:
        sides = 2 if self.layout == "pairs" else 1
        vocab = named.fetch(self.vocab, "vocab", self.cache) if named.is_named(self.vocab) else self.vocab
        if vocab is None:
            options: dict[str, Any] = {"normalize": self.fitting.normalize, "lowercase": self.fitting.lowercase}
            if self.fitting.kind.startswith("hf:"):
                return [SubwordTokenizer.from_hub(self.fitting.kind.removeprefix("hf:"), **options)] * sides
            tokenizer = self._opened(self.fitting.kind)[-1]
            return [replace(tokenizer, **options) if any(options.values()) else tokenizer] * sides
        if isinstance(vocab, Mapping) and sides == 2:
            source, target = map(self._opened, _by_side("vocab", vocab, SIDES))
            return [source[0], target[-1]]
        return (self._opened(vocab) * 2)[-sides:]

    def _opened(self, vocab: Any) -> list[Tokenizer]:
        if isinstance(vocab, Tokenizer):
            return [vocab]
        if not isinstance(vocab, str | os.PathLike):
            raise DataError(f"`vocab` must be a path or a tokenizer, not {type(vocab).__name__}.")
        return stored_tokenizers(vocab, self.reading, self.cache)

    def _completed(self, tokenizer: Tokenizer) -> Tokenizer:
        return tokenizer.with_marks(*(m for m in self.marks if m == "pad" or not isinstance(tokenizer, IdTokenizer)))

    def _sources_of(self, name: str) -> list[list[Source]]:
        if name not in self._sources:
            given = self.given[name]
            if named.is_named(given):
                given = named.fetch(given, "test" if name == "predict" else name, self.cache)
            sides = [given]
            if self.layout == "pairs" and type(given).__name__ != "DatasetDict" and isinstance(given, Mapping):
                sides = _by_side(name, given, SIDES[:1] if name == "predict" else SIDES)
            self._sources[name] = [resolve(side, self.cache) for side in sides]
        return self._sources[name]

    def _entry(self, name: str) -> tuple[Recipe, Entry]:
        if name not in self._entries:
            recipe = self._recipe(name)

            def build(writer: EntryWriter) -> dict[str, Any]:
                facts = (build_from_ids if recipe.holds_ids else build_from_text)(recipe, self.cache, writer)
                for source in recipe.every_source:
                    if source.has_changed:
                        self.refresh()
                        raise DataError(f"{source.name} changed while it was being read. Run again once it is written.")
                return facts

            self._entries[name] = recipe, self.cache.entry(recipe.key(), build)
        return self._entries[name]

    def _recipe(self, name: str) -> Recipe:
        self.refresh()
        fits = name == "train" and not self.has_fixed_vocabulary
        tokenizers = None if fits else self.tokenizers
        sources = self._sources_of(name)
        pairs = self.layout == "pairs" and name != "predict"
        split = self.split if name == "train" else Split()
        return Recipe(
            self.layout,
            sources,
            sides=2 if pairs else 1,
            reading=self.reading,
            plain_tables=self._plain_files_are_tables(name, sources),
            fitting=self.fitting,
            marks=self.marks,
            tokenizers=tokenizers,
            split=split,
            keep_references=pairs and (name != "train" or not split.is_trivial),
        )

    def _plain_files_are_tables(self, name: str, sources: list[list[Source]]) -> bool:
        """Whether a file such as pairs.txt is a table: if it must be, or if the column options can mean no other."""
        first = sources[0][0]
        if self.layout == "pairs" and len(sources) == 1 and name != "predict":
            return True
        if not self.reading.columns or (len(self.reading.columns) > 1 and len(sources) > 1):
            return False
        if name == "predict" and isinstance(first, File) and first.kind == "text":
            opening = next(line_blocks(first, self.reading), [])[:5]
            return any((self.reading.delimiter or "\t") in line for line in opening)
        train = self._sources.get("train", sources)
        return not any(source.kind in TABLE_KINDS for side in [*train, *sources] for source in side)


def _by_side(option: str, mapping: Mapping[str, Any], needed: tuple[str, ...]) -> list[Any]:
    if not set(needed) <= set(mapping) <= set(SIDES):
        raise DataError(f"`{option}` must have the keys {' and '.join(needed)}, but has {list(mapping)}.")
    return [mapping[side] for side in needed]
