"""A prepared corpus as a folder of its own. It is users' data, so its format, in docs/scale.md, stays readable."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ..basics.arrays import Array
from ..basics.cache import Cache, digest_of
from ..basics.errors import DataError, redact
from ..basics.progress import bar_for
from ..basics.spread import Extent, Spread, mapped
from ..formats import addresses, remote
from ..formats.folders import Folder
from ..formats.selecting import EXPORT_MANIFEST
from ..tokenizing.base import Tokenizer
from ..tokenizing.stored import tokenizer_from_state
from .corpus import Corpus
from .division import Boundaries, Stretches
from .fingerprint import Checksum
from .part import Counts, HeldOut, Prepared

EXPORT_FORMAT = 1
_FILE_BYTES = 1 << 30
_OWN_NAME = re.compile(r"[a-z]+-[0-9a-f]{12}\.[\w.]+")


def export(location: str, sets: dict[str, Prepared], tokenizers: list[Tokenizer], facts: dict[str, Any]) -> None:
    """An earlier export in the folder stays usable until this one is whole. Nothing else there is ever replaced."""
    folder = Folder(location)
    earlier: dict[str, Any] = {"seqfeed_corpus": EXPORT_FORMAT, "stems": []}
    if folder.has(EXPORT_MANIFEST):
        earlier = _manifest(folder)
    elif folder.names():
        raise DataError(f"{folder.name} holds other files than a prepared corpus. Choose a new or empty folder.")
    vocabularies = json.dumps([tokenizer.state_dict() for tokenizer in tokenizers]).encode()
    stems = {name: f"{name}-{_identity(each)}" for name, each in sets.items()}
    vocabulary_stem = f"vocabularies-{digest_of(vocabularies.decode())[:12]}"
    own = [*stems.values(), vocabulary_stem]
    # Listed first, so that a later export knows what an interrupted one left.
    folder.replace(EXPORT_MANIFEST, json.dumps(earlier | {"stems": sorted({*earlier["stems"], *own})}).encode())
    folder.replace(f"{vocabulary_stem}.json", vocabularies)
    whole = {each["stem"]: each for each in earlier.get("sets", {}).values() if _is_there(folder, each)}
    size = sum(len(corpus.ids) * corpus.ids.dtype.itemsize for each in sets.values() for corpus in each.corpora)
    with bar_for("Writing", size) as bar:
        written = {name: whole.get(stem) or _Writer(folder, stem, bar).set(sets[name]) for name, stem in stems.items()}
    described = {"vocabularies": f"{vocabulary_stem}.json", "sets": written, "stems": own}
    folder.replace(
        EXPORT_MANIFEST, json.dumps({"seqfeed_corpus": EXPORT_FORMAT, **facts, **described}, indent=1).encode()
    )
    for name in folder.names():
        if _OWN_NAME.fullmatch(name) and name.partition(".")[0] in set(earlier["stems"]) - set(own):
            folder.remove(name)


def _identity(prepared: Prepared) -> str:
    references = Checksum()
    for text, _ in prepared.references.record_blocks() if prepared.references else ():
        references = references.adding(text)
    return digest_of([prepared.fingerprints, prepared.counts, references])[:12]


def _in_blocks(values: Spread) -> Iterator[Array]:
    return (values[start : start + (1 << 22)] for start in range(0, len(values), 1 << 22))


def _is_there(folder: Folder, described: dict[str, Any]) -> bool:
    return all(folder.size(name) == size for name, size in described["sizes"].items())


class _Writer:
    def __init__(self, folder: Folder, stem: str, bar: Any) -> None:
        self._folder, self._stem, self._bar = folder, stem, bar
        self._sizes: dict[str, int] = {}

    def set(self, prepared: Prepared) -> dict[str, Any]:
        division, has_records = prepared.division, isinstance(prepared.division, HeldOut)
        described: dict[str, Any] = {
            "stem": self._stem,
            "sides": [self._side(f"side{n}", each, has_records=has_records) for n, each in enumerate(prepared.corpora)],
            "references": prepared.references and self._side("references", prepared.references, has_records=True),
            "batch_offsets": None if prepared.batch_offsets is None else self._whole("batches", prepared.batch_offsets),
            "scored": prepared.scored and self._files("scored", _in_blocks(prepared.scored)),
            "counts": prepared.counts,
            "fingerprints": prepared.fingerprints,
            "format1_types": prepared.format1_types,
        }
        if isinstance(division, HeldOut):
            described["held_out"] = [self._whole(*each) for each in zip(("val", "test"), division.records, strict=True)]
            described["boundaries"] = division.boundaries and division.boundaries.plain
        else:
            described["stretches"] = [self._whole(*each) for each in zip(division._fields, division, strict=True)]
        return described | {"sizes": self._sizes}

    def _side(self, name: str, corpus: Corpus, *, has_records: bool) -> dict[str, Any]:
        dtype = corpus.ids.dtype.newbyteorder("<")

        def ids() -> Iterator[Array]:
            for values, _ in corpus.record_blocks() if has_records else corpus.flat_blocks():
                self._bar.update(values.nbytes * (name != "references"))
                yield values.astype(dtype, copy=False)

        def offsets() -> Iterator[Array]:
            yield (ends := np.zeros(1, "<i8"))
            for first in range(0, len(corpus), 1 << 20):
                lengths = corpus.bounds(np.arange(first, min(first + (1 << 20), len(corpus))))[1] - len(corpus.prefix)
                yield (ends := (ends[-1] + np.cumsum(lengths)).astype("<i8"))

        return {
            "dtype": dtype.str,
            "shape": corpus.ids.item_shape,
            "ids": self._files(f"{name}.ids", ids()),
            "offsets": self._files(f"{name}.offsets", offsets()) if has_records else [],
            "prefix": corpus.prefix,
            "frame_size": corpus.frame_size,
        }

    def _whole(self, name: str, values: Array) -> str:
        name = f"{self._stem}.{name}"
        self._sizes[name] = self._folder.write(name, [values.astype("<i8", copy=False).data])
        return name

    def _files(self, name: str, blocks: Iterable[Array]) -> list[str]:
        names, rest = list[str](), (block for block in blocks if block.size)

        def one_file(block: Any) -> Iterator[memoryview]:
            size = 0
            while block is not None:
                yield np.ascontiguousarray(block).data.cast("B")
                block = next(rest, None) if (size := size + block.nbytes) < _FILE_BYTES else None

        for first in rest:
            names.append(f"{self._stem}.{name}.{len(names):05}")
            self._sizes[names[-1]] = self._folder.write(names[-1], one_file(first))
        return names


@dataclass(frozen=True)
class Exported:
    """Reads such a folder. A remote one's files are copied to the cache, a set at a time."""

    location: str
    cache: Cache

    @cached_property
    def manifest(self) -> dict[str, Any]:
        manifest = _manifest(folder := Folder(self.location))
        if "sets" not in manifest:
            raise DataError(f"{folder.name} holds an export that was interrupted. Export it again.")
        return manifest

    @cached_property
    def tokenizers(self) -> list[Tokenizer]:
        return list(map(tokenizer_from_state, json.loads(Path(self._path(self.manifest["vocabularies"])).read_bytes())))

    def prepared(self, name: str) -> Prepared:
        described = self.manifest["sets"][name]
        paths = {file: self._path(file, size) for file, size in described["sizes"].items()}

        def spread(files: list[str], dtype: str, shape: list[int]) -> Spread:
            item_bytes = np.dtype((dtype, tuple(shape))).itemsize
            extents = [Extent(paths[file], 0, described["sizes"][file] // item_bytes) for file in files]
            return Spread(extents, dtype, shape, lambda: self.prepared(name))

        def corpus(side: dict[str, Any]) -> Corpus:
            ids, offsets = spread(side["ids"], side["dtype"], side["shape"]), spread(side["offsets"], "<i8", [])
            firsts = np.array([0, max(len(offsets) - 1, 0)])
            return Corpus(ids, offsets, firsts, np.zeros(1, np.int64), tuple(side["prefix"]), side["frame_size"])

        def whole(file: str) -> Array:
            return mapped(paths[file]).view("<i8")

        first, second = map(whole, described.get("held_out") or described["stretches"])
        boundaries = described.get("boundaries") and Boundaries(*map(tuple, described["boundaries"]))
        return Prepared(
            redact(self.location),
            list(map(corpus, described["sides"])),
            HeldOut((first, second), boundaries) if "held_out" in described else Stretches(first, second),
            [[Counts(*side) for side in share] for share in described["counts"]],
            described["fingerprints"],
            described["format1_types"],
            self.cache,
            described["references"] and corpus(described["references"]),
            described["batch_offsets"] and whole(described["batch_offsets"]),
            described["scored"] and spread(described["scored"], "u1", []),
        )

    def _path(self, name: str, size: int | None = None) -> str:
        folder = Folder(self.location)
        if _OWN_NAME.fullmatch(name):
            is_remote = addresses.is_address(self.location)
            path = remote.download(folder.address_of(name), self.cache) if is_remote else Path(folder.address_of(name))
            if path.is_file() and size in (None, path.stat().st_size):
                return str(path)
        raise DataError(f"{folder.name} lacks {name!r}, or has only part of it. Get a whole copy of the folder.")


def _manifest(folder: Folder) -> dict[str, Any]:
    content = folder.read(EXPORT_MANIFEST)
    try:
        manifest: dict[str, Any] = json.loads(content)
        version, _ = int(manifest["seqfeed_corpus"]), manifest["stems"]
    except (ValueError, KeyError, TypeError):
        raise DataError(f"{folder.name} has a {EXPORT_MANIFEST} that seqfeed didn't write. Get a whole copy.") from None
    if version > EXPORT_FORMAT:
        raise DataError(f"{folder.name} has format {version}, from a newer seqfeed. Upgrade seqfeed.")
    return manifest
