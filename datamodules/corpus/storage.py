"""How a corpus lies in a cache entry: writing it with its counts, and mapping it again."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ..basics.arrays import Array, offsets_of
from ..basics.cache import Entry, EntryWriter
from ..formats.blocks import TextBlock
from ..tokenizing.base import Tokenizer
from ..tokenizing.stored import tokenizer_from_state
from .division import Division
from .part import SHARES, Corpus, Counts, Part
from .recipe import Recipe


def write_side(
    writer: EntryWriter,
    side: int,
    blocks: Iterable[Array],
    division: Division,
    tokenizer: Tokenizer,
    *,
    added: Array,
    in_place: bool,
) -> dict[str, Any]:
    """Store one side's ids (unless they stay `in_place`) and offsets. Returns the facts about them.

    `added` counts, for each share, the special tokens that were put there rather than met in the text.
    """
    line_end = tokenizer.line_end_id
    counted: dict[str, list[Any]] = {
        "unknown": [tokenizer.unk_id],
        "lines": [line_end],
        "special": tokenizer.ids_read_as_special,
    }
    if tokenizer.unk_id == tokenizer.eos_id or tokenizer.unk_id in tokenizer.ids_read_as_special:
        counted["unknown"] = []
    counts = {name: np.zeros(len(SHARES), np.int64) for name in counted}
    block = np.zeros(0, np.uint8)
    writer.append(f"ids{side}", block)
    for block, offsets, shares in division.cut(blocks):
        if not in_place:
            writer.append(f"ids{side}", block)
        for name, tokens in counted.items():
            if tokens and tokens != [None] and block.dtype.kind != "f":
                found = np.diff(np.searchsorted(_places_of(tokens, block), offsets))
                counts[name] += np.bincount(shares, found, len(SHARES)).astype(np.int64)
    if len(block) and block.ndim == 1 and block[-1] != line_end:
        counts["lines"][division.shares[np.flatnonzero(np.diff(division.offsets))[-1]]] += 1
    counts["special"] = np.maximum(counts["special"] - added, 0)
    writer.append(f"offsets{side}", division.offsets)
    return {
        "dtype": block.dtype.str,
        "shape": block.shape[1:],
        "in_place": in_place,
        **{name: values.tolist() for name, values in counts.items()},
    }


def _places_of(tokens: list[Any], ids: Array) -> Array:
    """Special tokens' ids mostly lie together, at one end of the vocabulary."""
    low, high = min(tokens), max(tokens)
    places = np.flatnonzero(ids == low if low == high else (ids >= low) & (ids <= high))
    return places if len(tokens) == high - low + 1 else places[np.isin(ids[places], tokens)]


def write_arrangement(writer: EntryWriter, shares: Array, batch_sizes: Array | None) -> None:
    writer.append("shares", shares)
    if batch_sizes is not None:
        writer.append("batch_sizes", batch_sizes)


def write_vocabularies(writer: EntryWriter, tokenizers: Sequence[Tokenizer]) -> None:
    writer.append("vocabularies.json", json.dumps([tokenizer.state_dict() for tokenizer in tokenizers]).encode())


def write_references(writer: EntryWriter, texts: TextBlock) -> None:
    writer.append("references", texts.data)
    writer.append("reference_lengths", texts.sizes)


def fitted_tokenizers(entry: Entry) -> list[Tokenizer]:
    return [tokenizer_from_state(state) for state in json.loads((entry.folder / "vocabularies.json").read_bytes())]


def open_part(entry: Entry, recipe: Recipe, share: int) -> Part:
    sides, framing = entry.facts["sides"], entry.facts["framing"]
    corpora = []
    for number, side in enumerate(sides):
        if side["in_place"]:
            ids = np.asarray(recipe.every_source[0].mapped())
        else:
            ids = _map(entry, f"ids{number}", side["dtype"]).reshape(-1, *side["shape"])
        corpora.append(Corpus(ids, _map(entry, f"offsets{number}", np.int64), framing[number]))
    records = np.flatnonzero(_map(entry, "shares", np.uint8) == share)
    counts = []
    for side, corpus in zip(sides, corpora, strict=True):
        tokens = int(corpus.lengths(records).sum()) - (corpus.frame_size > 0) * len(records)
        # A stretch from the middle of one document has no EOS to count.
        held = len(records) if recipe.layout.has_records else max(side["lines"][share], min(tokens, 1))
        counts.append(Counts(held, tokens, side["unknown"][share], side["special"][share]))
    references = stored_batches = None
    if "references" in entry.files:
        lengths = _map(entry, "reference_lengths", np.int64)
        references = Corpus(_map(entry, "references", np.uint8), offsets_of(lengths))
    if "batch_sizes" in entry.files:
        sizes = _map(entry, "batch_sizes", np.int64)
        stored_batches = np.repeat(np.arange(len(sizes)), sizes)
    fingerprint = entry.facts["fingerprints"][share]
    return Part(recipe.name, corpora, records, fingerprint, counts, references, stored_batches)


def _map(entry: Entry, name: str, dtype: Any) -> Array:
    if not entry.files[name]["size"]:  # an empty file can't be mapped
        return np.zeros(0, dtype)
    return np.asarray(np.memmap(entry.folder / name, dtype, mode="r"))
