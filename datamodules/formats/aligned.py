"""The two sides of pairs, which go line by line."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ..basics.errors import DataError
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
