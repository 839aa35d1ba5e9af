"""Tells what the user gave for a split: one corpus or several by name, each perhaps with options of its own."""

from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any, NamedTuple

from ..basics.errors import DataError
from ..formats.aligned import SIDES
from ..formats.reading import READING_OPTIONS
from .layouts import Layout

UNNAMED = ""
_MEANT_AS_SIDES = {*SIDES, "src", "tgt", "trg", "sources", "targets"}
_MEANT_AS_SPLITS = {"val", "valid", "validation", "dev", "test"}


class Given(NamedTuple):
    data: Any
    options: dict[str, Any]
    """Its own way of being read."""
    tag: str | None = None


def corpora_in(split: str, given: Any, layout: Layout) -> dict[str, Given]:
    """By their names. One alone is `UNNAMED`."""
    if given is None:
        return {}
    if not _is_mapping(given) or _describes_one(given):
        return {UNNAMED: _described(f"`{split}`", given, layout)}
    names = list(map(str, given))
    if not names or not all(name.strip() and name.isprintable() for name in names):
        raise DataError(f"`{split}` must give each of its corpora a name, but has the keys {names}.")
    if split == "predict":
        raise DataError(f"`predict` is one source, but has the corpora {names}. Predict each in its own run.")
    if split == "train" and "train" in names and _MEANT_AS_SPLITS & set(names):
        raise DataError(
            f"`train` has the keys {names}, and all of them would be trained on. Pass each as `train`, `val` or `test`."
        )
    return {str(name): _described(f"`{split}`'s corpus {name!r}", each, layout) for name, each in given.items()}


def _is_mapping(given: Any) -> bool:
    """A DatasetDict is one of splits, not of corpora."""
    return isinstance(given, Mapping) and not type(given).__name__.endswith("DatasetDict")


def _describes_one(given: Mapping[str, Any]) -> bool:
    has_options = bool(given.keys() & {*READING_OPTIONS, "tag"})
    is_data = "data" in given and (has_options or len(given) == 1)
    return is_data or any(side in given and not _is_mapping(given[side]) for side in _MEANT_AS_SIDES)


def _described(what: str, given: Any, layout: Layout) -> Given:
    if given is None:
        raise DataError(f"{what} is None. Give it a source, or leave it out.")
    if not _is_mapping(given):
        return Given(given, {})
    known = ["data", *((*SIDES, "tag") if layout.has_pairs else ()), *READING_OPTIONS]
    needed = "the keys source and target, or a table as `data`" if layout.has_pairs else "its source as `data`"
    if strange := [str(key) for key in given if key not in known]:
        nearest = "".join(f" Did you mean {each!r}?" for each in get_close_matches(strange[0], known, 1, 0.5))
        raise DataError(f"{what} has the key {strange[0]!r}. It must have {needed}, and any reading options.{nearest}")
    sides, tag = {side: given[side] for side in SIDES if side in given}, given.get("tag")
    if bool(sides) == (given.get("data") is not None):
        raise DataError(f"{what} must have {needed}, but has {list(given)}.")
    if not (tag is None or (isinstance(tag, str) and tag.split() == [tag])):
        raise DataError(f"{what} has the `tag` {tag!r}. A tag is one word, such as '<2de>'.")
    return Given(sides or given["data"], {name: given[name] for name in READING_OPTIONS if name in given}, tag)
