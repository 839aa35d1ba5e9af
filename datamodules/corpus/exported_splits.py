"""A DataModule's data when `train` is a folder that `export` wrote, which settles the vocabulary and the splits."""

import glob
import json
import os
from dataclasses import dataclass, field, fields
from typing import Any

from ..basics.errors import DataError, redact
from ..formats import addresses
from ..formats.finding import local_path
from ..formats.folders import Folder
from ..formats.reading import Reading
from ..formats.registry import IN_MEMORY, as_logged
from ..formats.selecting import EXPORT_MANIFEST
from ..tokenizing.base import Tokenizer, same_ids
from .division import Split
from .export import Exported
from .part import Prepared
from .sourcing import Files
from .splits import Splits

_PREPARING_OPTIONS = (
    "split", "split_seed", "shuffle_split", "tokenizer", "vocab", "special_tokens", "split_special_tokens", "min_count",
    "max_vocab", "lowercase", "shared_vocab", "normalize",
)  # fmt: skip
_READING_OPTIONS = ("column", *(each.name for each in fields(Reading)))


def settled_by_export(options: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    """Those of the options that decide a prepared corpus and aren't at their defaults, as JSON would hold them."""

    def plain(name: str, value: Any) -> Any:
        logged = as_logged(value) if name in ("tokenizer", "vocab") else value
        return "an object" if logged is IN_MEMORY else json.loads(json.dumps(logged, default=str))

    asked = {name: plain(name, options[name]) for name in _PREPARING_OPTIONS + _READING_OPTIONS if name in options}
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


@dataclass
class ExportedSplits(Splits):
    """A split that the user gives beside it is prepared as usual, with its vocabulary."""

    _exported: Exported = field(init=False)
    _stored: list[str] = field(init=False)

    def __post_init__(self) -> None:
        given = self.sourcing.given
        self._exported = Exported(os.fspath(given["train"]), self.sourcing.cache)
        manifest = self._exported.manifest
        if manifest["layout"] != self.sourcing.layout.name:
            raise DataError(
                f"{redact(self._exported.location)} holds {manifest['layout']}, and this DataModule needs "
                f"{self.sourcing.layout.name}. Use one like the {manifest['made_by']} that exported it."
            )
        self._stored = [name for name in manifest["sets"] if name == "train" or given[name] is None]
        given |= dict.fromkeys(self._stored, given["train"])
        self.split, self.adopted = (
            Split(tuple(manifest["fractions"]), manifest["split_seed"]),
            self._exported.tokenizers,
        )

    def check_options(self, asked: dict[str, Any]) -> None:
        """`asked` has the options that aren't at their defaults. They can only repeat what the export was made with."""
        has_own = any(given is not None and name not in self._stored for name, given in self.sourcing.given.items())
        for name in _PREPARING_OPTIONS if has_own else _PREPARING_OPTIONS + _READING_OPTIONS:
            if (
                name in asked
                and name != "vocab"
                and asked[name] != (made := self._exported.manifest["options"].get(name))
            ):
                raise DataError(
                    f"{redact(self._exported.location)} was prepared with {name}={made!r}, which can't be changed. "
                    f"Leave `{name}` out, or export it again."
                )
        # The name that it was made with isn't opened again, as that may be out of reach here.
        made_with = self._exported.manifest["options"].get("vocab")
        if "an object" in (asked.get("tokenizer"), asked.get("vocab")) or asked.get("vocab", made_with) != made_with:
            given = [each for each in self._chosen() if isinstance(each, Tokenizer)]
            self.use_vocabularies(given, resuming=False)

    def prepared(self, name: str) -> Prepared:
        return self._exported.prepared(name) if name in self._stored else super().prepared(name)

    def use_vocabularies(self, saved: list[Tokenizer], *, resuming: bool) -> None:
        if not any(same_ids(saved, own) for own in (self.tokenizers, self._exported.tokenizers)):
            raise DataError(
                f"{redact(self._exported.location)} was prepared with another vocabulary than the checkpoint or "
                "`vocab` has. Export the text again, with that as `vocab`."
            )

    def files(self, name: str) -> Files:
        is_stored = name in self._stored or self.sourcing.given[name] is None
        return Files([redact(self._exported.location)], []) if is_stored else super().files(name)

    def use_split(self, split: Split) -> None:
        """The folder's own stays. If a resumed run had another, the data's fingerprint tells."""
