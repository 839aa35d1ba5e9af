"""Lists a folder or a glob in one order, whether it is on disk, at an address or in an archive."""

import glob
import os
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from ..basics.errors import DataError, printable

_DESKTOP_LITTER = ("thumbs.db", "desktop.ini", "__macosx", "__pycache__")


class Child(NamedTuple):
    name: str
    is_folder: bool
    detail: Any = None
    """For a folder, what it has in common with any link to it."""


Children = Callable[[str], list[Child]]
"""What a folder holds. Its path is relative to the root, and empty or ends in a slash."""
Listed = dict[str, Any]
"""Each file's path from the root, with its detail."""


def root_and_pattern(path: str) -> tuple[str, list[str]]:
    """The root is empty or ends in a slash."""
    parts = path.rstrip("/").split("/")
    first = next((number for number, part in enumerate(parts) if glob.has_magic(part)), len(parts))
    return "".join(f"{part}/" for part in parts[:first]), parts[first:]


def listed(children: Children, pattern: list[str]) -> Listed:
    """The files that match, and those in folders that do. No pattern matches the root. Hidden ones must be named."""
    matches = dict(_matches(children, "", pattern, set())) if pattern else {"": Child("", True, "")}
    found: Listed = {}
    seen: set[object] = set()
    for path, child in sorted(matches.items()):
        found |= dict(_inside(children, path and f"{path}/", seen)) if child.is_folder else {path: child.detail}
    return found


def local_children(root: str) -> Children:
    real_root = os.path.join(os.path.realpath(root or "."), "")

    def children(folder: str) -> list[Child]:
        try:
            with os.scandir(root + folder or ".") as entries:
                found = [Child(each.name, each.is_dir(), each.is_dir() and os.path.realpath(each)) for each in entries]
            # A link to the root or above it would bring in the same files again, and their neighbours.
            return [
                each for each in found if not (each.is_folder and real_root.startswith(os.path.join(each.detail, "")))
            ]
        except (FileNotFoundError, NotADirectoryError):
            return []
        except OSError as error:
            raise DataError(f"{printable(root + folder)} can't be listed: {error.strerror}. Check it.") from error

    return children


def children_among(paths: Listed) -> Children:
    """For files that are all known already."""
    folders: dict[str, dict[str, Child]] = {}
    for path, detail in paths.items():
        *parents, name = path.split("/")
        folder = ""
        for parent in parents:
            folders.setdefault(folder, {})[parent] = Child(parent, True, folder + parent)
            folder += f"{parent}/"
        folders.setdefault(folder, {})[name] = Child(name, False, detail)
    return lambda folder: list(folders.get(folder, {}).values())


def _visible(children: list[Child]) -> list[Child]:
    shown = (each for each in children if not each.name.startswith(".") and each.name.lower() not in _DESKTOP_LITTER)
    return sorted(shown, key=lambda child: child.name)


def _is_new(folder: Child, seen: set[object]) -> bool:
    is_new = folder.detail not in seen
    seen.add(folder.detail)
    return is_new


def _inside(children: Children, folder: str, seen: set[object]) -> Iterator[tuple[str, Any]]:
    for child in _visible(children(folder)):
        if not child.is_folder:
            yield folder + child.name, child.detail
        elif _is_new(child, seen):
            yield from _inside(children, f"{folder}{child.name}/", seen)


def _matches(children: Children, folder: str, pattern: list[str], seen: set[object]) -> Iterator[tuple[str, Child]]:
    part, *rest = pattern
    if part == "**":
        yield from _matches(children, folder, rest or ["*"], seen)
    held = children(folder)
    for child in held if part.startswith(".") else _visible(held):
        if part == "**":
            if child.is_folder and rest and _is_new(child, seen):
                yield from _matches(children, f"{folder}{child.name}/", pattern, seen)
        elif child.name == part or fnmatchcase(child.name, part):
            if not rest:
                yield folder + child.name, child
            elif child.is_folder:
                yield from _matches(children, f"{folder}{child.name}/", rest, seen)
