"""A folder on disk or at any address that fsspec opens, for reading and writing whole files."""

import os
from collections.abc import Iterable
from contextlib import AbstractContextManager, suppress
from typing import Any

from ..basics.errors import printable, redact
from . import addresses
from .finding import local_path


class Folder:
    def __init__(self, location: str) -> None:
        self.name, self._is_remote = printable(redact(location)), addresses.is_address(location)
        self._location = location if self._is_remote else os.path.abspath(local_path(location))
        with self._reported():
            self._system, self._path = addresses.locate(self._location)

    def address_of(self, name: str) -> str:
        return _inside(self._location, name, has_query=self._is_remote)

    def names(self) -> list[str]:
        with self._reported(), suppress(FileNotFoundError):
            return [path.rstrip("/").rpartition("/")[2] for path in self._system.ls(self._path, detail=False)]
        return []

    def has(self, name: str) -> bool:
        return self.size(name) is not None

    def size(self, name: str) -> int | None:
        with self._reported(), suppress(FileNotFoundError, NotADirectoryError):
            return int(self._system.info(self._path_of(name))["size"] or 0)
        return None

    def read(self, name: str) -> bytes:
        with self._reported():
            return bytes(self._system.cat_file(self._path_of(name)))

    def write(self, name: str, blocks: Iterable[Any]) -> int:
        """Returns the file's size."""
        with self._reported("written"):
            self._system.makedirs(self._path, exist_ok=True)
            with self._system.open(self._path_of(name), "wb") as file:
                for block in blocks:
                    file.write(block)
                size: int = file.tell()
                if not self._is_remote:
                    file.flush()
                    os.fsync(file.fileno())
        return size

    def replace(self, name: str, content: bytes) -> None:
        """Whole or not at all, as an object store writes anyway."""
        self.write(name if self._is_remote else f".{name}.partial", [content])
        if not self._is_remote:
            os.replace(self._path_of(f".{name}.partial"), self._path_of(name))

    def remove(self, name: str) -> None:
        with self._reported("written"):
            self._system.rm_file(self._path_of(name))

    def _path_of(self, name: str) -> str:
        return _inside(self._path, name, has_query=self._is_remote)

    def _reported(self, action: str = "read") -> AbstractContextManager[None]:
        return addresses.reported(self._location, action)


def _inside(folder: str, name: str, *, has_query: bool) -> str:
    path, mark, query = folder.partition("?") if has_query else (folder, "", "")
    return f"{path.rstrip('/')}/{name}{mark}{query}"
