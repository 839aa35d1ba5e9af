"""Finds the files behind a path, glob, folder or address, and reads their bytes."""

import glob
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Any, TypeVar

import fsspec
from fsspec.utils import infer_compression

from ..basics.cache import Cache, EntryWriter, stamp_of
from ..basics.errors import DataError, MissingFileError, printable, redact
from . import remote
from .reading import Reading
from .source import BLOCK_BYTES, Source

Format = TypeVar("Format", bound="File")
_ARCHIVES = ("zip", "tar", "tgz", "7z", "rar", "xlsx", "xls", "ods", "docx", "pdf")
_DESKTOP_LITTER = ("thumbs.db", "desktop.ini", "__macosx", "__pycache__")


@dataclass(frozen=True)
class File(Source):
    """A file on this machine, with the name that the user knows it by."""

    path: Path
    extension: str
    """In lower case, without that of a compression."""
    compression: str | None
    stamp: list[int] = field(repr=False)
    cache: Cache = field(repr=False)

    @property
    def key(self) -> list[object]:
        return [*super().key, self.compression]

    @property
    def origin(self) -> str:
        return self.name if remote.is_address(self.name) else str(self.path)

    @property
    def has_changed(self) -> bool:
        return self.path.exists() and stamp_of(self.path) != self.stamp

    def read_as(self, format: type[Format], **changes: Any) -> Format:
        return format(**vars(self) | changes)

    def byte_blocks(self) -> Iterator[bytes]:
        """The content, decompressed."""
        try:
            with self.path.open("rb") as raw, fsspec.compression.compr[self.compression](raw, mode="rb") as file:
                while block := file.read(BLOCK_BYTES):
                    yield block
        except Exception as error:  # each decompressor has exceptions of its own
            raise DataError(
                f"{self.name} can't be read as {self.compression or 'a file'}: {error}. "
                "It may be cut short or misnamed; get a whole copy."
            ) from error

    def seekable_path(self) -> Path:
        """A path for formats that can't be streamed: the file itself, or a decompressed copy in the cache."""
        if not self.compression:
            return self.path

        def decompress(writer: EntryWriter) -> dict[str, Any]:
            writer.append("file", b"")
            for block in self.byte_blocks():
                writer.append("file", block)
            return {"holds": "decompressed copy", "sources": [self.origin]}

        return self.cache.entry(["decompressed", self.digest], decompress).folder / "file"


def files_at(location: str, reading: Reading, cache: Cache) -> list[File]:
    if remote.is_address(location):
        found = [(redact(address), remote.download(address, cache)) for address in remote.expand(location)]
    else:
        found = [(str(path), path) for path in _local_paths(location.removeprefix("file://"))]
    return [_describe(printable(name), path.absolute(), reading, cache) for name, path in found]


def _local_paths(location: str) -> list[Path]:
    expanded = os.path.expanduser(location)
    matches = [expanded] if os.path.exists(expanded) else sorted(glob.glob(expanded, recursive=True))
    paths: dict[Path, None] = {}
    for match in map(Path, matches):
        inside = (path for path in sorted(match.rglob("*")) if path.is_file() and _is_content(path.relative_to(match)))
        paths |= dict.fromkeys(inside if match.is_dir() else [match])
    if not paths:
        problem = "holds no files" if matches else "matches no file" if glob.has_magic(location) else "doesn't exist"
        raise MissingFileError(f"{printable(location)} {problem} (looking from {Path.cwd()}). Check the path.")
    return list(paths)


def _is_content(path: PurePath) -> bool:
    return not any(part.startswith(".") or part.lower() in _DESKTOP_LITTER for part in path.parts)


def _describe(name: str, path: Path, reading: Reading, cache: Cache) -> File:
    compression = infer_compression(name.lower())
    suffixes = ["", "", *PurePath(name.lower()).name.split(".")[1:]]
    suffix = suffixes[-2 if compression else -1]
    if suffix in _ARCHIVES or suffixes[-1] in _ARCHIVES:
        raise DataError(f"{name} is an archive or a document, not text. Unpack it, or export it as text or CSV.")
    if not path.is_file():
        raise DataError(f"{name} is no regular file, so it can't be read twice. Save its content to a file first.")
    try:
        stamp = stamp_of(path)
        return File(name, cache.digest(path), stamp[0], reading, path, suffix, compression, stamp, cache)
    except OSError as error:
        raise DataError(f"{name} can't be read: {error.strerror}. Check its permissions.") from error
