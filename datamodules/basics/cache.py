"""Folders of derived files, named by what they were made from and published whole or not at all."""

import hashlib
import json
import os
import re
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from platformdirs import user_cache_path

from .arrays import Array
from .errors import DataError

FORMAT = 2
_MANIFEST = "seqfeed-entry.json"
_KEY = re.compile(r"[0-9a-f]{32}")
# Smaller files are hashed faster than a note about them is read.
_NOTED_SIZE = 1 << 20
# A file this fresh could change again within one tick of its file system's clock.
_SETTLED_NS = 2_000_000_000


def digest_of(value: object) -> str:
    """A hash of plain values."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]


def stamp_of(path: Path) -> list[int]:
    """What changes whenever a file's content does."""
    status = path.stat()
    return [status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns]


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@dataclass(frozen=True)
class Entry:
    """A published folder, with the facts that its builder returned."""

    folder: Path
    facts: dict[str, Any]
    files: dict[str, dict[str, Any]]

    @property
    def size(self) -> int:
        return sum(file["size"] for file in self.files.values())

    def is_intact(self) -> bool:
        for name, written in self.files.items():
            path = self.folder / name
            if not path.is_file() or (status := path.stat()).st_size != written["size"]:
                return False
            if status.st_mtime_ns != written["mtime"] and hash_file(path) != written["sha256"]:
                return False
        return True


class EntryWriter:
    """The files of an entry being built, hashed as they are written."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._hashes: dict[str, Any] = {}

    def append(self, name: str, data: bytes | Array) -> None:
        with (self.folder / name).open("ab") as file:
            file.write(data)  # type: ignore[arg-type, unused-ignore]
        self._hashes.setdefault(name, hashlib.sha256()).update(data)

    def seal(self, facts: dict[str, Any]) -> Entry:
        files = {}
        for name, hashed in self._hashes.items():
            with (self.folder / name).open("ab") as file:
                os.fsync(file.fileno())
                status = os.fstat(file.fileno())
            files[name] = {"size": status.st_size, "mtime": status.st_mtime_ns, "sha256": hashed.hexdigest()}
        (self.folder / _MANIFEST).write_text(json.dumps({"facts": facts, "files": files}), encoding="utf-8")
        return Entry(self.folder, facts, files)


class Cache:
    """The cache under `root`: by default `SEQFEED_CACHE`, or else the user's cache folder."""

    def __init__(self, root: str | os.PathLike[str] | None = None) -> None:
        self.root = Path(root or os.environ.get("SEQFEED_CACHE") or user_cache_path("seqfeed")).expanduser().absolute()

    def entry(self, recipe: object, build: Callable[[EntryWriter], dict[str, Any]]) -> Entry:
        """The entry for `recipe`, which one process builds while any others wait."""
        key = digest_of([FORMAT, recipe])
        folder = self.root / "entries" / key
        if (entry := _read(folder)) and entry.is_intact():
            return entry
        scratch = folder.with_suffix(".partial")
        try:
            with self._lock(key):
                if (entry := _read(folder)) and entry.is_intact():
                    return entry
                shutil.rmtree(scratch, ignore_errors=True)
                scratch.mkdir(parents=True)
                try:
                    writer = EntryWriter(scratch)
                    built = writer.seal(build(writer))
                    shutil.rmtree(folder, ignore_errors=True)
                    scratch.rename(folder)
                finally:
                    shutil.rmtree(scratch, ignore_errors=True)
        except DataError:
            raise
        except OSError as error:
            raise DataError(
                f"Can't write to the cache in {self.root}: {error.strerror or error}. "
                "Free some space, or choose another folder with `cache_dir` or SEQFEED_CACHE."
            ) from error
        return Entry(folder, built.facts, built.files)

    def has(self, recipe: object) -> bool:
        entry = _read(self.root / "entries" / digest_of([FORMAT, recipe]))
        return entry is not None and entry.is_intact()

    def digest(self, path: Path) -> str:
        """The hash of a file's content, taken again only when its stamp has changed."""
        stamp = stamp_of(path)
        if stamp[0] < _NOTED_SIZE:
            return hash_file(path)
        note = self.root / "digests" / digest_of(str(path.resolve()))
        with suppress(OSError, ValueError):
            noted_stamp, noted_digest = json.loads(note.read_bytes())
            if noted_stamp == stamp:
                return str(noted_digest)
        settled = time.time_ns() - max(stamp[2:]) > _SETTLED_NS
        digest = hash_file(path)
        if settled:
            with suppress(OSError):  # a read-only cache still serves its entries
                note.parent.mkdir(parents=True, exist_ok=True)
                note.write_text(json.dumps([stamp, digest]), encoding="utf-8")
        return digest

    def entries(self) -> Iterator[Entry]:
        for folder in sorted((self.root / "entries").glob("*")):
            if _is_ours(folder) and (entry := _read(folder)):
                yield entry

    def remove(self, entry: Entry) -> None:
        """Delete the files that the entry's builder wrote, and its folder if that leaves it empty."""
        with self._lock(entry.folder.name):
            for path in entry.folder.iterdir():
                if path.name == _MANIFEST or path.name in entry.files:
                    path.unlink()
            with suppress(OSError):
                entry.folder.rmdir()

    def remove_abandoned(self) -> None:
        """Delete what killed builds left behind."""
        for scratch in (self.root / "entries").glob("*.partial"):
            if _is_ours(scratch):
                with suppress(Timeout), self._lock(scratch.stem).acquire(blocking=False):
                    shutil.rmtree(scratch, ignore_errors=True)

    def _lock(self, key: str) -> FileLock:
        (self.root / "locks").mkdir(parents=True, exist_ok=True)
        return FileLock(self.root / "locks" / key)


def _is_ours(folder: Path) -> bool:
    return bool(_KEY.fullmatch(folder.name.removesuffix(".partial"))) and not folder.is_symlink()


def _read(folder: Path) -> Entry | None:
    try:
        manifest = json.loads((folder / _MANIFEST).read_bytes())
        return Entry(folder, manifest["facts"], manifest["files"])
    except (OSError, ValueError, KeyError):
        return None
