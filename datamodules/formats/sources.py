"""Turns what a user names (paths, globs, folders, addresses, lists) into sources in a fixed order."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Any

import fsspec
from fsspec.utils import infer_compression

from ..cache import Cache, EntryWriter, stamp_of
from ..errors import DataError, MissingFileError, printable, redact
from . import remote
from .memory import InMemory

BLOCK_BYTES = 1 << 18  # small enough to stay in a core's own cache
TABLE_KINDS = ("tsv", "csv", "jsonl", "parquet", "rows", "dataset")
ID_KINDS = ("npy", "bin", "torch7", "hdf5", "arrays")
_KINDS = {
    **{suffix: suffix for suffix in ("tsv", "csv", "jsonl", "parquet", "npy", "bin", "hdf5")},
    "tab": "tsv",
    "ndjson": "jsonl",
    "json": "jsonl",
    "pq": "parquet",
    "h5": "hdf5",
    "t7": "torch7",
    "th7": "torch7",
}
_ARCHIVES = ("zip", "tar", "tgz", "7z", "rar", "xlsx", "xls", "ods", "docx", "pdf")
_DESKTOP_LITTER = ("thumbs.db", "desktop.ini", "__macosx", "__pycache__")
_PATH_LIKE = re.compile(r"\S*\w\.[A-Za-z]\w{0,7}|(\.{0,2}|~)/\S+|[\w:]+://\S+|\S+/\S*\*\S*")


class Texts(list[str]):
    """A list of strings that is text, however much its items look like paths."""


@dataclass(frozen=True)
class File:
    """A file on this machine, with the name that the user knows it by."""

    name: str
    path: Path
    kind: str
    compression: str | None
    digest: str
    stamp: list[int] = field(repr=False)

    @property
    def size(self) -> int:
        return self.stamp[0]

    @property
    def origin(self) -> str:
        """The name, in a form that means the same from any folder."""
        return self.name if remote.is_address(self.name) else str(self.path)

    @property
    def has_changed(self) -> bool:
        return self.path.exists() and stamp_of(self.path) != self.stamp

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

    def seekable_path(self, cache: Cache) -> Path:
        """A path for formats that can't be streamed: the file itself, or a decompressed copy in the cache."""
        if not self.compression:
            return self.path

        def decompress(writer: EntryWriter) -> dict[str, Any]:
            writer.append("file", b"")
            for block in self.byte_blocks():
                writer.append("file", block)
            return {"holds": "decompressed copy", "sources": [self.origin]}

        return cache.entry(["decompressed", self.digest], decompress).folder / "file"


Source = File | InMemory


def names_of(sources: Sequence[Source]) -> str:
    names = [source.name for source in sources]
    return " and ".join(names) if len(names) <= 2 else f"{names[0]} and {len(names) - 1:,} more files"


def resolve(given: Any, cache: Cache) -> list[Source]:
    """Every source that `given` stands for."""
    if isinstance(given, str | os.PathLike):
        return [*files_at(os.fspath(given), cache)]
    if isinstance(given, list | tuple) and _holds_paths(given):
        return [source for item in given for source in resolve(item, cache)]
    return [InMemory.of(given)]


def files_at(location: str, cache: Cache) -> list[File]:
    if remote.is_address(location):
        found = [(redact(address), remote.download(address, cache)) for address in remote.expand(location)]
    else:
        found = [(str(path), path) for path in _local_paths(location.removeprefix("file://"))]
    return [_describe(printable(name), path.absolute(), cache) for name, path in found]


def _holds_paths(items: Sequence[Any]) -> bool:
    """Whether most items exist or look like paths, so that one mistyped path is an error rather than text."""
    sample = items[:1000]
    if isinstance(items, Texts) or not sample or not all(isinstance(item, str | os.PathLike) for item in sample):
        return False
    paths = sum(not isinstance(item, str) or os.path.exists(item) or _is_path_like(item) for item in sample)
    return 2 * paths >= len(sample)


def _is_path_like(item: str) -> bool:
    return len(item) < 2048 and bool(_PATH_LIKE.fullmatch(item) or re.search(r"\.(txt|[tc]sv|jsonl|gz)$", item))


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


def _describe(name: str, path: Path, cache: Cache) -> File:
    compression = infer_compression(name.lower())
    suffixes = ["", "", *PurePath(name.lower()).name.split(".")[1:]]
    suffix = suffixes[-2 if compression else -1]
    if suffix in _ARCHIVES or suffixes[-1] in _ARCHIVES:
        raise DataError(f"{name} is an archive or a document, not text. Unpack it, or export it as text or CSV.")
    if not path.is_file():
        raise DataError(f"{name} is no regular file, so it can't be read twice. Save its content to a file first.")
    try:
        stamp = stamp_of(path)
        return File(name, path, _KINDS.get(suffix, "text"), compression, cache.digest(path), stamp)
    except OSError as error:
        raise DataError(f"{name} can't be read: {error.strerror}. Check its permissions.") from error
