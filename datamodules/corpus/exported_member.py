"""A corpus that is a folder which `export` wrote. That settles its vocabulary and its splits."""

import glob
import json
import os
from dataclasses import dataclass, field
from typing import Any

from ..basics.errors import DataError, redact
from ..formats import addresses
from ..formats.finding import local_path
from ..formats.folders import Folder
from ..formats.reading import READING_OPTIONS
from ..formats.registry import IN_MEMORY, as_logged
from ..formats.selecting import EXPORT_MANIFEST
from ..tokenizing.base import Tokenizer, same_ids
from .division import Split
from .export import Exported
from .members import Member
from .sourcing import Files

_SPLITTING_OPTIONS = ("split", "split_seed", "shuffle_split")
_TOKENIZING_OPTIONS = (
    "tokenizer", "vocab", "special_tokens", "split_special_tokens", "min_count", "max_vocab", "lowercase",
    "shared_vocab", "normalize", "template", "loss_on",
)  # fmt: skip
_SETTLED = _SPLITTING_OPTIONS + _TOKENIZING_OPTIONS + READING_OPTIONS


def settled_by_export(options: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    """Those of the options that decide a prepared corpus and aren't at their defaults, as JSON would hold them."""

    def plain(name: str, value: Any) -> Any:
        logged = as_logged(value) if name in ("tokenizer", "vocab") else value
        return "an object" if logged is IN_MEMORY else json.loads(json.dumps(logged, default=str))

    asked = {name: plain(name, options[name]) for name in _SETTLED if name in options}
    return {name: value for name, value in asked.items() if name in defaults and value != plain(name, defaults[name])}


def is_exported(given: object) -> bool:
    if not isinstance(given, str | os.PathLike):
        return False
    location = os.fspath(given)
    if not addresses.is_address(location):
        return os.path.isfile(os.path.join(local_path(location), EXPORT_MANIFEST))
    if addresses.names_a_file(location) or glob.has_magic(redact(location)) or "::" in location:
        return False
    try:
        folder = Folder(location)
        return (
            folder.has(EXPORT_MANIFEST) and b"seqfeed_corpus" in folder.read(EXPORT_MANIFEST)[:100]
        )  # a server may answer anything
    except DataError:  # it will be reported when the source is read
        return False


@dataclass(eq=False)
class ExportedMember(Member):
    """A split that the user gives beside it is prepared as usual, with its vocabulary."""

    exported: Exported = field(init=False)
    stored: list[str] = field(init=False)
    """The splits that are sets of the folder."""

    def __post_init__(self) -> None:
        given, self.sourcing.is_prepared = self.sourcing.given, True
        self.exported = Exported(os.fspath(given["train"]), self.sourcing.cache)
        manifest = self.exported.manifest
        if manifest["layout"] != self.sourcing.layout.name:
            raise DataError(
                f"{self.location} holds {manifest['layout']}, and this DataModule needs "
                f"{self.sourcing.layout.name}. Use one like the {manifest['made_by']} that exported it."
            )
        self.stored = list(filter(self._may_bring, manifest["sets"]))
        given |= dict.fromkeys(self.stored, given["train"])
        self.split = Split(tuple(manifest["fractions"]), manifest["split_seed"])

    @property
    def location(self) -> str:
        return redact(self.exported.location)

    def check_options(self, asked: dict[str, Any], others: list[Member]) -> None:
        """`asked` has the options that aren't at their defaults. They repeat the export's, or are for other data."""
        has_own = any(self.is_given(name) and name not in self.stored for name in self.sourcing.given)
        names = _TOKENIZING_OPTIONS + READING_OPTIONS * (not has_own and not others)
        for name in names + _SPLITTING_OPTIONS * (not any(other.is_given("train") for other in others)):
            made = self.exported.manifest["options"].get(name)
            if name != "vocab" and asked.get(name, made) != made:
                raise DataError(
                    f"{self.location} was prepared with {name}={made!r}, which can't be changed. "
                    f"Leave `{name}` out, or export it again."
                )

    def is_asked_anew(self, asked: dict[str, Any]) -> bool:
        """Whether a given vocabulary must be compared. The export's own isn't opened, as it may be out of reach."""
        made_with = self.exported.manifest["options"].get("vocab")
        return "an object" in (asked.get("tokenizer"), asked.get("vocab")) or asked.get("vocab", made_with) != made_with

    def check_vocabulary(self, *candidates: list[Tokenizer]) -> None:
        """The first must be one of the others, or the export's own."""
        if not any(same_ids(candidates[0], own) for own in (self.exported.tokenizers, *candidates[1:])):
            raise DataError(
                f"{self.location} was prepared with another vocabulary than the checkpoint, `vocab` or another corpus "
                "has. Export the text again, with that as `vocab`."
            )

    def files(self, split: str) -> Files:
        is_stored = split in self.stored or not self.is_given(split)
        return Files([self.location], []) if is_stored else super().files(split)
