"""What the user gave for each split, as sources."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from ..basics.cache import Cache
from ..basics.errors import MissingFileError
from ..formats import named, remote
from ..formats.aligned import by_side
from ..formats.delimited import TsvFile
from ..formats.files import File
from ..formats.reading import Reading
from ..formats.registry import sources_of
from ..formats.source import Source
from ..formats.tables import Table
from ..formats.text import TextFile, line_blocks
from .layouts import Layout

Sides = list[list[Source]]


@dataclass
class Sourcing:
    layout: Layout
    given: dict[str, Any]
    """What the user passed for "train", "val", "test" and "predict"."""
    reading: Reading
    cache: Cache
    _listed: dict[str, Sides] = field(default_factory=dict, init=False)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_listed": {}}

    def sides_of(self, name: str) -> tuple[str, ...]:
        return self.layout.sides[:1] if name == "predict" else self.layout.sides

    def sources(self, name: str) -> Sides:
        """One list, or for pairs that aren't in one table, a list for each side."""
        if name not in self._listed:
            self._listed[name] = self._list(name)
        sources = self._listed[name]
        if not self._plain_files_are_tables(name, sources):
            return sources
        return [[each.read_as(TsvFile) if isinstance(each, TextFile) else each for each in side] for side in sources]

    def has_changed(self) -> bool:
        """Whether any local file was edited, added or removed since it was listed."""
        for name, sides in self._listed.items():
            sources = [source for side in sides for source in side]
            if any(source.has_changed for source in sources):
                return True
            if all(isinstance(each, File) and not remote.is_address(each.name) for each in sources):
                with suppress(MissingFileError):  # what was prepared from it is still right
                    if [each.name for side in self._list(name) for each in side] != [each.name for each in sources]:
                        return True
        return False

    def forget(self) -> None:
        self._listed.clear()

    def _list(self, name: str) -> Sides:
        given = self.given[name]
        if named.is_named(given):
            given = named.fetch(given, "test" if name == "predict" else name, self.cache)
        sides = [given]
        if self.layout.has_pairs and type(given).__name__ != "DatasetDict" and isinstance(given, Mapping):
            sides = by_side(name, given, self.sides_of(name))
        return [sources_of(side, self.reading, self.cache) for side in sides]

    def _plain_files_are_tables(self, name: str, sources: Sides) -> bool:
        """Whether a file such as pairs.txt is a table: if it must be, or if the column options can mean no other."""
        first = sources[0][0]
        if len(sources) < len(self.sides_of(name)):
            return True
        if not self.reading.columns or (len(self.reading.columns) > 1 and len(sources) > 1):
            return False
        if name == "predict" and isinstance(first, TextFile):
            opening = next(line_blocks(first), [])[:5]
            return any((self.reading.delimiter or "\t") in line for line in opening)
        train = self._listed.get("train", sources)
        return not any(isinstance(source, Table) for side in [*train, *sources] for source in side)
