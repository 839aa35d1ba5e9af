"""Folders of derived files, named by what they were made from and published whole or not at all.

Each is built in a folder of its own and renamed, so the locks only save work: they may be local to each node.
"""

import hashlib
import json
import os
import re
import shutil
import socket
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from platformdirs import user_cache_path

from .entries import MANIFEST, Entry, EntryWriter, read_entry
from .errors import DataError

FORMAT = 3
_KEY = re.compile(r"[0-9a-f]{32}")
_SCRATCH = re.compile(r"[0-9a-f]{32}\.(?P<host>[0-9a-f]{8})\.(?P<process>\d+)\.[0-9a-f]+")
# A file this fresh could change again within one tick of its file system's clock.
_SETTLED_NS = 2_000_000_000
_ABANDONED_SECONDS = 24 * 3600

Build = Callable[[EntryWriter], dict[str, Any]]


def digest_of(value: object) -> str:
    """A hash of plain values."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]


def stamp_of(path: str | Path) -> list[int]:
    """What changes whenever a file's content does."""
    return stamp_in(os.stat(path))


def stamp_in(status: os.stat_result) -> list[int]:
    return [status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns]


def is_settled(stamp: list[int]) -> bool:
    return time.time_ns() - max(stamp[2:]) > _SETTLED_NS


class Cache:
    """The cache under `root`: by default `SEQFEED_CACHE`, or else the user's cache folder."""

    def __init__(self, root: str | os.PathLike[str] | None = None) -> None:
        self.root = Path(root or os.environ.get("SEQFEED_CACHE") or user_cache_path("seqfeed")).expanduser().absolute()

    def find(self, recipe: object) -> Entry | None:
        return _intact(self._folder(recipe))

    def entry(self, recipe: object, build: Build, *, wait: bool = True) -> Entry:
        """The entry for `recipe`, which one process builds while any others wait, or get filelock's `Timeout`."""
        folder = self._folder(recipe)
        if entry := _intact(folder):
            return entry
        try:
            with self._lock(folder.name).acquire(blocking=wait):
                return _intact(folder) or self._built(folder, build)
        except (DataError, Timeout):
            raise
        except OSError as error:
            raise DataError(
                f"Can't write to the cache in {self.root}: {error.strerror or error}. "
                "Free some space, or choose another folder with `cache_dir` or SEQFEED_CACHE."
            ) from error

    def locked(self, subject: object) -> FileLock:
        return self._lock(digest_of(["lock", subject]))

    def noted(self, subject: object, stamp: object) -> Any:
        """What `note` was told about a file, if that still has the stamp."""
        with suppress(OSError, ValueError):
            noted_stamp, value = json.loads((self.root / "notes" / digest_of([FORMAT, subject])).read_bytes())
            return value if noted_stamp == stamp else None

    def note(self, subject: object, stamp: object, value: object) -> None:
        with suppress(OSError):  # a read-only cache still serves its entries
            (self.root / "notes").mkdir(parents=True, exist_ok=True)
            (self.root / "notes" / digest_of([FORMAT, subject])).write_text(json.dumps([stamp, value]), "utf-8")

    def entries(self) -> Iterator[Entry]:
        for folder in sorted((self.root / "entries").glob("*")):
            if _KEY.fullmatch(folder.name) and not folder.is_symlink() and (entry := read_entry(folder)):
                yield entry

    def remove(self, entry: Entry) -> None:
        """Delete the files that the entry's builder wrote, and its folder if that leaves it empty."""
        with self._lock(entry.folder.name):
            for path in entry.folder.iterdir():
                if path.name == MANIFEST or path.name in entry.files:
                    path.unlink()
            with suppress(OSError):
                entry.folder.rmdir()

    def remove_abandoned(self) -> None:
        """Delete what killed builds left behind."""
        for scratch in (self.root / "building").glob("*"):
            with suppress(OSError):  # it was published meanwhile
                if _is_abandoned(scratch):
                    shutil.rmtree(scratch)

    def _built(self, folder: Path, build: Build) -> Entry:
        self.remove_abandoned()
        scratch = self.root / "building" / f"{folder.name}.{_host()}.{os.getpid()}.{uuid.uuid4().hex}"
        scratch.mkdir(parents=True)
        folder.parent.mkdir(exist_ok=True)
        try:
            with EntryWriter(scratch) as writer:
                built = writer.seal(build(writer))
            if folder.exists() and not _intact(folder):
                shutil.rmtree(folder, ignore_errors=True)
            try:
                scratch.rename(folder)
            except OSError:
                if theirs := _intact(folder):  # another node was faster
                    return theirs
                raise
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
        return Entry(folder, built.facts, built.files)

    def _folder(self, recipe: object) -> Path:
        return self.root / "entries" / digest_of([FORMAT, recipe])

    def _lock(self, key: str) -> FileLock:
        (self.root / "locks").mkdir(parents=True, exist_ok=True)
        return FileLock(self.root / "locks" / key)


def _intact(folder: Path) -> Entry | None:
    entry = read_entry(folder)
    return entry if entry and entry.is_intact() else None


def _host() -> str:
    return digest_of(socket.gethostname())[:8]


def _is_abandoned(scratch: Path) -> bool:
    """Only on this machine can its builder be asked after."""
    if not (name := _SCRATCH.fullmatch(scratch.name)) or scratch.is_symlink():
        return False
    if name["host"] == _host() and os.name == "posix":
        try:
            os.kill(int(name["process"]), 0)
        except ProcessLookupError:
            return True
    return time.time() - max(path.stat().st_mtime for path in [scratch, *scratch.iterdir()]) > _ABANDONED_SECONDS
