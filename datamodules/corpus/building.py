"""Prepares corpora together: one vocabulary from drafts of their shards, then the shards of ids, then the splits."""

import json
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from ..basics.entries import EntryWriter
from ..basics.errors import DataError
from ..tokenizing.base import IdTokenizer, Tokenizer
from ..tokenizing.fitting import Fitting, Scanned
from ..tokenizing.stored import tokenizer_from_state
from .assembling import assembled, division_of
from .dividing import boundaries_of, spans_of
from .division import Boundaries
from .drafts import Drafts, Spans
from .from_chats import ChatShards
from .id_shards import id_sides
from .part import Prepared
from .recipe import Recipe, check_no_file_twice
from .shards import Side
from .text_shards import TextShards


class Preparation:
    """Each step is done when it is first asked for, unless the cache has its result."""

    def __init__(self, recipes: list[Recipe], list_again: Callable[[int], Any]) -> None:
        """`list_again` gives a recipe's sources anew, for when the cache is cleared under a run."""
        check_no_file_twice(recipes)
        self._recipes, self._first, self._list_again = recipes, recipes[0], list_again
        self._shards = ChatShards if self._first.layout.has_chats else TextShards
        ids, texts = ([each for each in recipes if each.holds_ids == kind] for kind in (True, False))
        if ids and texts and not self._first.tokenizers:
            raise DataError(
                f"{ids[0].name} holds ids, and {texts[0].name} holds text. Pass the `tokenizer` that made those ids."
            )

    @property
    def has_vocabulary(self) -> bool:
        """Whether `tokenizers` needs no fitting."""
        return "tokenizers" in vars(self) or not self._drafts or bool(self._first.cache.find(self._vocabulary_key))

    @cached_property
    def tokenizers(self) -> list[Tokenizer]:
        if self._first.tokenizers:
            return self._first.tokenizers
        if self._first.holds_ids:
            return [IdTokenizer(size=max(map(_number_of_ids, self._recipes, self._sides)))]
        if not self._drafts:
            return [each.unfitted() if isinstance(each, Fitting) else each for each in self._first.choices]
        return self._fitted()

    @cached_property
    def prepared(self) -> list[Prepared]:
        corpora = enumerate(zip(self._recipes, self._sides, self._boundaries(self._sides), strict=True))
        return [assembled(*corpus, self.tokenizers, partial(self._restore, number)) for number, corpus in corpora]

    @cached_property
    def _drafts(self) -> list[TextShards]:
        choices = self._first.choices
        needs_text = any(isinstance(each, Fitting) and each.needs_text for each in choices)
        return (
            [self._shards(each, choices) for each in self._recipes] if needs_text and not self._first.holds_ids else []
        )

    @cached_property
    def _sides(self) -> list[list[Side]]:
        drafts: list[Any] = self._drafts or [None] * len(self._recipes)
        of_text = [(each, own) for each, own in zip(self._recipes, drafts, strict=True) if not each.holds_ids]
        made = iter(TextShards.sides_of_all([self._shards(each, self.tokenizers, own) for each, own in of_text]))
        return self._checked([id_sides(each) if each.holds_ids else next(made) for each in self._recipes])

    def _checked(self, corpora: list[list[Side]]) -> list[list[Side]]:
        for recipe, sides in zip(self._recipes, corpora, strict=True):
            if not sides[0].total("size") and not sides[0].segments():
                reads = "ids" if recipe.holds_ids else "text"
                raise DataError(f"{recipe.name} is empty. Pass a source with {reads} in it.")
        return corpora

    def _boundaries(self, corpora: list[list[Side]]) -> list[Boundaries | None]:
        if not self._first.layout.has_records:
            return [None] * len(corpora)
        return boundaries_of([(recipe, sides[0]) for recipe, sides in zip(self._recipes, corpora, strict=True)])

    def _restore(self, number: int) -> None:
        recipe = replace(self._recipes[number], sources=self._list_again(number))
        id_sides(recipe) if recipe.holds_ids else TextShards.sides_of_all([self._shards(recipe, self.tokenizers)])

    @cached_property
    def _order(self) -> list[tuple[str, int]]:
        """The corpora by their content, so that the order given has no effect on the vocabulary."""
        keys = ([[job.key for job in jobs] for jobs in each.jobs] for each in self._drafts)
        return sorted((repr([key, self._recipes[number].split]), number) for number, key in enumerate(keys))

    @cached_property
    def _vocabulary_key(self) -> object:
        choices = [repr(each) if isinstance(each, Fitting) else None for each in self._first.choices]
        return ["vocabulary", [key for key, _ in self._order], choices, self._first.shared_vocab]

    def _fitted(self) -> list[Tokenizer]:
        first, fitted = self._first, list[Tokenizer]()
        fittings = {side: each for side, each in enumerate(first.choices) if isinstance(each, Fitting)}
        name = first.name + (" or another corpus" if self._recipes[1:] else "")
        # Not under the vocabulary's lock, so that other nodes help.
        drafted = [] if self.has_vocabulary else self._checked(TextShards.sides_of_all(self._drafts))

        def fit(writer: EntryWriter) -> dict[str, Any]:
            corpora = drafted or TextShards.sides_of_all(self._drafts)
            boundaries = self._boundaries(corpora)
            scanned = [_scanned(self._recipes[n], corpora[n], boundaries[n]) for _, n in self._order]
            for side, fitting in fittings.items():
                own = [each for sides in scanned for each in (sides if first.shared_vocab else sides[side : side + 1])]
                fitted.append(fitted[0] if first.shared_vocab and fitted else fitting.fit(own, name))
            writer.append("vocabularies.json", json.dumps([each.state_dict() for each in fitted]).encode())
            return first.describing(f"{fitted[0].kind} vocabulary")

        saved = Path(first.cache.entry(self._vocabulary_key, fit).path("vocabularies.json"))
        fitted = fitted or list(map(tokenizer_from_state, json.loads(saved.read_bytes())))
        return [fitted.pop(0) if isinstance(each, Fitting) else each for each in first.choices]


def _number_of_ids(recipe: Recipe, sides: list[Side]) -> int:
    highest = max(shard.entry.facts["highest"] for shard in sides[0].shards)
    are_ids = np.dtype(sides[0].shards[0].facts["dtype"]).kind != "f"
    return int(recipe.every_source[0].reading.num_ids or highest + are_ids)


def _scanned(recipe: Recipe, sides: list[Side], boundaries: Boundaries | None) -> list[Scanned]:
    first, corpora = recipe.choices[0], [side.corpus(list) for side in sides]
    tokenizer = first if isinstance(first, Tokenizer) else None if first.scans_again else first.unfitted()
    division = division_of(recipe, sides[0], corpora[0], tokenizer, boundaries)
    spans = [Spans(*map(np.concatenate, zip(*spans_of(division, each, (1, 2)), strict=True))) for each in corpora]
    return [Drafts(side.shards, held, recipe.workers, recipe.name) for side, held in zip(sides, spans, strict=True)]
