"""The table of formats, and the way from what a user names to sources in a fixed order."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ..basics.cache import Cache
from ..basics.errors import redact
from .delimited import CsvFile, TsvFile
from .files import File
from .finding import files_at
from .ids import BinFile, NpyFile
from .indexed import with_indexes
from .jsonl import JsonLinesFile
from .lua.data import Torch7File
from .lua.hdf5 import Hdf5File
from .memory import Texts, in_memory
from .parquet import ParquetFile
from .reading import Reading
from .source import Source
from .text import TextFile

Location = str | os.PathLike[str]
# In this order, and with no class of its own: else LightningCLI would read a named file as a config.
Data = Mapping[str, Any] | Iterable[Any] | Location
"""A mapping of sides; a list of locations, or the data itself as a list, array, tensor or dataset; or a location."""

# Any other extension is plain text.
FORMATS: dict[str, type[File]] = {
    "tsv": TsvFile,
    "tab": TsvFile,
    "csv": CsvFile,
    "jsonl": JsonLinesFile,
    "ndjson": JsonLinesFile,
    "json": JsonLinesFile,
    "parquet": ParquetFile,
    "pq": ParquetFile,
    "npy": NpyFile,
    "bin": BinFile,
    "hdf5": Hdf5File,
    "h5": Hdf5File,
    "t7": Torch7File,
    "th7": Torch7File,
}
IN_MEMORY = object()
_PATH_LIKE = re.compile(r"\S*\w\.[A-Za-z]\w{0,7}|(\.{0,2}|~)/\S+|[\w:]+://\S+|\S+/\S*\*\S*")


def sources_of(given: Any, reading: Reading, cache: Cache) -> list[Source]:
    """Every source that `given` stands for."""
    if isinstance(given, str | os.PathLike):
        files = files_at(os.fspath(given), reading, cache)
        return list(with_indexes([file.read_as(FORMATS.get(file.extension, TextFile)) for file in files], _beside))
    if isinstance(given, list | tuple) and _holds_paths(given):
        return [source for item in given for source in sources_of(item, reading, cache)]
    return [in_memory(given, reading)]


def _beside(file: File, extension: str) -> File | None:
    path = file.path.with_suffix(extension)
    return files_at(str(path), file.reading, file.cache)[0] if path.is_file() else None


def as_logged(given: Any) -> Any:
    """An option as logs and checkpoints may hold it: without credentials. Data in memory is `IN_MEMORY`."""
    if isinstance(given, str | os.PathLike):
        return redact(os.fspath(given))
    if type(given) is dict:
        values = {key: as_logged(value) for key, value in given.items()}
        return IN_MEMORY if any(value is IN_MEMORY for value in values.values()) else values
    if isinstance(given, list | tuple) and _holds_paths(given):
        return list(map(as_logged, given))
    return given if given is None else IN_MEMORY


def _holds_paths(items: Sequence[Any]) -> bool:
    """Whether most items exist or look like paths, so that one mistyped path is an error rather than text."""
    sample = items[:1000]
    if isinstance(items, Texts) or not sample or not all(isinstance(item, str | os.PathLike) for item in sample):
        return False
    paths = sum(not isinstance(item, str) or os.path.exists(item) or _is_path_like(item) for item in sample)
    return 2 * paths >= len(sample)


def _is_path_like(item: str) -> bool:
    return len(item) < 2048 and bool(_PATH_LIKE.fullmatch(item) or re.search(r"\.(txt|[tc]sv|jsonl|gz)$", item))
