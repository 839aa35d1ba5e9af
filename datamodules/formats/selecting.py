"""Decides by their names which files of a folder are data, and for which split."""

import posixpath
import re
from collections.abc import Callable
from typing import NamedTuple

from ..basics.errors import DataError
from .compression import extensions_of

TEXT = "text"
EXPORT_MANIFEST = "seqfeed-corpus.json"
_ABOUT_THE_DATA = re.compile(
    r"(readme|licen[cs]e|copying|citation|notice|changelog|(md5|sha\d+)sums)(-(mit|apache|bsd)|[._-](en|zh|cn|de|fr|ja))?"
    r"(\.(md|txt|rst|cff|html|bib))?|.*\.(crc|md5|sha\d+)"
    r"|_(success|(common_)?metadata|about\.txt)|_(committed|started)_\w+|dataset_(infos?|dict)\.json",
    re.IGNORECASE,
)
# Beside tables or ids only: what `datasets` and Spark leave there, and a data set's script and pictures.
_BESIDE_DATA = re.compile(r"(.*/)?(_temporary/.*|cache-[0-9a-f]+\w*\.arrow|state\.json|[^/]*\.(md|py|log|png|jpg|svg))")
_SPLIT_WORDS = {"train": "train|training", "val": "validation|valid|val|dev", "test": "test|testing"}
_SPLIT = re.compile("(?<![a-z])(?:{})(?![a-z])".format("|".join(f"(?P<{n}>{w})" for n, w in _SPLIT_WORDS.items())))


class Wanted(NamedTuple):
    split: str
    kind_of: Callable[[str], str]
    """A file's format, from its extension. Those of one kind may be read together."""


def selected(paths: list[str], root: str, wanted: Wanted, *, is_folder: bool) -> list[str]:
    """`root` is what the paths are shown under. A glob says for itself which split it means."""
    if any(path.rpartition("/")[2] == EXPORT_MANIFEST for path in paths):
        raise DataError(f"{root} holds a prepared corpus, which has its own splits. Pass its folder alone as `train`.")
    paths = _data_among(paths, wanted)
    if is_folder and (splits := splits_among(paths, root, wanted)):
        if (split := "test" if wanted.split == "predict" else wanted.split) not in splits:
            raise DataError(f"{root} has files for {' and '.join(splits)}, but not for {split}. Name them with a glob.")
        paths = splits[split]
    kinds = {wanted.kind_of(extensions_of(path)[0]): path for path in reversed(paths)}
    if len(kinds) > 1:
        first, second = sorted(kinds.items(), key=lambda kind: (kind[0] == TEXT, kind[1]))[:2]
        raise DataError(
            f"{root or '.'} holds more than one kind of file, such as {first[1]} and {second[1]}. "
            f"Choose one with a glob, such as {root}{_glob_like(first[1])}."
        )
    return paths


def splits_among(paths: list[str], root: str, wanted: Wanted) -> dict[str, list[str]]:
    """The files of each split, if their names tell training's from others'."""
    splits: dict[str, list[str]] = {}
    top = posixpath.commonpath([posixpath.dirname(path) for path in paths] or [""])
    for path in _data_among(paths, wanted):
        found = _SPLIT.search(path[len(top) :].lower())
        splits.setdefault((found and found.lastgroup) or "", []).append(path)
    others = splits.pop("", [])
    if "train" not in splits or len(splits) < 2 or (others and _are_text(others, wanted)):
        return {}  # such as source code that has a train.py and a test.py
    if others:
        raise DataError(
            f"{root} has files for {' and '.join(splits)}, and others such as {others[0]}. "
            f"Name those to read with a glob, such as {root}**/*train*."
        )
    return splits


def _are_text(paths: list[str], wanted: Wanted) -> bool:
    return all(wanted.kind_of(extensions_of(path)[0]) == TEXT for path in paths)


def _data_among(paths: list[str], wanted: Wanted) -> list[str]:
    """In a tree of many kinds of text, such as source code, only the files at the top can be about the data."""
    about = {path for path in paths if _ABOUT_THE_DATA.fullmatch(path.rpartition("/")[2])}
    data = [path for path in paths if path not in about and not _BESIDE_DATA.fullmatch(path)]
    if data and not any(_are_text([path], wanted) for path in data):
        return data
    is_mixed = len({extensions_of(path)[0] for path in paths if path not in about}) > 1
    top = min((path.count("/") for path in paths), default=0)
    return [path for path in paths if path not in about or (is_mixed and path.count("/") > top)] or paths


def _glob_like(path: str) -> str:
    extension, compression = extensions_of(path)
    suffixes = path.rpartition("/")[2].split(".")[1:][-1 - bool(compression and extension) :]
    return "**/" * ("/" in path) + ".".join(["*", *suffixes])
