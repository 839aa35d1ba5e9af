"""One folder of the cache: its files, and a manifest that tells whether they are still as they were written."""

import json
import os
import time
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Self

from xxhash import xxh3_128

MANIFEST = "seqfeed-entry.json"
# Waiting for the disk would take longer than making a smaller file. Those are hashed after a restart instead.
_SYNCED_BYTES = 1 << 22
_BOOTED_NS = time.time_ns() - time.monotonic_ns()
_HASHED_AT_ONCE = 1 << 16


def hash_file(path: str | Path, start: int = 0, stop: int = 1 << 62) -> str:
    hashed = xxh3_128()
    with open(path, "rb", buffering=0) as file:
        file.seek(start)
        while block := file.read(min(_HASHED_AT_ONCE, stop - start)):
            hashed.update(block)
            start += len(block)
    return hashed.hexdigest()


@dataclass(frozen=True)
class Entry:
    """A published folder, with the facts that its builder returned."""

    folder: Path
    facts: dict[str, Any]
    files: dict[str, dict[str, Any]]

    @property
    def size(self) -> int:
        return sum(file["size"] for file in self.files.values())

    def path(self, name: str) -> str:
        return os.path.join(self.folder, name)

    def is_intact(self) -> bool:
        try:
            return all(self._is_as_written(name, **written) for name, written in self.files.items())
        except (OSError, TypeError):
            return False

    def _is_as_written(self, name: str, size: int, mtime: int, digest: str) -> bool:
        status = os.stat(self.path(name))
        is_sure = status.st_mtime_ns == mtime and (size >= _SYNCED_BYTES or mtime > _BOOTED_NS)
        return status.st_size == size and (is_sure or hash_file(self.path(name)) == digest)


class EntryWriter:
    """The files of an entry being built, hashed as they are written."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._files: dict[str, tuple[IO[bytes], xxh3_128]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for file, _hashed in self._files.values():
            file.close()

    def append(self, name: str, data: Any) -> None:
        """`data` is bytes, or a contiguous array."""
        if name not in self._files:
            self._files[name] = (self.folder / name).open("xb"), xxh3_128()
        file, hashed = self._files[name]
        file.write(data)
        hashed.update(data)

    def seal(self, facts: dict[str, Any]) -> Entry:
        files = {}
        for name, (file, hashed) in self._files.items():
            file.flush()
            if file.tell() >= _SYNCED_BYTES:
                os.fsync(file.fileno())
            file.close()
            status = (self.folder / name).stat()
            files[name] = {"size": status.st_size, "mtime": status.st_mtime_ns, "digest": hashed.hexdigest()}
        (self.folder / MANIFEST).write_text(text := json.dumps({"facts": facts, "files": files}), encoding="utf-8")
        return Entry(self.folder, json.loads(text)["facts"], files)


def read_entry(folder: Path) -> Entry | None:
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        return Entry(folder, manifest["facts"], manifest["files"])
    except (OSError, ValueError, KeyError):
        return None
