"""The job that describes ready-made ids as a shard. It copies only those that can't be served where they lie."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from ..basics.arrays import Array, narrowest, offsets_of
from ..basics.entries import EntryWriter
from ..basics.errors import MAX_VOCAB, DataError
from ..formats.ids import outside_vocabulary
from ..formats.source import IdBlock, IdSource, IdSpace, not_pairs
from .jobs import Job
from .keys import KeysOfIds
from .shards import SideWriter

SCORED = "scored"


@dataclass(frozen=True)
class IdJob(Job):
    sources: Sequence[IdSource]
    """One source, or the two files of a format that must be read together."""
    sides: int
    """How many sides it has, or 0 for a single source that isn't read as pairs."""
    spaces: Sequence[IdSpace]
    """Each side's vocabulary, if there is one."""
    counted: Sequence[dict[str, list[int]]]
    has_records: bool
    copies: bool
    has_keys: bool
    """Whether its records are hashed, for a random split."""
    has_labels: bool
    """Whether any source of the corpus says which ids are scored."""

    def recipe(self) -> object:
        options = [self.sides, self.spaces, self.counted, self.has_records, self.copies, self.has_keys, self.has_labels]
        return ["ids", [source.key for source in self.sources], asdict(self.sources[0].reading), options]

    def build(self, writer: EntryWriter) -> dict[str, Any]:
        sides = [SideWriter(writer, side, each, copies=self.copies) for side, each in enumerate(self.counted)]
        keys, highest, prefix, all_end_in_eos = None, 0, None, True
        scored = SideWriter(writer, SCORED, {}) if self.has_labels else None
        writer.append("keys", b"")
        for blocks in self._blocks():
            for side, block in enumerate(blocks):
                ends = offsets_of(block.lengths)[1:] if block.lengths is not None else block.ends
                highest = max(highest, self._highest(block.values, side))
                sides[side].append(self._as_stored(block.values, side), np.zeros(0, int) if ends is None else ends)
                if scored:
                    marks = np.ones(len(block.values), bool) if block.scored is None else block.scored
                    scored.append(marks.view(np.uint8), np.zeros(0, int))
                if side or ends is None or not self.has_records:
                    continue
                prefix = self._prefix if block.lengths is None else ()
                if self.has_keys:
                    keys = keys or KeysOfIds(prefix)
                    is_own_type = block.values.dtype.kind == "f" or self.sources[0].reading.record == "file"
                    writer.append(
                        "keys", keys.ending_in(block.values if is_own_type else block.values.astype("i8"), ends)
                    )
                if self.sources[0].has_index and self.spaces:
                    all_end_in_eos &= bool((block.values[ends[ends > 0] - 1] == self.spaces[0].eos).all())
            if blocks[0].batch_sizes is not None:
                writer.append("batch_sizes", blocks[0].batch_sizes)
        return {
            "holds": "ids" if self.copies else "index of ids",
            "sides": dict(enumerate(side.facts() for side in sides)) | ({SCORED: scored.facts()} if scored else {}),
            "highest": highest,
            "prefix": prefix,
            "all_end_in_eos": all_end_in_eos,
        }

    @property
    def _prefix(self) -> tuple[int, ...]:
        """For a stream that is cut into records."""
        is_whole = self.sources[0].reading.record == "file"
        return () if is_whole or not self.spaces or self.spaces[0].bos is None else (self.spaces[0].bos,)

    def _blocks(self) -> Iterator[list[IdBlock]]:
        source, *target = self.sources
        if self.sides:
            for blocks in source.pair_blocks(target[0] if target else None, self.spaces):
                if len(blocks) < self.sides:
                    raise not_pairs(source)
                yield blocks[: self.sides]
            return
        stream = source.blocks(self.spaces[0] if self.spaces else None)
        for block in self._with_ends(stream) if self.has_records else stream:
            if block.values.dtype.kind == "f" and not self.has_records:
                raise DataError(f"{source.name} holds floats. Pass integer ids, or give vectors to PackedDataModule.")
            yield [block if self.has_records else IdBlock(block.values, scored=block.scored)]

    def _with_ends(self, blocks: Iterable[IdBlock]) -> Iterator[IdBlock]:
        """A stream without an index is cut after each EOS, or kept whole."""
        source, eos = self.sources[0], self.spaces[0].eos if self.spaces else None
        is_whole, unfinished = source.reading.record == "file", None
        for block in blocks:
            if block.lengths is not None or (block.ends is not None and not is_whole):
                yield block
                continue
            if eos is None and not is_whole:
                raise DataError(
                    f"{source.name} is one stream of ids, with no EOS to cut it at. Pass its `vocab`, or "
                    'record="file", or use StreamDataModule.'
                )
            ends = np.zeros(0, np.int64) if is_whole else np.flatnonzero(block.values == eos) + 1
            yield IdBlock(block.values, ends=ends)
            unfinished = None if len(ends) and ends[-1] == len(block.values) else block.values[:0]
        if unfinished is not None:
            yield IdBlock(unfinished, ends=np.zeros(1, np.int64))

    def _size(self, side: int) -> int:
        return self.spaces[side].size if self.spaces else self.sources[0].reading.num_ids or MAX_VOCAB

    def _highest(self, values: Array, side: int) -> int:
        if values.dtype.kind == "f":
            return 0
        lowest, highest = int(values.min(initial=0)), int(values.max(initial=0))
        if lowest < 0 or highest >= self._size(side):
            raise outside_vocabulary(self.sources[0].name, lowest if lowest < 0 else highest, self._size(side))
        return highest

    def _as_stored(self, values: Array, side: int) -> Array:
        return values.astype(narrowest(self._size(side))) if self.copies and values.dtype.kind != "f" else values
