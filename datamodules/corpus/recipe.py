"""Everything that decides a corpus's content, and where it is made."""

from dataclasses import dataclass
from typing import Any

from ..basics.cache import Cache
from ..basics.errors import DataError
from ..basics.workers import Workers
from ..formats.source import IdSource, names_of, origins_of
from ..tokenizing.base import Tokenizer
from ..tokenizing.options import Choice
from .division import Split
from .layouts import Layout

_SMALLEST_REPEAT = 0.01


@dataclass(frozen=True)
class Recipe:
    layout: Layout
    sources: list[list[Any]]
    """One list, or for pairs that aren't in one table, a list for each side."""
    sides: int
    choices: list[Choice]
    """For each side of the layout, its tokenizer or the way to fit it."""
    shared_vocab: bool
    split: Split
    cache: Cache
    workers: Workers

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

    def describing(self, holds: str) -> dict[str, Any]:
        """The facts by which `seqfeed cache` lists an entry about the whole corpus."""
        return {"holds": holds, "sources": origins_of(self.every_source)}

    @property
    def holds_ids(self) -> bool:
        ids = [source for source in self.every_source if isinstance(source, IdSource)]
        texts = [source for source in self.every_source if not isinstance(source, IdSource)]
        if ids and texts:
            raise DataError(f"{ids[0].name} holds ids, but {texts[0].name} holds text. Pass files of one kind.")
        return bool(ids)

    def check_no_text_twice(self, parts: list[list[Any]]) -> None:
        """Records stay with their copies, but one copy of running text would be scored while another is trained on."""
        if self.layout.has_records or self.split.is_trivial:
            return
        # A folder of many files has some alike, such as licences, and those are part of its text.
        least = _SMALLEST_REPEAT * sum(source.size for source in self.every_source)
        seen: dict[object, Any] = {}
        for source, own in zip(self.every_source, parts, strict=True):
            identity = (
                tuple(part.digest for part in own) if source.size >= least else getattr(source, "path", id(source))
            )
            if source.size and seen.setdefault(identity, source) is not source:
                raise DataError(
                    f"The text of {source.name} is in `train` twice, so what `split` holds out would be trained on. "
                    "List it once. To see it more often, make it a corpus of a mixture, and give that `weights`."
                )


def check_no_file_twice(recipes: list[Recipe]) -> None:
    """Corpora of running text hold out the same text only if they have the same files."""
    seen: dict[object, tuple[Recipe, list[object]]] = {}
    for recipe in (each for each in recipes if not each.layout.has_records):
        files: list[object] = [(each.origin, each.reading) for each in recipe.every_source if each.is_on_disk]
        for file, source in zip(files, (each for each in recipe.every_source if each.is_on_disk), strict=True):
            other, others_files = seen.setdefault(file, (recipe, files))
            is_alike = other is recipe or (others_files == files and other.split.fractions == recipe.split.fractions)
            if not is_alike and not (other.split.is_trivial and recipe.split.is_trivial):
                raise DataError(
                    f"{source.name} is in two corpora of `train`, so what one holds out could be trained on in the "
                    "other. Put it in only one, and raise that one's `weights`."
                )
