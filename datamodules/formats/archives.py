"""The members of zip and tar archives, read with nothing unpacked to disk."""

import os
import posixpath
import tarfile
import threading
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from io import BytesIO
from typing import IO, Any

from ..basics.errors import DataError
from .compression import DECOMPRESSORS

_HELD_BYTES = 1 << 28
_this_thread = threading.local()


@dataclass(frozen=True)
class Archive:
    path: str
    kind: str
    compression: str | None
    stamp: tuple[int, ...]

    def members(self, name: str) -> list[tuple[str, int, int]]:
        """Each file's name, its size, and its number in a zip or its offset in a tar."""
        try:
            if self.kind == "zip":
                listed = enumerate(_zip(self, os.getpid()).infolist())
                return [(info.filename, info.file_size, number) for number, info in listed if not info.is_dir()]
            with open(self.path, "rb") as raw, self.tar_in(raw) as tar:
                infos = {posixpath.normpath(info.name): info for info in tar}
                # tarfile takes one that is cut off between two members for whole. Reading on also checks any checksum.
                if tar.fileobj.tell() <= tar.offset or any(tar.fileobj.read(1 << 20)[:512]):
                    raise EOFError("it is cut short or damaged")
                return [(path, *_content_of(path, infos)) for path, info in infos.items() if not info.isdir()]
        except Exception as error:  # each decompressor has exceptions of its own
            raise DataError(f"{name} can't be read as a {self.kind} archive: {error}. Get a whole copy.") from error

    def tar_in(self, raw: IO[bytes]) -> Any:
        return tarfile.TarFile(fileobj=DECOMPRESSORS[self.compression](raw) if self.compression else raw)


@dataclass(frozen=True)
class Member:
    archive: Archive
    place: int
    size: int
    read_after: Sequence[tuple[int, int]] = field(repr=False, compare=False)
    """The places and sizes of all the members that are wanted, in the order in which they will be."""

    def open(self) -> IO[bytes]:
        if self.archive.kind == "zip":
            archive = _zip(self.archive, os.getpid())
            return archive.open(archive.infolist()[self.place])
        reader = getattr(_this_thread, "reader", None)
        if reader is None or reader.key != (self.archive, os.getpid()):
            release()
            reader = _this_thread.reader = _TarReader(self.archive)
        file: IO[bytes] = reader.open(self)
        return file


def release() -> None:
    """Free what this thread holds of a tar."""
    if reader := vars(_this_thread).pop("reader", None):
        reader.raw.close()


class _TarReader:
    """Going back in a compressed tar means starting over. So each time, it keeps the members that are wanted next."""

    def __init__(self, archive: Archive) -> None:
        self.key, self.raw = (archive, os.getpid()), open(archive.path, "rb")  # noqa: SIM115
        self._tar, self._held = archive.tar_in(self.raw), dict[int, bytes]()

    def open(self, member: Member) -> IO[bytes]:
        is_behind = member.archive.compression and member.place < self._tar.fileobj.tell()
        if member.place not in self._held and is_behind and member.size <= _HELD_BYTES:
            wanted, total = [], 0
            for place, size in member.read_after[member.read_after.index((member.place, member.size)) :]:
                if (total := total + size) > _HELD_BYTES:
                    break
                wanted.append((place, size))
            self._held.clear()
            self._held = {place: self._stream(place, size).read() for place, size in sorted(wanted)}
        return (
            BytesIO(self._held[member.place]) if member.place in self._held else self._stream(member.place, member.size)
        )

    def _stream(self, place: int, size: int) -> IO[bytes]:
        info = tarfile.TarInfo()
        info.offset_data, info.size = place, size
        file: IO[bytes] = self._tar.extractfile(info)
        return file


@lru_cache(maxsize=4)
def _zip(archive: Archive, process: int) -> zipfile.ZipFile:
    """A forked process must not share its parent's place in the file."""
    return zipfile.ZipFile(archive.path)


def _content_of(path: str, members: dict[str, tarfile.TarInfo]) -> tuple[int, int]:
    """Its size and offset, through any links."""
    info = members[path]
    for _ in range(40):
        if not (info.islnk() or info.issym()):
            break
        target = posixpath.join(posixpath.dirname(info.name), info.linkname) if info.issym() else info.linkname
        info = members.get(posixpath.normpath(target), info)
    if not info.isreg() or info.issparse():
        raise ValueError(f"{path} is neither an ordinary file nor a link to one in it")
    return info.size, info.offset_data
