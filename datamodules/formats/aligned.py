"""Pairs of records, from one table or from two sides that go line by line."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

from ..basics.errors import DataError
from .blocks import TextBlock
from .source import TextSource, names_of
from .tables import Columns

SIDES = ("source", "target")


def by_side(option: str, mapping: Mapping[str, Any], needed: tuple[str, ...]) -> list[Any]:
    if not set(needed) <= set(mapping) <= set(SIDES):
        raise DataError(f"`{option}` must have the keys {' and '.join(needed)}, but has {list(mapping)}.")
    return [mapping[side] for side in needed]


def pairs_in(sides: Sequence[Sequence[TextSource]]) -> Iterator[Columns]:
    """Blocks of [sources, targets], from one list of tables or from two lists of sources."""
    if len(sides) == 1:
        for table in sides[0]:
            yield from table.pairs()
    elif len(sides[0]) == len(sides[1]):  # file by file, so that two opposite faults can't cancel out
        for source, target in zip(*sides, strict=True):
            yield from _in_step([source], [target])
    else:
        yield from _in_step(*sides)


def _in_step(sources: Sequence[TextSource], targets: Sequence[TextSource]) -> Iterator[Columns]:
    readers = [chain.from_iterable([each.blocks(aligned=True) for each in side]) for side in (sources, targets)]
    nothing = TextBlock.of([])
    waiting, paired = [nothing, nothing], 0
    while True:
        waiting = [held or next(filter(len, reader), nothing) for held, reader in zip(waiting, readers, strict=True)]
        if not (count := min(map(len, waiting))):
            break
        yield [held[:count] for held in waiting]
        waiting = [held[count:] for held in waiting]
        paired += count
    surplus = [_tally(chain([held], reader)) for held, reader in zip(waiting, readers, strict=True)]
    if any(has_text for _, has_text in surplus):
        raise DataError(
            f"{names_of(sources)} has {paired + surplus[0][0]:,} lines, but {names_of(targets)} has "
            f"{paired + surplus[1][0]:,}. Line n of one must translate line n of the other: realign them."
        )


def _tally(blocks: Iterable[TextBlock]) -> tuple[int, bool]:
    """How many records there are, and whether any isn't blank."""
    count, has_text = 0, False
    for block in blocks:
        count += len(block)
        has_text = has_text or not block.blank().all()
    return count, has_text
