"""Prepares a corpus: one pass over the sources, then the split, then the vocabulary, then the ids."""

from dataclasses import replace
from typing import Any

from ..basics.cache import EntryWriter
from . import storage
from .draft import Draft
from .fingerprint import Fingerprint
from .from_ids import IdEncoder
from .from_text import TextEncoder
from .recipe import Recipe


def build(recipe: Recipe, writer: EntryWriter) -> dict[str, Any]:
    """Write the corpus into a cache entry, and return the facts about it."""
    encoder = (IdEncoder if recipe.holds_ids else TextEncoder)(recipe)
    with Draft(writer.folder, recipe.sides, keep_codes=not encoder.is_in_place) as draft:
        for block in encoder.blocks():
            draft.append(block)
            if block.references is not None:
                storage.write_references(writer, block.references)
        divisions = encoder.divide(draft)
        if not (tokenizers := recipe.tokenizers):
            tokenizers = encoder.fit(draft, divisions)
            storage.write_vocabularies(writer, tokenizers)
        if encoder.scans_again:
            return build(replace(recipe, choices=list(tokenizers)), writer)
        fingerprint, sides = Fingerprint(), []
        for number, (side, division, tokenizer) in enumerate(zip(draft.sides, divisions, tokenizers, strict=False)):
            ids = fingerprint.passing(encoder.ids(number, side, tokenizer), division.offsets)
            options: dict[str, Any] = {
                "added": encoder.added_tokens(number, division, tokenizer),
                "in_place": encoder.is_in_place,
            }
            sides.append(storage.write_side(writer, number, ids, division, tokenizer, **options))
    storage.write_arrangement(writer, divisions[0].shares, draft.batch_sizes)
    return {
        "holds": f"{recipe.layout.name}, {tokenizers[0].kind}",
        "sources": [source.origin for source in recipe.every_source],
        "sides": sides,
        "framing": [encoder.frame_size(number, tokenizers[number]) for number in range(recipe.sides)],
        "fingerprints": fingerprint.of_each_share(divisions[0].shares, draft.batch_sizes),
    }
