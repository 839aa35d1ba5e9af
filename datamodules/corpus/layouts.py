"""The three shapes of a corpus, and how sources are read into each."""

from collections.abc import Iterable, Iterator, Sequence
from typing import ClassVar

import numpy as np

from ..basics.arrays import Array
from ..basics.errors import DataError
from ..formats.aligned import SIDES
from ..formats.source import IdBlock, IdSource, IdSpace, names_of, not_pairs
from ..tokenizing.base import Tokenizer
from ..tokenizing.scanning import Frame

NamedBlocks = Iterator[tuple[str, list[IdBlock]]]
"""A block for each side, with the name of the source that they come from."""


class Layout:
    name: ClassVar[str]
    has_records: ClassVar[bool] = True
    """Whether it holds records that each lie between BOS and EOS, rather than one long text."""
    sides: ClassVar[tuple[str, ...]] = ("text",)

    @property
    def has_pairs(self) -> bool:
        return len(self.sides) == 2

    def frame(self, side: int, tokenizer: Tokenizer) -> Frame:
        """The special tokens that are stored around each record, or after each document of running text."""
        return tokenizer.record_frame

    def id_blocks(self, sides: Sequence[Sequence[IdSource]], spaces: Sequence[IdSpace], count: int) -> NamedBlocks:
        """Reads `count` sides of ready-made ids. `spaces` is empty when they come without a vocabulary."""
        for source in sides[0]:
            yield from ((source.name, [block]) for block in self._blocks_of(source, spaces[0] if spaces else None))

    def _blocks_of(self, source: IdSource, space: IdSpace | None) -> Iterator[IdBlock]:
        raise NotImplementedError


class RunningText(Layout):
    name = "running text"
    has_records = False

    def frame(self, side: int, tokenizer: Tokenizer) -> Frame:
        return Frame((), (tokenizer.special_ids["eos"],)) if tokenizer.has_documents else Frame()

    def _blocks_of(self, source: IdSource, space: IdSpace | None) -> Iterator[IdBlock]:
        for block in source.blocks(space):
            if block.values.dtype.kind == "f":
                raise DataError(f"{source.name} holds floats. Pass integer ids, or give vectors to PackedDataModule.")
            yield block


class Records(Layout):
    name = "records"

    def _blocks_of(self, source: IdSource, space: IdSpace | None) -> Iterator[IdBlock]:
        return _as_records(source.blocks(space), source.name, space, whole=source.reading.record == "file")


class Pairs(Layout):
    name = "pairs"
    sides = SIDES

    def frame(self, side: int, tokenizer: Tokenizer) -> Frame:
        """A stored source begins with one more BOS, as HDF5 files' do, which batches usually leave out."""
        if side:
            return tokenizer.target_frame
        return Frame((tokenizer.special_ids["bos"], *tokenizer.source_frame.before), tokenizer.source_frame.after)

    def id_blocks(self, sides: Sequence[Sequence[IdSource]], spaces: Sequence[IdSpace], count: int) -> NamedBlocks:
        name = " with ".join(map(names_of, sides))
        if not spaces:
            raise DataError(f"{name} needs its dictionaries. Pass vocab={{'source': ..., 'target': ...}}.")
        if len(set(map(len, sides))) > 1:
            raise DataError(f"{name}: the sides have unequal numbers of files. Pass one target for each source.")
        for source, *target in zip(*sides, strict=True):
            for blocks in source.pair_blocks(target[0] if target else None, spaces):
                if len(blocks) < count:
                    raise not_pairs(source)
                yield source.name, blocks[:count]


def _as_records(blocks: Iterable[IdBlock], name: str, space: IdSpace | None, *, whole: bool) -> Iterator[IdBlock]:
    """Cut a stream after each EOS, and put BOS before each sequence; or keep it `whole`."""
    held: list[Array] = []

    def released(stream: Array) -> IdBlock:
        if whole or space is None:
            return IdBlock(stream, np.array([len(stream)]))
        starts = np.append(0, np.flatnonzero(stream[:-1] == space.eos) + 1)
        return IdBlock(np.insert(stream, starts, np.array(space.bos)), np.diff(starts, append=len(stream)) + 1)

    for block in blocks:
        if block.lengths is not None:
            yield block
        elif whole:
            held.append(block.values)
        elif space is None or space.eos is None:
            raise DataError(
                f'{name} is one stream of ids, with no EOS to cut it at. Pass its `vocab`, or record="file", '
                "or use StreamDataModule."
            )
        else:
            values = block.values.astype(np.int64)
            if cut := int(np.flatnonzero(values == space.eos).max(initial=-1)) + 1:
                yield released(np.concatenate([*held, values[:cut]]))
                held = []
            held.append(values[cut:])
    if sum(map(len, held)):
        yield released(np.concatenate(held))
