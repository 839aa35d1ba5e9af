"""Divides a side's shards into the three shares, and counts what each holds."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ..basics.arrays import Array
from ..basics.cache import digest_of
from ..basics.entries import EntryWriter
from ..basics.spread import mapped
from ..basics.threads import map_ahead
from ..tokenizing.base import Tokenizer
from .corpus import Corpus
from .division import SHARES, Boundaries, Stretches, divide_running
from .drafts import Spans
from .held_text import found_again
from .part import Counts, HeldOut
from .random_split import agreeing, find_boundaries, shares_of_records
from .recipe import Recipe
from .shards import Side, count_in, tokens_counted

# Generous, so that a chunk that is split off in bytes fills several windows. It decides which text is held out.
_BYTES_PER_SUBWORD = 32
_RECORDS_AT_ONCE = 1 << 18
FEW_RECORDS = 1 << 12
"""So few are split again in less time than it takes to keep their split in the cache."""


def boundaries_of(corpora: list[tuple[Recipe, Side]]) -> list[Boundaries | None]:
    """Each corpus is split on its own, except that no text is trained on in one and held out in another."""
    found = [None if recipe.split.is_trivial else _own_boundaries(recipe, side) for recipe, side in corpora]

    def precedence(number: int) -> object:
        """A checkpoint's split stays as it is. A small corpus can least spare a record."""
        recipe, side = corpora[number]
        return (0, kept.cuts) if (kept := recipe.split.boundaries) else (1, side.total("records"), _keys_of(side))

    numbers = sorted((number for number, each in enumerate(found) if each), key=precedence)  # type: ignore[arg-type]
    if len(numbers) > 1:
        recipe, sides = corpora[numbers[0]][0], [corpora[number][1] for number in numbers]
        own: list[Any] = [found[number] for number in numbers]

        def agree(_: EntryWriter) -> dict[str, Any]:
            agreed = agreeing(list(zip(map(Side.keys, sides), own, strict=True)), recipe.split.seed)
            return recipe.describing("split") | {"boundaries": agreed}

        entry = recipe.cache.entry(["agreed", list(map(_keys_of, sides)), own, recipe.split.seed], agree)
        for number, agreed in zip(numbers, entry.facts["boundaries"], strict=True):
            found[number] = Boundaries(*map(tuple, agreed))
    return found


def _keys_of(side: Side) -> str:
    """Named by the keys themselves, so that a draft and its ids share their entries."""
    return digest_of([[shard.entry.files["keys"]["digest"] for shard in side.shards], list(map(repr, side.surplus))])


def _own_boundaries(recipe: Recipe, side: Side) -> Boundaries:
    split = recipe.split
    if split.boundaries or side.total("records") <= FEW_RECORDS:
        return split.boundaries or find_boundaries(side.keys(), split, recipe.name)

    def find(_: EntryWriter) -> dict[str, Any]:
        return recipe.describing("split") | {"boundaries": find_boundaries(side.keys(), split, recipe.name)}

    entry = recipe.cache.entry([_keys_of(side), split.fractions, split.seed, split.is_format1], find)
    return Boundaries(*map(tuple, entry.facts["boundaries"]))


def held_out_of(recipe: Recipe, side: Side, boundaries: Boundaries | None) -> HeldOut:
    if boundaries is None:
        return HeldOut((np.zeros(0, np.int64),) * 2, None)

    def write(writer: EntryWriter) -> dict[str, Any]:
        first = 0
        for shares in shares_of_records(side.keys(), recipe.split.seed, boundaries):
            for share in 1, 2:
                writer.append(SHARES[share], first + np.flatnonzero(shares == share))
            first += len(shares)
        return recipe.describing("split")

    if side.total("records") <= FEW_RECORDS:
        (shares,) = shares_of_records(side.keys(), recipe.split.seed, boundaries)
        return HeldOut((np.flatnonzero(shares == 1), np.flatnonzero(shares == 2)), boundaries)
    entry = recipe.cache.entry([_keys_of(side), recipe.split.seed, boundaries], write)
    val, test = (mapped(entry.path(name)).view(np.int64) for name in SHARES[1:])
    return HeldOut((val, test), boundaries)


