"""Finds the files behind a path, glob, folder or address."""

import glob
import os
import stat
from collections.abc import Iterator
from pathlib import Path

from fsspec.utils import compressions

from ..basics.cache import Cache
from ..basics.errors import DataError, MissingFileError, printable, redact
from . import remote
from .files import File, unreadable
from .reading import Reading

_ARCHIVES = ("zip", "tar", "tgz", "7z", "rar", "xlsx", "xls", "ods", "docx", "pdf")
_DESKTOP_LITTER = ("thumbs.db", "desktop.ini", "__macosx", "__pycache__")


def files_at(location: str, reading: Reading, cache: Cache) -> list[File]:
    if remote.is_address(location):
        found = [(redact(address), str(remote.download(address, cache))) for address in remote.expand(location)]
    else:
        found = [(path, path) for path in _local_paths(location.removeprefix("file://"))]
    here = os.getcwd()
    return [_describe(printable(name), os.path.join(here, path), reading, cache) for name, path in found]


def _local_paths(location: str) -> list[str]:
    expanded = os.path.expanduser(location)
    if not os.path.exists(expanded) and os.path.exists(f"{expanded}.idx"):  # Megatron names its files by their stem
        expanded += ".bin"
    matches = [expanded] if os.path.exists(expanded) else sorted(glob.glob(expanded, recursive=True))
    paths: dict[str, None] = {}
    for match in (str(Path(match)) for match in matches):
        paths |= dict.fromkeys(_files_in(match) if os.path.isdir(match) else [match])
    if not paths:
        problem = "holds no files" if matches else "matches no file" if glob.has_magic(location) else "doesn't exist"
        raise MissingFileError(f"{printable(location)} {problem} (looking from {Path.cwd()}). Check the path.")
    return list(paths)


def _files_in(folder: str) -> Iterator[str]:
    with os.scandir(folder) as entries:
        listed = sorted(entries, key=lambda entry: entry.name)
    for entry in listed:
        if entry.name.startswith(".") or entry.name.lower() in _DESKTOP_LITTER:
            continue
        if entry.is_dir(follow_symlinks=False):
            yield from _files_in(entry.path)
        elif entry.is_file():
            yield entry.path


def _describe(name: str, path: str, reading: Reading, cache: Cache) -> File:
    suffixes = ["", "", *os.path.basename(name.lower()).split(".")[1:]]
    compression = compressions.get(suffixes[-1])
    suffix = suffixes[-2 if compression else -1]
    if suffix in _ARCHIVES or suffixes[-1] in _ARCHIVES:
        raise DataError(f"{name} is an archive or a document, not text. Unpack it, or export it as text or CSV.")
    try:
        status = os.stat(path)
    except OSError as error:
        raise unreadable(name, error) from error
    if not stat.S_ISREG(status.st_mode):
        raise DataError(f"{name} is no regular file, so it can't be read twice. Save its content to a file first.")
    stamp = [status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns]
    return File(name, "", status.st_size, reading, Path(path), suffix, compression, stamp, cache)
