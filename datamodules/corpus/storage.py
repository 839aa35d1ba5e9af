"""How a corpus lies in a cache entry: writing it with its counts, and mapping it again."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ..arrays import Array, offsets_of
from ..cache import Cache, Entry, EntryWriter, digest_of
from ..formats.ids import mapped
from ..formats.sources import File
from ..tokenizing.base import Tokenizer
from ..tokenizing.stored import tokenizer_from_state
from .division import Division
from .part import SHARES, Corpus, Part
from .recipe import Recipe


def write_side(
    writer: EntryWriter,
    side: int,
    blocks: Iterable[Array],
    division: Division,
    tokenizer: Tokenizer,
    *,
    in_place: bool = False,
) -> dict[str, Any]:
    """Store one side's ids (unless they stay `in_place`) and offsets. Returns the facts about them."""
    line_end = tokenizer.line_end_id
    counts = {"unknown": np.zeros(len(SHARES), np.int64), "lines": np.zeros(len(SHARES), np.int64)}
    unstored, block = hashlib.sha256(), np.zeros(0, np.uint8)
    writer.append(f"ids{side}", block)
    for block, offsets, shares in division.cut(blocks):
        if in_place:
            unstored.update(block.data)
        else:
            writer.append(f"ids{side}", block)
        for name, token in ("unknown", tokenizer.unk_id), ("lines", line_end):
            if token is not None and block.dtype.kind != "f":
                found = np.diff(np.searchsorted(np.flatnonzero(block == token), offsets))
                counts[name] += np.bincount(shares, found, len(SHARES)).astype(np.int64)
    if len(block) and block.ndim == 1 and block[-1] != line_end:
        counts["lines"][division.shares[np.flatnonzero(np.diff(division.offsets))[-1]]] += 1
    writer.append(f"offsets{side}", division.offsets)
    content = unstored.hexdigest() if in_place else writer.sha256(f"ids{side}")
    return {
        "dtype": block.dtype.str,
        "shape": block.shape[1:],
        "in_place": in_place,
        "content": digest_of([content, writer.sha256(f"offsets{side}")]),
        **{name: values.tolist() for name, values in counts.items()},
    }


def write_common(
    writer: EntryWriter, recipe: Recipe, shares: Array, tokenizers: Sequence[Tokenizer], sides: list[dict[str, Any]]
) -> dict[str, Any]:
    writer.append("shares", shares)
    if recipe.tokenizers is None:
        writer.append("vocabularies.json", json.dumps([tokenizer.state_dict() for tokenizer in tokenizers]).encode())
    names = [source.origin for source in recipe.every_source]
    return {"holds": f"{recipe.layout}, {tokenizers[0].kind}", "sources": names, "sides": sides}


def write_references(writer: EntryWriter, texts: list[str]) -> None:
    encoded = [text.encode() for text in texts]
    writer.append("references", b"".join(encoded))
    writer.append("reference_lengths", np.array(list(map(len, encoded)), np.int64))


def fitted_tokenizers(entry: Entry) -> list[Tokenizer]:
    return [tokenizer_from_state(state) for state in json.loads((entry.folder / "vocabularies.json").read_bytes())]


def open_part(entry: Entry, recipe: Recipe, share: int, cache: Cache) -> Part:
    sides, framed = entry.facts["sides"], entry.facts["framed"]
    corpora = []
    for number, side in enumerate(sides):
        source = recipe.every_source[0]
        if side["in_place"] and isinstance(source, File):
            ids = np.asarray(mapped(source, recipe.reading, cache))
        else:
            ids = _map(entry, f"ids{number}", side["dtype"]).reshape(-1, *side["shape"])
        corpora.append(Corpus(ids, _map(entry, f"offsets{number}", np.int64)))
    records = np.flatnonzero(_map(entry, "shares", np.uint8) == share)
    counts = {
        "records": sides[0]["lines"][share] if recipe.layout == "running" else len(records),
        "tokens": sum(int(corpus.lengths(records).sum()) - framed * len(records) for corpus in corpora),
        "unknown": sum(side["unknown"][share] for side in sides),
    }
    if counts["tokens"]:  # a stretch from the middle of one document has no end mark to count
        counts["records"] = max(counts["records"], 1)
    references = stored_batches = None
    if "references" in entry.files:
        lengths = _map(entry, "reference_lengths", np.int64)
        references = Corpus(_map(entry, "references", np.uint8), offsets_of(lengths))
    if "batch_sizes" in entry.files:
        sizes = _map(entry, "batch_sizes", np.int64)
        stored_batches = np.repeat(np.arange(len(sizes)), sizes)
    arrangement = [entry.files[name]["sha256"] for name in ("shares", "batch_sizes") if name in entry.files]
    fingerprint = digest_of([[side["content"] for side in sides], arrangement, share])
    return Part(recipe.name, corpora, records, fingerprint, counts, framed, references, stored_batches)


def _map(entry: Entry, name: str, dtype: Any) -> Array:
    if not entry.files[name]["size"]:  # an empty file can't be mapped
        return np.zeros(0, dtype)
    return np.asarray(np.memmap(entry.folder / name, dtype, mode="r"))
