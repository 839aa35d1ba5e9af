"""Whole copies of remote files, kept in the cache. Credentials never leave this module and `addresses`."""

import os
import time
import uuid
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from email.utils import parsedate_to_datetime
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from ..basics.cache import Cache
from ..basics.entries import EntryWriter
from ..basics.errors import redact
from .addresses import UnreachableError, is_web, locate, reported
from .listing import Child, listed, root_and_pattern

T = TypeVar("T")
Version = tuple[str | None, int | None]
"""What changes with a file's content, if the server tells; and its size."""

_BLOCK_BYTES = 1 << 22
_PAUSES = (0.2, 1.0)
_CHECKSUMS = ("ETag", "etag", "blob_id", "md5Hash", "generation", "Content-MD5", "Digest", "sha")
_TIMES = ("mtime", "LastModified", "last_modified", "Last-Modified", "modify", "updated")
_SETTLED_SECONDS = 3  # servers count in whole seconds, so a fresher file could change unseen
_STARTED = time.time()


@dataclass(frozen=True)
class Listing:
    """The files at an address. A single file has the empty path."""

    address: str
    cache: Cache
    depth: int
    """How many of the address's last parts are a glob's."""
    is_folder: bool
    versions: dict[str, Version]
    is_current: bool = True

    @classmethod
    def of(cls, address: str, cache: Cache) -> "Listing":
        """When the server can't be reached, what it had the last time."""
        try:
            found = _retried(partial(_list, address))
        except UnreachableError as error:
            if not (found := cache.noted(["listing", address], None)):
                raise
            warnings.warn(f"Using the copy in the cache, which may be out of date. {error}", stacklevel=1)
            return cls(address, cache, *found, is_current=False)  # type: ignore[misc]
        cache.note(["listing", address], None, found)
        return cls(address, cache, *found)

    @property
    def root(self) -> str:
        """As it is shown."""
        return self._root_of(redact(self.address))

    def download(self, path: str) -> Path:
        """The cache's keys are hashes, so the address can count in full: a query may choose the content."""
        subject, (version, size) = ["download", self._root_of(self.address), path], self.versions[path]

        def keep(writer: EntryWriter) -> dict[str, Any]:
            writer.append("file", b"")
            for block in transfer(self.address, size, lambda own: self._root_of(own) + path):
                writer.append("file", block)
            return {"holds": "download", "sources": [self.root + path]}

        if version:
            return Path(_retried(partial(self.cache.entry, [subject, version, size], keep)).path("file"))
        with self.cache.locked(subject):
            earlier = self.cache.find([subject, self.cache.noted(subject, None)])
            if earlier and (not self.is_current or _is_this_jobs(self.cache.noted([subject, "by"], None))):
                return Path(earlier.path("file"))
            entry = _retried(partial(self.cache.entry, [subject, name := uuid.uuid4().hex], keep))
            if earlier and earlier.files["file"]["digest"] == entry.files["file"]["digest"]:
                entry, name, spare = earlier, self.cache.noted(subject, None), entry
                self.cache.remove(spare)
            self.cache.note(subject, None, name)
            self.cache.note([subject, "by"], None, [os.getpid(), time.time()])
        return Path(entry.path("file"))

    def _root_of(self, address: str) -> str:
        if not (self.depth or self.is_folder):
            return address
        return address.rstrip("/").rsplit("/", self.depth)[0] + "/"


def download(address: str, cache: Cache) -> Path:
    return Listing.of(address, cache).download("")


def transfer(address: str, size: int | None = None, path_of: Callable[[str], str] = str) -> Iterator[bytes]:
    """The bytes at an address, or at what `path_of` makes of its path. Fewer than a promised `size` is an error."""
    received = 0
    with reported(address):
        system, path = locate(address)
        streamed = {"block_size": 0} if is_web(address) else {}  # many servers refuse ranges
        with system.open(path_of(path), "rb", **streamed) as file:
            while block := file.read(_BLOCK_BYTES):
                received += len(block)
                yield block
        if size and received < size:
            raise ConnectionError(f"{received:,} of {size:,} bytes arrived")


def _list(address: str) -> tuple[int, bool, dict[str, Version]]:
    with reported(address):
        system, path = locate(address)
        root, pattern = root_and_pattern(path)
        # A name is taken literally if it can be.
        with suppress(*[FileNotFoundError] * (bool(pattern) and not is_web(address))):
            info = system.info(path)
            # An object store may mark a folder with an empty file of its name.
            is_marker = info.get("size") == 0 and not is_web(address) and system.find(path) not in ([], [path])
            if info["type"] != "directory" and not is_marker:
                return 0, False, {"": _version_of(info)}
            root, pattern = path.rstrip("/") + "/", []

        def children(folder: str) -> list[Child]:
            own, found = (root + folder).strip("/"), []
            for info in system.ls(root + folder, detail=True):
                if (name := info["name"].strip("/")) != own:  # else an object store's marker of the folder
                    target = system.info(info["name"]) if info["type"] == "link" else info
                    is_folder = target["type"] == "directory"
                    found.append(Child(name.rpartition("/")[2], is_folder, name if is_folder else _version_of(target)))
            return found

        if not (versions := listed(children, pattern)):
            raise FileNotFoundError
        return len(pattern), not pattern, versions


def _version_of(info: dict[str, Any]) -> Version:
    version = next((str(info[key]) for key in _CHECKSUMS if info.get(key)), None)
    for moment in (info[key] for key in _TIMES if info.get(key) and not version):
        with suppress(ValueError, TypeError):
            moment = parsedate_to_datetime(moment) if isinstance(moment, str) else moment
            seconds = moment.timestamp() if isinstance(moment, datetime) else float(moment)
            version = str(seconds) if time.time() - seconds > _SETTLED_SECONDS else None
    return version, info.get("size")


def _is_this_jobs(fetched_by: list[Any] | None) -> bool:
    """Whether another process of this distributed job has fetched a file: the one that started this, or a sibling."""
    if not (fetched_by and {"LOCAL_RANK", "SLURM_PROCID"} & os.environ.keys()):
        return False
    process, moment = fetched_by
    return bool(process != os.getpid() and (process == os.getppid() or moment > _STARTED))


def _retried(attempt: Callable[[], T]) -> T:
    for pause in _PAUSES:
        with suppress(UnreachableError):
            return attempt()
        time.sleep(pause)
    return attempt()
