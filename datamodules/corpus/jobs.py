"""Building a shard is one picklable job. This finds the sources' parts, groups small ones, and runs what is missing."""

import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from filelock import Timeout

from ..basics.cache import Cache, digest_of
from ..basics.entries import Entry, EntryWriter
from ..basics.errors import DataError
from ..basics.workers import Task, Workers
from ..formats import archives
from ..formats.source import Cutter, Source, origins_of
from ..tokenizing.base import Tokenizer
from ..tokenizing.stored import tokenizer_from_state
from ..tokenizing.subwords.engine import EngineDiffersError

S = TypeVar("S", bound=Source)
_GROUP_BYTES = 1 << 20
_HASHED_HERE = 1 << 28


class Job(ABC):
    effort: ClassVar[int] = 1
    """About how many times as long it takes over a byte as tokenizing plain text does."""
    sources: Sequence[Source]

    @abstractmethod
    def recipe(self) -> object:
        """What decides its shard: content and options, but no paths."""

    @abstractmethod
    def build(self, writer: EntryWriter) -> dict[str, Any]: ...

    @cached_property
    def key(self) -> str:
        return digest_of(self.recipe())

    @property
    def size(self) -> int:
        return sum(source.size for source in self.sources)


class Lent:
    """A tokenizer for jobs. It reaches other processes through the cache, once, rather than with each job."""

    def __init__(self, tokenizer: Tokenizer, cache: Cache) -> None:
        self.tokenizer, self._cache = tokenizer, cache

    def __reduce__(self) -> tuple[Any, ...]:
        def write(writer: EntryWriter) -> dict[str, Any]:
            writer.append("state.json", json.dumps(self.tokenizer.state_dict()).encode())
            return {"holds": "tokenizer", "sources": ["for the workers"]}

        entry = self._cache.entry(["tokenizer", self.tokenizer.encoding_key, self.tokenizer.chat], write)
        return _LentElsewhere, (entry.path("state.json"), self._cache)


class _LentElsewhere(Lent):
    def __init__(self, path: str, cache: Cache) -> None:
        self._path, self._cache = path, cache

    @property
    def tokenizer(self) -> Tokenizer:  # type: ignore[override]
        if not Path(self._path).exists():
            raise _not_shared(self._cache)
        return _read_tokenizer(self._path)

    def __reduce__(self) -> tuple[Any, ...]:
        return _LentElsewhere, (self._path, self._cache)


@lru_cache(maxsize=4)
def _read_tokenizer(path: str) -> Tokenizer:
    return tokenizer_from_state(json.loads(Path(path).read_bytes()))


def parts_of(sources: Sequence[S], cutters: Sequence[Cutter | None], workers: Workers) -> list[list[S]]:
    """Each source's parts, with their digests."""
    parts = [source.known_parts(cutter) or [] for source, cutter in zip(sources, cutters, strict=True)]
    unknown = [number for number, found in enumerate(parts) if not found]
    tasks = [Task(partial(sources[number].parts, cutters[number]), sources[number].size) for number in unknown]
    chosen = workers if sum(task.size for task in tasks) > _HASHED_HERE else workers.in_this_process
    for number, found in chosen.results(tasks, "Hashing"):
        parts[unknown[number]] = found
    return parts


def grouped_by_content(parts: Sequence[S]) -> list[list[S]]:
    """Each part decides by its own digest whether it ends a group, so a new file changes only its own group."""
    groups: list[list[S]] = []
    is_closed = True
    for part in parts:
        is_apart = is_closed or part.size >= _GROUP_BYTES
        if not groups or not _are_alike(groups[-1][-1], part) or (is_apart and not part.stream):
            groups.append([])
        groups[-1].append(part)
        is_closed = int(part.digest[:8], 16) * _GROUP_BYTES < part.size << 32
    return groups


def _are_alike(first: Source, second: Source) -> bool:
    return (type(first), first.reading, first.stream) == (type(second), second.reading, second.stream)


def entries_of(jobs: Sequence[Job], cache: Cache, workers: Workers, label: str) -> list[Entry]:
    """A shard that another process is building is passed over, and waited for once the others are done."""
    entries = [cache.find(job.key) for job in jobs]
    for wait in False, True:
        missing = [number for number, entry in enumerate(entries) if entry is None]
        tasks = [Task(partial(_built, jobs[n], cache, wait=wait), jobs[n].size, jobs[n].effort) for n in missing]
        are_files = all(jobs[number].sources[0].is_on_disk for number in missing)
        for number, entry in (workers if are_files else workers.in_this_process).results(tasks, label):
            if entry and workers.executor and not cache.find(jobs[missing[number]].key):
                raise _not_shared(cache)
            entries[missing[number]] = entry
    return [entry for entry in entries if entry]


def _built(job: Job, cache: Cache, *, wait: bool) -> Entry | None:
    def build(writer: EntryWriter) -> dict[str, Any]:
        try:
            return {"sources": origins_of(job.sources), **job.build(writer)}
        finally:
            archives.release()
            if changed := [source for source in job.sources if source.has_changed]:
                raise DataError(f"{changed[0].name} changed while it was being read. Run again once it is written.")

    try:
        return cache.entry(job.key, build, wait=wait)
    except Timeout:
        return None
    except EngineDiffersError:  # it is distrusted from now on
        return cache.entry(job.key, build)


def _not_shared(cache: Cache) -> DataError:
    return DataError(
        f"The executor's workers don't see the cache in {cache.root}. "
        "Choose a `cache_dir` that has the same path on every machine."
    )
