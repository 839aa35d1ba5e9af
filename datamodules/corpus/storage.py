"""How a corpus lies in a cache entry: writing it with its counts, and mapping it again."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ..basics.arrays import Array, offsets_of
from ..basics.cache import Entry, EntryWriter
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
    in_place: bool,
) -> dict[str, Any]:
    """Store one side's ids (unless they stay `in_place`) and offsets. Returns the facts about them."""
    line_end = tokenizer.line_end_id
    counts = {"unknown": np.zeros(len(SHARES), np.int64), "lines": np.zeros(len(SHARES), np.int64)}
    block = np.zeros(0, np.uint8)
    writer.append(f"ids{side}", block)
    for block, offsets, shares in division.cut(blocks):
        if not in_place:
            writer.append(f"ids{side}", block)
        for name, token in ("unknown", tokenizer.unk_id), ("lines", line_end):
            if token is not None and block.dtype.kind != "f":
                found = np.diff(np.searchsorted(np.flatnonzero(block == token), offsets))
                counts[name] += np.bincount(shares, found, len(SHARES)).astype(np.int64)
    if len(block) and block.ndim == 1 and block[-1] != line_end:
        counts["lines"][division.shares[np.flatnonzero(np.diff(division.offsets))[-1]]] += 1
    writer.append(f"offsets{side}", division.offsets)
    return {
        "dtype": block.dtype.str,
        "shape": block.shape[1:],
        "in_place": in_place,
        **{name: values.tolist() for name, values in counts.items()},
    }


def write_arrangement(writer: EntryWriter, shares: Array, batch_sizes: Array | None) -> None:
    writer.append("shares", shares)
    if batch_sizes is not None:
        writer.append("batch_sizes", batch_sizes)


def write_vocabularies(writer: EntryWriter, tokenizers: Sequence[Tokenizer]) -> None:
    writer.append("vocabularies.json", json.dumps([tokenizer.state_dict() for tokenizer in tokenizers]).encode())


def write_references(writer: EntryWriter, texts: list[str]) -> None:
    encoded = [text.encode() for text in texts]
    writer.append("references", b"".join(encoded))
    writer.append("reference_lengths", np.array(list(map(len, encoded)), np.int64))


def fitted_tokenizers(entry: Entry) -> list[Tokenizer]:
    return [tokenizer_from_state(state) for state in json.loads((entry.folder / "vocabularies.json").read_bytes())]


def open_part(entry: Entry, recipe: Recipe, share: int) -> Part:
    sides, framed = entry.facts["sides"], entry.facts["framed"]
    corpora = []
    for number, side in enumerate(sides):
        if side["in_place"]:
            ids = np.asarray(recipe.every_source[0].mapped())
        else:
            ids = _map(entry, f"ids{number}", side["dtype"]).reshape(-1, *side["shape"])
        corpora.append(Corpus(ids, _map(entry, f"offsets{number}", np.int64)))
    records = np.flatnonzero(_map(entry, "shares", np.uint8) == share)
    counts = {
        "records": len(records) if recipe.layout.has_records else sides[0]["lines"][share],
        "tokens": sum(int(corpus.lengths(records).sum()) - framed * len(records) for corpus in corpora),
        "unknown": sum(side["unknown"][share] for side in sides),
    }
    if counts["tokens"]:  # a stretch from the middle of one document has no EOS to count
        counts["records"] = max(counts["records"], 1)
    references = stored_batches = None
    if "references" in entry.files:
        lengths = _map(entry, "reference_lengths", np.int64)
        references = Corpus(_map(entry, "references", np.uint8), offsets_of(lengths))
    if "batch_sizes" in entry.files:
        sizes = _map(entry, "batch_sizes", np.int64)
        stored_batches = np.repeat(np.arange(len(sizes)), sizes)
    fingerprint = entry.facts["fingerprints"][share]
    return Part(recipe.name, corpora, records, fingerprint, counts, framed, references, stored_batches)


def _map(entry: Entry, name: str, dtype: Any) -> Array:
    if not entry.files[name]["size"]:  # an empty file can't be mapped
        return np.zeros(0, dtype)
    return np.asarray(np.memmap(entry.folder / name, dtype, mode="r"))
