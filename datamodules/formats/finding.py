"""Finds the files behind a path, glob, folder, archive or address."""

import os
import re
import stat
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple
from urllib.request import url2pathname

from ..basics.cache import Cache, digest_of, is_settled, stamp_in
from ..basics.errors import DataError, MissingFileError, printable, redact
from . import addresses, remote
from .archives import Archive, Member
from .compression import extensions_of
from .files import File, unreadable
from .listing import children_among, listed, local_children, root_and_pattern
from .reading import Reading
from .recognizing import LFS_POINTER_SIZES, check_is_no_pointer
from .selecting import TEXT, Wanted, selected, splits_among

ARCHIVES = ("zip", "tar")
_DOCUMENTS = ("7z", "rar", "xlsx", "xls", "ods", "docx", "pdf")
_IN_ARCHIVE = re.compile(r"(zip|tar)://(.*?)::(.+)")
_ANY = Wanted("train", lambda extension: TEXT)


class _Tree(NamedTuple):
    """What a location matches, before anything is downloaded."""

    root: str
    """As it is shown."""
    paths: list[str]
    describe: Callable[[list[str]], list[File]]
    is_folder: bool = False


class Found(NamedTuple):
    files: list[File]
    passed_over: list[str]


def files_at(location: str, reading: Reading, cache: Cache) -> list[File]:
    return find(location, reading, cache, _ANY).files


def find(location: str, reading: Reading, cache: Cache, wanted: Wanted) -> Found:
    """An archive is read like a folder."""
    tree = _tree(location, reading, cache)
    found = Found([], [])
    for file in _chosen(tree, wanted, found.passed_over):
        is_archive = file.extension in ARCHIVES and not file.member
        for each in _chosen(_in_archive(file, ""), wanted, found.passed_over) if is_archive else [file]:
            if each.extension in _DOCUMENTS + ARCHIVES and not reading.format:
                raise DataError(
                    f"{each.name} is an archive or a document, not text. Unpack it, or export it as text or CSV."
                )
            found.files.append(each)
    return found


def splits_at(location: str, reading: Reading, cache: Cache, wanted: Wanted) -> list[str]:
    """Those that a folder or a local archive has files for. Nothing is downloaded."""
    if addresses.is_address(location) and (addresses.names_a_file(location) or _IN_ARCHIVE.fullmatch(location)):
        return []
    tree = _tree(location, reading, cache)
    if tree.paths == [""] and extensions_of(tree.root)[0] in ARCHIVES and not addresses.is_address(location):
        tree = _in_archive(tree.describe([""])[0], "")
    return list(splits_among(tree.paths, tree.root, wanted)) if tree.is_folder else []


def local_path(location: str) -> str:
    is_uri = location.startswith("file://") and not os.path.exists(location.removeprefix("file://"))
    path = url2pathname(re.sub("^file://(localhost)?", "", location)) if is_uri else location.removeprefix("file://")
    return os.path.expanduser(path).replace(os.sep, "/")


def _chosen(tree: _Tree, wanted: Wanted, passed_over: list[str]) -> list[File]:
    paths = selected(tree.paths, tree.root, wanted, is_folder=tree.is_folder) if tree.paths[1:] else tree.paths
    kept = set(paths)
    passed_over += [printable(tree.root + path) for path in tree.paths if path not in kept]
    return tree.describe(paths)


def _tree(location: str, reading: Reading, cache: Cache) -> _Tree:
    if inner := _IN_ARCHIVE.fullmatch(location):
        archive = _tree(inner[3], reading, cache)
        return _in_archive(replace(archive.describe(archive.paths[:1])[0], extension=inner[1]), inner[2])
    if addresses.is_address(location):
        listing = remote.Listing.of(location, cache)

        def downloaded(paths: list[str]) -> list[File]:
            return [_describe(listing.root + path, str(listing.download(path)), reading, cache) for path in paths]

        return _Tree(listing.root, list(listing.versions), downloaded, listing.is_folder)
    path, here = local_path(location), os.getcwd()
    if not os.path.exists(path) and os.path.exists(f"{path}.idx"):  # Megatron names its files by their stem
        path += ".bin"
    is_folder = os.path.isdir(path)
    root, pattern = (path.rstrip("/") + "/", []) if is_folder else root_and_pattern(path)
    root, paths = (
        (path, [""]) if os.path.lexists(path) and not is_folder else (root, list(listed(local_children(root), pattern)))
    )
    if not paths:
        problem = "holds no files" if is_folder else "matches no file" if pattern else "doesn't exist"
        raise MissingFileError(f"{printable(redact(location))} {problem} (looking from {here}). Check the path.")
    root = root.removeprefix("./")

    def described(paths: list[str]) -> list[File]:
        return [_describe(root + path, os.path.join(here, root + path), reading, cache) for path in paths]

    return _Tree(root, paths, described, is_folder)


def _in_archive(file: File, inner: str) -> _Tree:
    """`inner` is a path or a glob in it."""
    archive, subject = (
        Archive(str(file.path), file.extension, file.compression, (*file.stamp,)),
        ["members", str(file.path)],
    )
    if (members := file.cache.noted(subject, file.stamp)) is None:
        was_settled, members = is_settled(file.stamp), archive.members(file.name)
        if was_settled:
            file.cache.note(subject, file.stamp, members)
    places = {name.strip("/").removeprefix("./"): (place, size) for name, size, place in members}
    parts = [part for part in inner.split("/") if part]
    if not (paths := [inner] if inner in places else list(listed(children_among(places), parts))):
        raise MissingFileError(f"{file.name} holds no files{f' like {printable(inner)}' * bool(inner)}. Check it.")

    def described(paths: list[str]) -> list[File]:
        (whole,), wanted = file.known_parts(None) or file.parts(None), [places[path] for path in paths]
        return [
            File(
                printable(f"{file.name}/{path}"), digest_of([whole.digest, path]), size, file.reading, file.path,
                *extensions_of(path), file.stamp, file.cache, member=Member(archive, place, size, wanted),
            )
            for path, (place, size) in zip(paths, wanted, strict=True)
        ]  # fmt: skip

    return _Tree(f"{file.name}/", paths, described, is_folder=not root_and_pattern(inner)[1])


def _describe(name: str, path: str, reading: Reading, cache: Cache) -> File:
    name = printable(name)
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            raise DataError(f"{name} is no regular file, so it can't be read twice. Save its content to a file first.")
        if status.st_size in LFS_POINTER_SIZES:
            check_is_no_pointer(name, Path(path).read_bytes())
    except OSError as error:
        if os.path.islink(path):
            link = printable(os.readlink(path))
            raise MissingFileError(f"{name} is a link to {link}, which isn't there. Mend or remove it.") from error
        raise unreadable(name, error) from error
    return File(name, "", status.st_size, reading, Path(path), *extensions_of(name), stamp_in(status), cache)