def stretches_of(recipe: Recipe, side: Side, corpus: Corpus, tokenizer: Tokenizer | None) -> Stretches:
    """A BPE that is fitted here sees a split made in bytes, so its ids are divided at the same bytes again.

    Without a `tokenizer`, the corpus is those bytes.
    """
    split = recipe.split
    if split.held_text and (found := found_again(split.held_text, corpus, side, recipe)):
        return found
    is_fitted_bpe = tokenizer is None or (tokenizer.has_documents and tokenizer.fitted_kind and not recipe.holds_ids)
    if split.chunk and is_fitted_bpe:
        split = replace(split, chunk=split.chunk * _BYTES_PER_SUBWORD)
    if tokenizer is None or not is_fitted_bpe or split.is_trivial or tokenizer.byte_lengths is None:
        return divide_running(len(corpus.ids), split, recipe.name)
    byte_lengths = tokenizer.byte_lengths

    def write(writer: EntryWriter) -> dict[str, Any]:
        sizes = list(map_ahead(lambda block: int(byte_lengths.take(block[0]).sum()), corpus.flat_blocks()))
        in_bytes, passed, start = divide_running(sum(sizes), split, recipe.name), 0, 0
        offsets = np.full_like(in_bytes.offsets, len(corpus.ids))
        for (ids, _), size in zip(corpus.flat_blocks(), sizes, strict=True):
            here = slice(*in_bytes.offsets.searchsorted([passed, passed + size]))
            if here.start < here.stop:
                offsets[here] = start + np.cumsum(byte_lengths.take(ids)).searchsorted(
                    in_bytes.offsets[here] - passed, "right"
                )
            passed, start = passed + size, start + len(ids)
        writer.append("offsets", offsets)
        writer.append("shares", in_bytes.shares)
        return recipe.describing("split")

    entry = recipe.cache.entry(["stretches", side.key, repr(split)], write)
    return Stretches(np.fromfile(entry.path("offsets"), np.int64), np.fromfile(entry.path("shares"), np.uint8))


def spans_of(division: Stretches | HeldOut, corpus: Corpus, shares: tuple[int, ...]) -> Iterator[Spans]:
    """Where the ids of some held-out shares are stored, in blocks."""
    if isinstance(division, Stretches):
        yield Spans(*division.spans(np.isin(division.shares, shares) & (np.diff(division.offsets) > 0)))
        return
    lists = [division.records[share - 1] for share in shares]
    records = np.sort(np.concatenate(lists), kind="stable") if lists[1:] else lists[0]
    for first in range(0, max(len(records), 1), _RECORDS_AT_ONCE):
        starts, lengths = corpus.bounds(records[first : first + _RECORDS_AT_ONCE])
        yield Spans(starts + len(corpus.prefix), starts + lengths)


def counts_of_shares(
    side: Side, corpus: Corpus, division: Stretches | HeldOut, tokenizer: Tokenizer, after: tuple[int, ...]
) -> list[Counts]:
    """The shards know their totals, so only what is held out is looked at. `after` follows each record or document."""
    counted, is_running = tokens_counted(tokenizer), isinstance(division, Stretches)
    frames = sum(token in counted["special"] for token in after)
    totals = {name: side.total(name) for name in ("size", "records", *counted)}
    surplus = totals["records"] - len(corpus)
    totals |= {"special": max(totals["special"] - frames * totals["records"], 0), "lines": totals["lines"] * is_running}
    totals |= {"size": totals["size"] - surplus * len(after), "records": len(corpus)}
    shares = [totals]
    for share in 1, 2:
        held = dict.fromkeys(totals, 0)
        for starts, stops in spans_of(division, corpus, (share,)):
            held["size"] += int((stops - starts).sum())
            sought = {name: tokens for name, tokens in counted.items() if totals[name]}
            for ids in corpus.ids_in(starts, stops) if sought else ():
                held |= {name: held[name] + count_in(ids, tokens) for name, tokens in sought.items()}
            held["records"] += _ends_in(corpus, starts, stops) if is_running and "special" in sought else len(starts)
        held["special"] = max(held["special"] - frames * held["records"], 0)
        shares.append(held)
    shares[0] = {name: total - shares[1][name] - shares[2][name] for name, total in totals.items()}
    if isinstance(division, HeldOut):
        each = len(corpus.prefix) - (corpus.frame_size > 0)  # a record's first token is no target
        return [Counts(s["records"], s["size"] + each * s["records"], s["unknown"], s["special"]) for s in shares]
    if corpus.ids[-1:][0] != tokenizer.line_end_id:
        shares[division.shares[np.flatnonzero(np.diff(division.offsets))[-1]]]["lines"] += 1
    # A stretch from the middle of one document has no EOS to count.
    return [Counts(max(s["lines"], min(s["size"], 1)), s["size"], s["unknown"], s["special"]) for s in shares]


def _ends_in(corpus: Corpus, starts: Array, stops: Array) -> int:
    """How many documents of running text end in those spans."""
    count = 0
    for first in range(0, len(corpus), _RECORDS_AT_ONCE):
        ends = np.add(*corpus.bounds(np.arange(first, min(first + _RECORDS_AT_ONCE, len(corpus)))))
        count += int((ends.searchsorted(stops, "right") - ends.searchsorted(starts, "right")).sum())
    return count
