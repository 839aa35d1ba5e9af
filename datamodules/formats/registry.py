"""The table of formats, and the way from what a user names to sources in a fixed order."""

import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from ..basics.cache import Cache
from ..basics.errors import DataError, MissingFileError, redact
from .arrow import ArrowFile
from .delimited import CsvFile, TsvFile
from .files import File
from .finding import ARCHIVES, files_at, find, splits_at
from .id_tables import as_id_tables
from .ids import BinFile, NpyFile
from .indexed import with_indexes
from .jsonl import JsonFile, JsonLinesFile
from .lua.data import Torch7File
from .lua.hdf5 import Hdf5File
from .memory import Texts, in_memory
from .parquet import ParquetFile
from .reading import READING_OPTIONS, Reading, integer_type
from .selecting import TEXT, Wanted
from .source import Source
from .text import TextFile

Location = str | os.PathLike[str]
# In this order, and with no class of its own: else LightningCLI would read a named file as a config.
Data = Mapping[str, Any] | Iterable[Any] | Location
"""A mapping of sides or of corpora; a list of locations; the data as a list, array or dataset; or a location."""

# Any other extension is plain text.
FORMATS: dict[str, type[File]] = {
    "tsv": TsvFile,
    "tab": TsvFile,
    "csv": CsvFile,
    "jsonl": JsonLinesFile,
    "ndjson": JsonLinesFile,
    "json": JsonFile,
    "parquet": ParquetFile,
    "pq": ParquetFile,
    "arrow": ArrowFile,
    "feather": ArrowFile,
    "npy": NpyFile,
    "bin": BinFile,
    "hdf5": Hdf5File,
    "h5": Hdf5File,
    "t7": Torch7File,
    "th7": Torch7File,
}
_BY_OPTION: dict[str, type[File]] = {"text": TextFile, "ids": BinFile}
IN_MEMORY = object()
# With an extension, a slash or a numbered suffix, and no spaces.
_PATH_LIKE = re.compile(r"\S*\w\.[A-Za-z]\w{0,7}|\S*[/\\]\S*[\w*]/?|[\w:]+://\S+|[A-Za-z]\S*[_-]\d\d+")
_FEW = 100


class Listed(NamedTuple):
    """What one location or Python object holds."""

    sources: list[Source]
    passed_over: list[str]


def sources_of(given: Any, reading: Reading, cache: Cache, split: str, sides: int) -> list[Listed]:
    """Everything that `given` stands for, in order. `sides` is how many columns are wanted of a table."""
    if isinstance(given, str | os.PathLike):
        files, passed_over = find(os.fspath(given), reading, cache, _wanted(split, reading))
        joined = with_indexes([file.read_as(_format_of(file.extension, reading)) for file in files], _beside)
        return [Listed(as_id_tables([file.refined() for file in joined], sides), passed_over)]
    if not (isinstance(given, list | tuple) and _holds_paths(given)):
        return [Listed(as_id_tables([in_memory(given, reading)], sides), [])]
    try:
        return [listed for item in given for listed in sources_of(item, reading, cache, split, sides)]
    except MissingFileError as error:
        raise MissingFileError(f"{error} If the list holds texts rather than paths, wrap it in Texts(...).") from None


def splits_in(given: Any, reading: Reading, cache: Cache) -> list[str]:
    """Those that a folder has files of their own for. Any error shows when the folder is read."""
    try:
        is_location = isinstance(given, str | os.PathLike)
        return splits_at(os.fspath(given), reading, cache, _wanted("train", reading)) if is_location else []
    except DataError:
        return []


def _format_of(extension: str, reading: Reading) -> type[File]:
    if reading.format:
        return _BY_OPTION.get(reading.format) or FORMATS[reading.format]
    return FORMATS.get(extension, TextFile)


def _wanted(split: str, reading: Reading) -> Wanted:
    def kind_of(extension: str) -> str:
        if extension in ARCHIVES:
            return "archive"
        format = _format_of("bin" if extension == "idx" else extension, reading)
        return TEXT if format is TextFile else "JSON" if issubclass(format, JsonLinesFile) else format.__name__

    return Wanted(split, kind_of)


def _beside(file: File, extension: str) -> File | None:
    path = file.path.with_suffix(extension)
    return files_at(str(path), file.reading, file.cache)[0] if not file.member and path.is_file() else None


def as_logged(given: Any) -> Any:
    """An option as logs and checkpoints may hold it: without credentials. Data in memory is `IN_MEMORY`."""
    if isinstance(given, str | os.PathLike):
        return redact(os.fspath(given))
    if type(given) is dict:
        own = {key: given[key] for key in READING_OPTIONS if key in given and {"data", "source"} & given.keys()}
        values = {key: as_logged(value) for key, value in given.items()} | json.loads(
            json.dumps(own, default=integer_type)
        )
        return IN_MEMORY if any(value is IN_MEMORY for value in values.values()) else values
    if isinstance(given, list | tuple) and _holds_paths(given):
        return list(map(as_logged, given))
    return given if given is None else IN_MEMORY


def _holds_paths(items: Sequence[Any]) -> bool:
    """Whether it may be paths. A mistyped one is then an error, rather than a text to train on."""
    sample = items[:1000]
    if isinstance(items, Texts) or not sample or not all(isinstance(item, str | os.PathLike) for item in sample):
        return False
    paths = sum(not isinstance(item, str) or os.path.exists(item) or _is_path_like(item) for item in sample)
    return 2 * paths >= len(sample) or (len(items) <= _FEW and any(map(os.path.isfile, sample)))


def _is_path_like(item: str) -> bool:
    if len(item) >= 2048 or "\n" in item:
        return False
    is_in_a_folder = "/" in item[1:] and os.path.isdir(os.path.dirname(item))
    return bool(is_in_a_folder or _PATH_LIKE.fullmatch(item) or re.search(r"\.(txt|[tc]sv|jsonl|gz)$", item))
