"""The compressions, by their extensions."""

import bz2
import gzip
import lzma
import sys
from collections.abc import Callable
from functools import partial
from typing import IO, Any


def _zstd(raw: IO[bytes]) -> Any:
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    return zstd.ZstdFile(raw, options={zstd.DecompressionParameter.window_log_max: 31})  # as `zstd --long` needs


def _by_arrow(codec: str, raw: IO[bytes]) -> Any:
    import pyarrow as pa

    return pa.CompressedInputStream(raw, codec)


def _gzip(raw: IO[bytes]) -> Any:
    """Web servers and browsers decompress a file on its way, and leave its name."""
    is_compressed = raw.read(2) == b"\x1f\x8b"
    raw.seek(0)
    return gzip.GzipFile(fileobj=raw, mode="rb") if is_compressed else raw


DECOMPRESSORS: dict[str, Callable[[IO[bytes]], Any]] = {
    **dict.fromkeys(("gz", "gzip", "bgz", "dz"), _gzip),
    "bz2": bz2.BZ2File,
    **dict.fromkeys(("xz", "lzma"), lzma.LZMAFile),
    **dict.fromkeys(("zst", "zstd"), _zstd),
    "lz4": partial(_by_arrow, "lz4"),
}
_SHORT_FOR_TAR = {"tgz": "gz", "tbz": "bz2", "tbz2": "bz2", "txz": "xz", "tzst": "zst"}


def extensions_of(name: str) -> tuple[str, str | None]:
    """A file's own extension and that of its compression, in lower case."""
    *_, before, last = ["", "", *name.rpartition("/")[2].lower().split(".")[1:]]
    if last in _SHORT_FOR_TAR:
        return "tar", _SHORT_FOR_TAR[last]
    return (before, last) if last in DECOMPRESSORS else (last, None)
