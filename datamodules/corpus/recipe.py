"""Everything that decides a corpus's content. Its hash names the cache entry."""

from dataclasses import asdict, dataclass, field
from typing import Literal

from ..cache import digest_of
from ..errors import DataError
from ..formats.reading import Reading
from ..formats.sources import ID_KINDS, Source, names_of
from ..tokenizing.base import Tokenizer
from .division import Split

Layout = Literal["running", "sequences", "pairs"]


@dataclass(frozen=True)
class Fitting:
    """How a vocabulary is fitted when none is given."""

    kind: str
    min_count: int = 1
    max_vocab: int | None = None
    lowercase: bool = False
    normalize: str | None = None
    shared: bool = False


@dataclass(frozen=True)
class Recipe:
    layout: Layout
    sources: list[list[Source]]
    """One list, or for pairs that aren't in one table, a list for each side."""
    sides: int
    reading: Reading
    plain_tables: bool
    fitting: Fitting
    marks: tuple[str, ...]
    """The marks that the layout needs."""
    tokenizers: list[Tokenizer] | None = None
    split: Split = field(default_factory=Split)
    keep_references: bool = False

    @property
    def every_source(self) -> list[Source]:
        return [source for side in self.sources for source in side]

    @property
    def name(self) -> str:
        return " with ".join(map(names_of, self.sources))

    @property
    def holds_ids(self) -> bool:
        ids = [source for source in self.every_source if source.kind in ID_KINDS]
        texts = [source for source in self.every_source if source.kind not in ID_KINDS]
        if ids and texts:
            raise DataError(f"{ids[0].name} holds ids, but {texts[0].name} holds text. Pass files of one kind.")
        return bool(ids)

    def key(self) -> object:
        """Content and options, but no paths: a moved file finds its entry."""
        return [
            [[[source.kind, source.compression, source.digest] for source in side] for side in self.sources],
            [digest_of(tokenizer.state_dict()) for tokenizer in self.tokenizers or ()] or asdict(self.fitting),
            [self.layout, self.sides, self.plain_tables, self.marks, self.keep_references],
            asdict(self.reading),
            asdict(self.split),
        ]
