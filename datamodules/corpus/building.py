"""Prepares a corpus: any vocabulary from drafts of its shards, then the shards of ids, then the split."""

import json
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ..basics.arrays import narrowest, offsets_of
from ..basics.cache import digest_of
from ..basics.entries import EntryWriter
from ..basics.errors import DataError
from ..tokenizing.base import IdTokenizer, Tokenizer
from ..tokenizing.fitting import Fitting, Scanned
from ..tokenizing.stored import tokenizer_from_state
from .corpus import Corpus
from .dividing import counts_of_shares, held_out_of, spans_of, stretches_of
from .division import SHARES, Stretches
from .drafts import Drafts, Spans
from .from_ids import SCORED
from .from_text import REFERENCES
from .id_shards import id_sides
from .part import Counts, HeldOut, Prepared
from .recipe import Recipe
from .shards import Shard, Side
from .text_shards import TextShards


class Preparation:
    """Each step is done when it is first asked for, unless the cache has its result."""

    def __init__(self, recipe: Recipe, restore: Callable[[], object]) -> None:
        """`restore` prepares the same again, for when the cache is cleared under a run."""
        self._recipe, self._restore = recipe, restore

    @property
    def has_vocabulary(self) -> bool:
        """Whether `tokenizers` needs no fitting."""
        return "tokenizers" in vars(self) or not self._drafts or bool(self._recipe.cache.find(self._vocabulary_key()))

    @cached_property
    def tokenizers(self) -> list[Tokenizer]:
        recipe = self._recipe
        if recipe.tokenizers:
            return recipe.tokenizers
        if recipe.holds_ids:
            highest = max(shard.entry.facts["highest"] for shard in self._sides[0].shards)
            are_ids = np.dtype(self._sides[0].shards[0].facts["dtype"]).kind != "f"
            return [IdTokenizer(size=recipe.every_source[0].reading.num_ids or highest + are_ids)]
        if not self._drafts:
            return [each.unfitted() if isinstance(each, Fitting) else each for each in recipe.choices]
        return self._fitted(self._drafts)

    @cached_property
    def prepared(self) -> Prepared:
        recipe, sides, tokenizers = self._recipe, self._sides, self.tokenizers
        corpora = [side.corpus(self._restore) for side in sides]
        division = self._division(sides[0], corpora[0], tokenizers[0])
        batch_offsets = references = None
        if stored := [
            shard.entry.path("batch_sizes") for shard in sides[0].shards if "batch_sizes" in shard.entry.files
        ]:
            batch_offsets = offsets_of(np.concatenate([np.fromfile(path, np.int64) for path in stored]))
        if len(sides) == 2 and not recipe.holds_ids:
            shards = [Shard(shard.entry, REFERENCES) for shard in sides[1].shards]
            references = Side(shards, (), 0, sides[1].surplus).corpus(self._restore)
        scored = None
        if SCORED in sides[0].shards[0].entry.facts["sides"]:
            scored = Side([Shard(shard.entry, SCORED) for shard in sides[0].shards], (), 0)
        split = division.boundaries if isinstance(division, HeldOut) else [each.tolist() for each in division]
        content = (
            [self._content(side) for side in sides + [scored] * bool(scored) if side],
            batch_offsets is None or batch_offsets.tolist(),
        )
        whole = digest_of([content, split, recipe.split.seed if isinstance(division, HeldOut) and split else None])
        fingerprints = [digest_of([whole, share]) for share in range(len(SHARES))]
        counts = self._counts(corpora, division, whole)
        types = [self._format1_type(*each) for each in zip(sides, corpora, tokenizers, strict=False)]
        return Prepared(
            recipe.name,
            corpora,
            division,
            counts,
            fingerprints,
            types,
            recipe.cache,
            references,
            batch_offsets,
            scored.corpus(self._restore).ids if scored else None,
        )

    @cached_property
    def _drafts(self) -> TextShards | None:
        recipe = self._recipe
        needs_text = any(isinstance(each, Fitting) and each.needs_text for each in recipe.choices)
        return TextShards(recipe, recipe.choices) if needs_text and not recipe.holds_ids else None

    @cached_property
    def _sides(self) -> list[Side]:
        recipe = self._recipe
        return self._checked(
            id_sides(recipe) if recipe.holds_ids else TextShards(recipe, self.tokenizers, self._drafts).sides()
        )

    def _checked(self, sides: list[Side]) -> list[Side]:
        if not sides[0].total("size") and not sides[0].segments():
            reads = "ids" if self._recipe.holds_ids else "text"
            raise DataError(f"{self._recipe.name} is empty. Pass a source with {reads} in it.")
        return sides

    def _division(self, side: Side, corpus: Corpus, tokenizer: Tokenizer | None) -> Stretches | HeldOut:
        recipe = self._recipe
        return held_out_of(recipe, side) if recipe.layout.has_records else stretches_of(recipe, side, corpus, tokenizer)

    def _vocabulary_key(self) -> object:
        recipe, jobs = self._recipe, self._drafts.jobs if self._drafts else []
        choices = [repr(each) if isinstance(each, Fitting) else None for each in recipe.choices]
        return [
            "vocabulary",
            [[job.key for job in each] for each in jobs],
            choices,
            recipe.shared_vocab,
            repr(recipe.split),
        ]

    def _fitted(self, drafts: TextShards) -> list[Tokenizer]:
        recipe, fitted = self._recipe, list[Tokenizer]()
        fittings = {side: each for side, each in enumerate(recipe.choices) if isinstance(each, Fitting)}
        # Not under the vocabulary's lock, so that other nodes help.
        sides = [] if self.has_vocabulary else self._checked(drafts.sides())

        def fit(writer: EntryWriter) -> dict[str, Any]:
            scanned = self._scanned(sides or drafts.sides())
            for side, fitting in fittings.items():
                own = scanned if recipe.shared_vocab else scanned[side : side + 1]
                fitted.append(fitted[0] if recipe.shared_vocab and fitted else fitting.fit(own, recipe.name))
            writer.append("vocabularies.json", json.dumps([each.state_dict() for each in fitted]).encode())
            return recipe.describing(f"{fitted[0].kind} vocabulary")

        entry = recipe.cache.entry(self._vocabulary_key(), fit)
        fitted = fitted or list(
            map(tokenizer_from_state, json.loads(Path(entry.path("vocabularies.json")).read_bytes()))
        )
        return [fitted.pop(0) if isinstance(each, Fitting) else each for each in recipe.choices]

    def _scanned(self, sides: list[Side]) -> list[Scanned]:
        recipe, first = self._recipe, self._recipe.choices[0]
        corpora = [side.corpus(self._restore) for side in sides]
        tokenizer = first if isinstance(first, Tokenizer) else None if first.scans_again else first.unfitted()
        division = self._division(sides[0], corpora[0], tokenizer)
        spans = [Spans(*map(np.concatenate, zip(*spans_of(division, each, (1, 2)), strict=True))) for each in corpora]
        return [Drafts(side.shards, held, recipe.workers, recipe.name) for side, held in zip(sides, spans, strict=True)]

    def _content(self, side: Side) -> object:
        records = [side.checksum(1), side.prefix, side.frame_size, list(map(repr, side.surplus))]
        return [side.checksum(0), records if self._recipe.layout.has_records else None]

    def _counts(self, corpora: list[Corpus], division: Stretches | HeldOut, fingerprint: str) -> list[list[Counts]]:
        recipe = self._recipe

        def count(_: EntryWriter | None) -> dict[str, Any]:
            found = []
            for number, (side, corpus, tokenizer) in enumerate(
                zip(self._sides, corpora, self.tokenizers, strict=False)
            ):
                after = () if recipe.holds_ids else recipe.layout.frame(number, tokenizer).after
                found.append(counts_of_shares(side, corpus, division, tokenizer, after))
            return recipe.describing("counts") | {"counts": list(zip(*found, strict=True))}

        key = ["counts", fingerprint, [side.key for side in self._sides]]
        facts = count(None) if recipe.split.is_trivial else recipe.cache.entry(key, count).facts
        return [[Counts(*side) for side in share] for share in facts["counts"]]

    def _format1_type(self, side: Side, corpus: Corpus, tokenizer: Tokenizer) -> str:
        stayed = len(side.shards) == 1 and side.shards[0].in_place and not self._recipe.layout.has_records
        return str(
            corpus.ids.dtype.str if stayed or corpus.ids.dtype.kind == "f" else narrowest(tokenizer.vocab_size).str
        )
