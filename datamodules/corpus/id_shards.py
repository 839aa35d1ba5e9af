"""From a recipe of ready-made ids to each side's shards."""

from collections.abc import Sequence
from typing import Any

from ..basics.entries import Entry
from ..basics.errors import DataError
from ..basics.spread import Extent, Watched
from ..formats.aligned import Tally, surplus_of
from ..tokenizing.base import Tokenizer
from .from_ids import IdJob
from .jobs import entries_of, parts_of
from .recipe import Recipe
from .shards import Shard, Side, tokens_counted


def id_sides(recipe: Recipe) -> list[Side]:
    """Files with an index are read side by side, and the Lua loaders' pairs together."""
    tokenizers = [each for each in recipe.tokenizers if each.kind != "ids"]
    parts = [parts_of(each, [None] * len(each), recipe.workers) for each in recipe.sources]
    sources = [[part for own in side for part in own] for side in parts]
    if not recipe.layout.has_pairs:
        recipe.check_no_text_twice(parts[0])
        return [_one_side(recipe, sources[0], tokenizers)]
    if not tokenizers:
        raise DataError(f"{recipe.name} needs its dictionaries. Pass vocab={{'source': ..., 'target': ...}}.")
    if len(set(map(len, sources))) > 1:
        raise DataError(f"{recipe.name}: the sides have unequal numbers of files. Pass one target for each source.")
    if len(sources) >= recipe.sides and all(source.has_index for source in recipe.every_source):
        sides = [_one_side(recipe, sources[side], tokenizers[side : side + 1]) for side in range(recipe.sides)]
        if len(sides) == 2:
            counts = [[shard.facts["records"] for shard in side.shards] for side in sides]
            surplus_of(
                [
                    [Tally([each], n, 0) for each, n in zip(*side, strict=True)]
                    for side in zip(sources, counts, strict=True)
                ]
            )
        return sides
    entries = _entries(recipe, list(zip(*sources, strict=True)), recipe.sides, tokenizers, copies=True)
    return [Side([Shard(entry, side) for entry in entries], (), 2) for side in range(recipe.sides)]


def _one_side(recipe: Recipe, sources: list[Any], tokenizers: list[Tokenizer]) -> Side:
    extents, types = zip(*map(_where_it_lies, sources), strict=True)
    copies, has_records = None in types or len(set(types)) > 1, recipe.layout.has_records
    entries = _entries(recipe, [[source] for source in sources], 0, tokenizers, copies=copies)
    shards = [
        Shard(entry, 0, None if copies else (extent, Watched(source.name, source.stamp) if source.is_plain else None))
        for entry, extent, source in zip(entries, extents, sources, strict=True)
    ]
    prefixes = {tuple(entry.facts["prefix"]) for entry in entries if entry.facts["prefix"] is not None} or {()}
    if len(prefixes) > 1:
        raise DataError(f"{recipe.name} mixes streams of ids with whole records. Pass sources of one kind.")
    as_given = sources[0].is_taken_as_given or sources[0].reading.record == "file"
    is_framed = has_records and not as_given and tokenizers and tokenizers[0].eos_id is not None
    return Side(shards, prefixes.pop(), 1 + all(each.facts["all_end_in_eos"] for each in entries) if is_framed else 0)


def _where_it_lies(source: Any) -> tuple[Any, str | None]:
    if (ids := source.mapped()) is None:
        return None, None
    return Extent(str(ids.filename), ids.offset, len(ids)), ids.dtype.str


def _entries(
    recipe: Recipe, files: Sequence[Sequence[Any]], sides: int, tokenizers: list[Tokenizer], *, copies: bool
) -> list[Entry]:
    spaces, has_records = [each.id_space for each in tokenizers], recipe.layout.has_records
    # There is no text that could spell special tokens.
    counted: list[dict[str, list[int]]] = [
        tokens_counted(each) | {"special": []} for each in tokenizers[: sides or 1]
    ] or [{}]
    has_keys = has_records and not recipe.split.is_trivial
    has_labels = not recipe.layout.has_pairs and any(each[0].has_labels for each in files)
    jobs = [IdJob(each, sides, spaces, counted, has_records, copies, has_keys, has_labels) for each in files]
    return entries_of(jobs, recipe.cache, recipe.workers, "Checking ids")
