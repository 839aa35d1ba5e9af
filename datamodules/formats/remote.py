"""Whole copies of remote files, kept in the cache. Credentials never leave this module."""

import glob
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import fsspec

from ..basics.cache import Cache
from ..basics.entries import EntryWriter, hash_file
from ..basics.errors import DataError, MissingFileError, redact

_BLOCK_BYTES = 1 << 22
_S3_KEYS = re.compile(r"(s3a?://)([^:/]+):([^/]+)@(.*)")


def is_address(location: str) -> bool:
    return bool(re.match(r"[\w:+]+://", location)) and not location.startswith("file://")


def expand(address: str) -> list[str]:
    """The address of each file in a remote folder or glob, or else the address itself."""
    if re.match("https?://", address):
        return [address]
    with reported(address):
        system, path = locate(address)
        if glob.has_magic(path):
            paths = [match for match, info in system.glob(path, detail=True).items() if info["type"] == "file"]
        elif system.isdir(path):
            paths = [match for match in system.find(path) if "/." not in match[len(path) :]]
        else:
            return [address]
        if not paths:
            raise FileNotFoundError
    before, _, after = address.partition(path.strip("/"))
    return [before + match.lstrip("/") + after.lstrip("/") for match in sorted(paths)]


def download(address: str, cache: Cache) -> Path:
    """A local copy. It is reused without a transfer only when the server vouches for it with an ETag."""
    name = redact(address)
    with reported(address):
        system, path = locate(address)
        info = system.info(path)

    def keep(blocks: Iterator[bytes], writer: EntryWriter) -> dict[str, Any]:
        writer.append("file", b"")
        for block in blocks:
            writer.append("file", block)
        return {"holds": "download", "sources": [name]}

    if info.get("ETag"):
        # The key is a hash, so the address can count in full: a query may choose the content.
        recipe = ["download", address, info["ETag"], info.get("size")]
        return cache.entry(recipe, lambda writer: keep(transfer(address, info), writer)).folder / "file"
    with reported(address):
        cache.root.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=cache.root) as copy:
            copy.writelines(transfer(address, info))
            copy.seek(0)
            blocks = iter(lambda: copy.read(_BLOCK_BYTES), b"")
            entry = cache.entry(["download", hash_file(Path(copy.name))], lambda writer: keep(blocks, writer))
    return entry.folder / "file"


def transfer(address: str, info: dict[str, Any] | None = None) -> Iterator[bytes]:
    """The bytes at an address. Fewer than `info` promised is an error."""
    received = 0
    with reported(address):
        system, path = locate(address)
        streamed = {"block_size": 0} if address.startswith("http") else {}  # many servers refuse ranges
        with system.open(path, "rb", **streamed) as file:
            while block := file.read(_BLOCK_BYTES):
                received += len(block)
                yield block
        if (size := (info or {}).get("size")) and received != size:
            raise OSError(f"{received:,} of {size:,} bytes arrived")


def locate(address: str) -> tuple[Any, str]:
    options: dict[str, Any] = {"skip_instance_cache": True}  # a cached listing could be stale
    if keys := _S3_KEYS.fullmatch(address):
        address = keys[1] + keys[4]
        options |= {"key": unquote(keys[2]), "secret": unquote(keys[3])}
    if address.startswith("http"):
        options["client_kwargs"] = {"trust_env": True}  # honour proxy settings
    system, path = fsspec.url_to_fs(address, **options)
    return system, path


@contextmanager
def reported(address: str, action: str = "downloaded") -> Iterator[None]:
    """Every backend has exceptions of its own, and they quote the address, so none is passed on or chained."""
    try:
        yield
    except DataError:
        raise
    except Exception as error:
        cause = error.__cause__ or error
        if isinstance(error, FileNotFoundError):
            detail = "" if cause is error else f" ({redact(str(cause))})"
            raise MissingFileError(f"{redact(address)} wasn't found{detail}. Check the address.") from None
        raise DataError(
            f"{redact(address)} couldn't be {action} whole: {redact(str(error)) or type(error).__name__}. "
            "Check the address, the connection and the permissions, then try again."
        ) from None
