"""Puts one corpus together from its shards: with its split, its counts and its fingerprints."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from ..basics.arrays import Array, narrowest, offsets_of
from ..basics.cache import digest_of
from ..basics.entries import EntryWriter
from ..tokenizing.base import Tokenizer
from .corpus import Corpus
from .dividing import counts_of_shares, held_out_of, stretches_of
from .division import SHARES, Boundaries, Stretches
from .from_ids import SCORED
from .from_text import REFERENCES
from .held_text import with_training_first
from .part import Counts, HeldOut, Prepared
from .recipe import Recipe
from .shards import Shard, Side

Division = Stretches | HeldOut


def assembled(
    recipe: Recipe,
    sides: list[Side],
    boundaries: Boundaries | None,
    tokenizers: list[Tokenizer],
    restore: Callable[[], object],
) -> Prepared:
    corpora, shards = [side.corpus(restore) for side in sides], sides[0].shards
    division = division_of(recipe, sides[0], corpora[0], tokenizers[0], boundaries)
    batch_offsets = references = scored = None
    if stored := [shard.entry.path("batch_sizes") for shard in shards if "batch_sizes" in shard.entry.files]:
        batch_offsets = offsets_of(np.concatenate([np.fromfile(path, np.int64) for path in stored]))
    if len(sides) == 2 and not recipe.holds_ids:
        references = Side([Shard(shard.entry, REFERENCES) for shard in sides[1].shards], (), 0, sides[1].surplus)
    if SCORED in shards[0].entry.facts["sides"]:
        scored = Side([Shard(shard.entry, SCORED) for shard in shards], (), 0)
    whole = _fingerprint(recipe, [*sides, scored] if scored else sides, batch_offsets, division)
    prepared = Prepared(
        recipe.name,
        corpora,
        division,
        _counts(recipe, list(zip(sides, corpora, tokenizers, strict=False)), division, whole),
        [digest_of([whole, share]) for share in range(len(SHARES))],
        [_format1_type(recipe, *each) for each in zip(sides, corpora, tokenizers, strict=False)],
        recipe.cache,
        references.corpus(restore) if references else None,
        batch_offsets,
        scored.corpus(restore).ids if scored else None,
        left_out=dict(sum((Counter(shard.entry.facts.get("left_out")) for shard in shards), Counter[str]())),
    )
    has_grown = recipe.split.held_text and isinstance(division, Stretches) and len(division.shares) == 4
    return with_training_first(prepared) if has_grown else prepared


def division_of(
    recipe: Recipe, side: Side, corpus: Corpus, tokenizer: Tokenizer | None, boundaries: Boundaries | None
) -> Division:
    if recipe.layout.has_records:
        return held_out_of(recipe, side, boundaries)
    return stretches_of(recipe, side, corpus, tokenizer)


def _fingerprint(recipe: Recipe, sides: list[Side], batch_offsets: Array | None, division: Division) -> str:
    def content_of(side: Side) -> object:
        records = [side.checksum(1), side.prefix, side.frame_size, list(map(repr, side.surplus))]
        return [side.checksum(0), records if recipe.layout.has_records else None]

    content = list(map(content_of, sides)), batch_offsets is None or batch_offsets.tolist()
    if isinstance(division, Stretches):
        return digest_of([content, [each.tolist() for each in division], None])
    boundaries = division.boundaries
    return digest_of([content, boundaries and boundaries.plain, boundaries and recipe.split.seed])


def _counts(
    recipe: Recipe, sides: list[tuple[Side, Corpus, Tokenizer]], division: Division, fingerprint: str
) -> list[list[Counts]]:
    def count(_: EntryWriter | None) -> dict[str, Any]:
        found = []
        for number, (side, corpus, tokenizer) in enumerate(sides):
            after = () if recipe.holds_ids else recipe.layout.frame(number, tokenizer).after
            found.append(counts_of_shares(side, corpus, division, tokenizer, after))
        return recipe.describing("counts") | {"counts": list(zip(*found, strict=True))}

    key = ["counts", fingerprint, [side.key for side, _, _ in sides]]
    facts = count(None) if recipe.split.is_trivial else recipe.cache.entry(key, count).facts
    return [[Counts(*side) for side in share] for share in facts["counts"]]


def _format1_type(recipe: Recipe, side: Side, corpus: Corpus, tokenizer: Tokenizer) -> str:
    stayed = len(side.shards) == 1 and side.shards[0].in_place and not recipe.layout.has_records
    return str(corpus.ids.dtype.str if stayed or corpus.ids.dtype.kind == "f" else narrowest(tokenizer.vocab_size).str)
