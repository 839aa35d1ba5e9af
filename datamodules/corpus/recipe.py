"""Everything that decides a corpus's content. Its hash names the cache entry."""

from dataclasses import asdict, dataclass, field
from typing import Any

from ..basics.cache import digest_of
from ..basics.errors import DataError
from ..formats.source import IdSource, names_of
from ..tokenizing.base import Tokenizer
from ..tokenizing.options import Choice
from .division import Split
from .layouts import Layout


@dataclass(frozen=True)
class Recipe:
    layout: Layout
    sources: list[list[Any]]
    """One list, or for pairs that aren't in one table, a list for each side."""
    sides: int
    special_tokens: tuple[str, ...]
    """Those that the DataModule needs."""
    choices: list[Choice]
    """For each side of the layout, its tokenizer or the way to fit it."""
    shared_vocab: bool = False
    split: Split = field(default_factory=Split)
    keep_references: bool = False

    @property
    def tokenizers(self) -> list[Tokenizer]:
        """Those of all sides, or none if any is yet to be fitted."""
        given = [choice for choice in self.choices if isinstance(choice, Tokenizer)]
        return given if len(given) == len(self.choices) else []

    @property
    def every_source(self) -> list[Any]:
        return [source for side in self.sources for source in side]

    @property
    def name(self) -> str:
        return " with ".join(map(names_of, self.sources))

    @property
    def holds_ids(self) -> bool:
        ids = [source for source in self.every_source if isinstance(source, IdSource)]
        texts = [source for source in self.every_source if not isinstance(source, IdSource)]
        if ids and texts:
            raise DataError(f"{ids[0].name} holds ids, but {texts[0].name} holds text. Pass files of one kind.")
        return bool(ids)

    def key(self) -> object:
        """Content and options, but no paths."""
        return [
            [[source.key for source in side] for side in self.sources],
            [digest_of(each.state_dict()) if isinstance(each, Tokenizer) else repr(each) for each in self.choices],
            self.shared_vocab,
            [self.layout.name, self.sides, self.special_tokens, self.keep_references],
            asdict(self.every_source[0].reading),
            asdict(self.split),
        ]
