"""The two sides of pairs, which go line by line."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import reduce
from operator import and_
from typing import Any, NamedTuple

from ..basics.errors import DataError
from .compression import DECOMPRESSORS
from .source import Source, names_of

SIDES = ("source", "target")


class Tally(NamedTuple):
    """How many records some sources have, and how many blank ones they end with."""

    sources: Sequence[Source]
    records: int
    blank_at_end: int


def by_side(option: str, mapping: Mapping[str, Any], needed: tuple[str, ...]) -> list[Any]:
    if not set(needed) <= set(mapping) <= set(SIDES):
        raise DataError(f"`{option}` must have the keys {' and '.join(needed)}, but has {list(mapping)}.")
    return [mapping[side] for side in needed]


def paired_by_name(sources: list[Source], targets: list[Source]) -> list[Source]:
    """The targets in the order of their sources, for two sides that were each found by a folder or a glob."""
    if min(len(sources), len(targets)) == 1:
        return targets
    own, theirs = _distinguishing(sources), _distinguishing(targets)
    by_name = dict(zip(theirs, targets, strict=True))
    if sorted(own) != sorted(by_name) or len(by_name) < len(targets):
        pairs = zip([*own, *theirs], [*sources, *targets], strict=True)
        lone = next((file for name, file in pairs if (name in own) != (name in by_name)), sources[0])
        raise DataError(
            f"The files of the two sides can't be paired by their names: {lone.name} has no clear partner. "
            "Name them alike, or list each side's files in the same order."
        )
    return [by_name[name] for name in own]


def _distinguishing(files: list[Source]) -> list[tuple[str, ...]]:
    """Each name's words and numbers, less those that all have, such as the folder and the language."""
    names = [[word for word in re.findall(r"\d+|[^\W\d_]+", file.name) if word not in DECOMPRESSORS] for file in files]
    common = reduce(and_, map(Counter, names))
    for words in names:
        for word in common.elements():
            words.remove(word)
    return list(map(tuple, names))


def in_all(tallies: Sequence[Tally], sources: Sequence[Source]) -> Tally:
    blank = 0
    for tally in tallies:
        blank = tally.blank_at_end + blank * (tally.blank_at_end == tally.records)
    return Tally(sources, sum(tally.records for tally in tallies), blank)


def surplus_of(sides: Sequence[Sequence[Tally]]) -> list[list[range]]:
    """For each side, its blank records that have no partner. Any others without one are an error."""
    if len(sides[0]) != len(sides[1]):  # else file by file, so that two opposite faults can't cancel out
        sides = [[in_all(side, [source for tally in side for source in tally.sources])] for side in sides]
    surplus: list[list[range]] = [[], []]
    passed = [0, 0]
    for source, target in zip(*sides, strict=True):
        paired = min(source.records, target.records)
        for side, tally in enumerate((source, target)):
            if tally.records - paired > tally.blank_at_end:
                raise DataError(
                    f"{names_of(source.sources)} has {source.records:,} lines, but {names_of(target.sources)} has "
                    f"{target.records:,}. Line n of one must translate line n of the other: realign them."
                )
            if tally.records > paired:
                surplus[side].append(range(passed[side] + paired, passed[side] + tally.records))
            passed[side] += tally.records
    return surplus
