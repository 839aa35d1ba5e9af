"""What the user gave for each split, as sources."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any, NamedTuple

from ..basics.cache import Cache
from ..basics.errors import DataError, MissingFileError
from ..formats import addresses, named
from ..formats.aligned import by_side, paired_by_name
from ..formats.delimited import DelimitedFile, TsvFile
from ..formats.files import File
from ..formats.id_tables import IdTable
from ..formats.jsonl import JsonLinesFile
from ..formats.reading import Reading
from ..formats.registry import Listed, sources_of
from ..formats.source import Source
from ..formats.tables import Table
from ..formats.text import TextFile, line_blocks
from .layouts import Layout

Sides = list[list[Source]]


class Files(NamedTuple):
    read: list[str]
    passed_over: list[str]


@dataclass(eq=False)
class Sourcing:
    layout: Layout
    given: dict[str, Any]
    """What the user passed for "train", "val", "test" and "predict"."""
    reading: Reading
    cache: Cache
    sharing: list["Sourcing"] = field(default_factory=list)
    """The corpora that have these reading options together. An option may be meant for only some of them."""
    _listed: dict[str, Sides] = field(default_factory=dict, init=False)
    files: dict[str, Files] = field(default_factory=dict, init=False)
    """For each split that has been listed."""
    is_prepared: bool = field(default=False, init=False)
    """Whether `train` is an exported folder, which has no sources."""

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_listed": {}}

    def sides_of(self, name: str) -> tuple[str, ...]:
        return self.layout.sides[:1] if name == "predict" else self.layout.sides

    def sources(self, name: str) -> Sides:
        """One list, or for pairs that aren't in one table, a list for each side."""
        sources = self._as_listed(name)
        if self._plain_files_are_tables(name, sources):
            sources = [
                [each.read_as(TsvFile).refined() if type(each) is TextFile else each for each in side]
                for side in sources
            ]
        elif (
            (name != "train" or self.sharing[1:]) and self.reading.skip_rows and self._has_tables()
        ):  # whose titles it is then meant for
            plain = replace(self.reading, skip_rows=0)
            sources = [
                [replace(each, reading=plain) if type(each) is TextFile else each for each in side] for side in sources
            ]
        if name == "train":
            self._check_options_apply([source for side in sources for source in side])
        return sources

    def has_changed(self) -> bool:
        """Whether any local file was edited, added or removed since it was listed."""
        for name, sides in self._listed.items():
            sources = [source for side in sides for source in side]
            if any(source.has_changed for source in sources):
                return True
            if all(each.is_on_disk and not addresses.is_address(each.name) for each in sources):
                with suppress(MissingFileError):  # what was prepared from it is still right
                    if [each.name for side in self._list(name) for each in side] != [each.name for each in sources]:
                        return True
        return False

    def forget(self) -> None:
        self._listed.clear()

    def _as_listed(self, name: str) -> Sides:
        if name not in self._listed:
            self._listed[name] = self._list(name)
        return self._listed[name]

    def _list(self, name: str) -> Sides:
        given = self.given[name]
        if named.is_named(given):
            given = named.fetch(given, "test" if name == "predict" else name, self.cache)
        sides = [given]
        if self.layout.has_pairs and type(given).__name__ != "DatasetDict" and isinstance(given, Mapping):
            sides = by_side(name, given, self.sides_of(name))
        columns = 0 if self.layout.has_chats else len(self.sides_of(name)) // len(sides)
        listed = [sources_of(side, self.reading, self.cache, name, columns) for side in sides]
        if len(listed) == 2 and len(listed[0]) == len(listed[1]):
            listed[1] = [
                Listed(paired_by_name(a.sources, b.sources), b.passed_over) for a, b in zip(*listed, strict=True)
            ]
        sources = [[source for each in side for source in each.sources] for side in listed]
        passed_over = [path for side in listed for each in side for path in each.passed_over]
        self.files[name] = Files([each.name for side in sources for each in side if each.is_on_disk], passed_over)
        return sources

    def _trained_on(self) -> Iterator[Source]:
        """The sources of every training corpus that is read with these options."""
        for each in self.sharing:
            if each.given["train"] is not None and not each.is_prepared:
                yield from chain.from_iterable(each._as_listed("train"))

    def _has_tables(self) -> bool:
        return any(isinstance(source, Table) for source in self._trained_on())

    def _check_options_apply(self, train: list[Source]) -> None:
        """To some source, unless they may be meant for another split's."""
        if not (self.reading.skip_rows or self.reading.delimiter or self.reading.format):
            return
        if any(given is not None for each in self.sharing for name, given in each.given.items() if name != "train"):
            return
        takers: dict[str, Any] = {
            "skip_rows": (TextFile, DelimitedFile, JsonLinesFile),
            "delimiter": DelimitedFile,
            "format": (File, IdTable),
        }
        for option, kinds in takers.items():
            if getattr(self.reading, option) and not any(
                isinstance(each, kinds) for each in chain(train, self._trained_on())
            ):
                raise DataError(f"`{option}` would have no effect on {train[0].name}. Leave it out.")

    def _plain_files_are_tables(self, name: str, sources: Sides) -> bool:
        """Whether a file such as pairs.txt is a table: if it must be, or if the column options can mean no other."""
        first = sources[0][0]
        if len(sources) < len(self.sides_of(name)):
            return True
        if not self.reading.columns or self.reading.format or (len(self.reading.columns) > 1 and len(sources) > 1):
            return False
        if name == "predict" and isinstance(first, TextFile):
            opening = next(line_blocks(first), [])[:5]
            return any((self.reading.delimiter or "\t") in line for line in opening)
        return not (any(isinstance(source, Table) for side in sources for source in side) or self._has_tables())
