"""The job that turns some text into a shard of ids; or, for a vocabulary that is yet to be fitted, into a draft."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from itertools import tee
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from ..basics.arrays import Array
from ..basics.entries import EntryWriter
from ..basics.runs import framed
from ..basics.threads import grouped, map_ahead
from ..formats.blocks import TextBlock
from ..formats.source import Stretch, TextSource
from ..formats.tables import Columns, Table
from ..tokenizing.scanning import Cut, Scanner
from ..tokenizing.symbols import SymbolTokenizer
from .drafts import DraftWriter
from .jobs import Job, Lent
from .keys import keys_of_texts
from .shards import SideWriter, tokens_counted

REFERENCES = "references"


@dataclass(frozen=True)
class Scan:
    """How one side's text becomes numbers. It also tells where running text may be cut."""

    lent: Lent
    after: tuple[int, ...]
    """What is stored after each record or document."""
    is_draft: bool = False

    @property
    def key(self) -> object:
        return [self.lent.tokenizer.encoding_key, self.after, self.is_draft]

    def last_cut(self, data: bytes) -> Cut | None:
        return self.lent.tokenizer.last_cut(data)

    def scanner(self, *, running: bool) -> Scanner:
        tokenizer = self.lent.tokenizer
        if self.is_draft and isinstance(tokenizer, SymbolTokenizer):
            return tokenizer.code_scanner(running=running)
        return tokenizer.scanner(running=running)


class Manner(NamedTuple):
    """How the sources are read."""

    running: bool = False
    ends_last_line: bool = False
    aligned: bool = False
    """Whether the records are matched with others by number."""
    is_target: bool = False
    """Whether the last side is that of the targets, whose text is kept for scoring."""


class Unscanned(NamedTuple):
    """A block for each side, on its way to the scanners."""

    sides: Columns
    ends: Array | None = None
    """In running text, which of the texts end a document."""
    keys: Array | None = None
    references: TextBlock | None = None
    has_spaces: bool = False


@dataclass(frozen=True)
class TextJob(Job):
    sources: Sequence[TextSource]
    scans: Sequence[Scan]
    manner: Manner
    keeps_spaces: bool = False
    """A text of white space alone is an empty record, but a document like any other."""
    is_particular: bool = False
    """Whether that is part of its key. Records and documents share a shard that has no such text."""

    def recipe(self) -> object:
        count = len(self.scans)
        sources = [[each.key, each.context(count) if isinstance(each, Table) else None] for each in self.sources]
        options = [asdict(self.sources[0].reading), self.manner, self.is_particular and [self.keeps_spaces]]
        return ["text", sources, [scan.key for scan in self.scans], options]

    def build(self, writer: EntryWriter) -> dict[str, Any]:
        scanners = [scan.scanner(running=self.manner.running) for scan in self.scans]
        sides = [
            DraftWriter(writer, side, scanners[side])
            if scan.is_draft
            else SideWriter(writer, side, tokens_counted(scan.lent.tokenizer))
            for side, scan in enumerate(self.scans)
        ]
        references = SideWriter(writer, REFERENCES, {}) if self.manner.is_target else None
        tallies: list[list[int]] = []
        has_spaces = False
        writer.append("keys", b"")
        texts = self._running_text(scanners[0]) if self.manner.running else self._records(scanners[0], tallies)
        for block, scanned in self._scanned(texts, scanners):
            for side, scan, runs in zip(sides, self.scans, scanned, strict=True):
                values, offsets = framed(runs, (), scan.after, block.ends) if scan.after else runs
                side.append(values, offsets[1:] if block.ends is None else offsets[1:][block.ends & bool(scan.after)])
            if block.keys is not None:
                writer.append("keys", block.keys)
            if references and block.references is not None:
                references.append(block.references.data, block.references.offsets[1:])
            has_spaces |= block.has_spaces
        return {
            "holds": self.scans[0].lent.tokenizer.kind + (" draft" if self.scans[0].is_draft else " ids"),
            "sides": dict(enumerate(side.facts() for side in sides))
            | ({REFERENCES: references.facts()} if references else {}),
            "tallies": tallies,
            "kept_spaces": self.keeps_spaces if has_spaces else None,
        }

    def _scanned(self, blocks: Iterator[Unscanned], scanners: list[Scanner]) -> Iterator[tuple[Unscanned, Any]]:
        """Each block, less its texts, with every side's numbers."""
        waiting: deque[Unscanned] = deque()

        def noted(texts: Unscanned) -> Columns:
            waiting.append(texts._replace(sides=[]))
            return texts.sides

        columns = map(noted, blocks)
        copies = tee(columns, len(scanners)) if len(scanners) > 1 else [columns]
        name = self.sources[0].name + (" or a file after it" if self.sources[1:] else "")
        scanned = [each.scan(map(itemgetter(side), copies[side]), name) for side, each in enumerate(scanners)]
        return ((waiting.popleft(), runs) for runs in zip(*scanned, strict=True))

    def _running_text(self, scanner: Scanner) -> Iterator[Unscanned]:
        def stretches_of(source: TextSource) -> Iterator[Stretch]:
            end_last_line = self.manner.ends_last_line or source is not self.sources[-1]
            stretches = source.running_text(documents=bool(self.scans[0].after), end_last_line=end_last_line)
            return scanner.recut(stretches, source.name)

        stretches = (stretch for source in self.sources for stretch in stretches_of(source))
        for group in grouped(stretches, lambda stretch: _size_of([stretch.block]), scanner.block_bytes):
            ends = [each.ends_documents and not each.is_open for each in group]
            block = TextBlock.joined([stretch.block for stretch in group])
            yield Unscanned([block], np.repeat(ends, [len(each.block) for each in group]))

    def _records(self, scanner: Scanner, tallies: list[list[int]]) -> Iterator[Unscanned]:
        def prepared(group: list[Columns]) -> Unscanned:
            sides = [TextBlock.joined(blocks) for blocks in zip(*group, strict=True)]
            keys = None if self.manner.is_target and len(sides) == 1 else keys_of_texts(sides[0])
            spaces = [np.flatnonzero(block.blank() & (block.sizes > 0)) for block in sides]
            emptied = (block.with_texts(each, [""] * len(each)) for block, each in zip(sides, spaces, strict=True))
            references = sides[-1] if self.manner.is_target else None
            return Unscanned(
                sides if self.keeps_spaces else list(emptied), None, keys, references, any(map(len, spaces))
            )

        return map_ahead(prepared, grouped(self._columns(tallies), _size_of, scanner.block_bytes))

    def _columns(self, tallies: list[list[int]]) -> Iterator[Columns]:
        """For one side of pairs, `tallies` gets each source's number of records, and of blank ones at its end."""
        if len(self.scans) == 2:
            yield from (columns for source in self.sources for columns in source.pairs())
        elif not self.manner.aligned:
            yield from ([block] for block in type(self.sources[0]).blocks_of(self.sources))
        else:
            for source in self.sources:
                count = filled = 0
                for block in source.blocks(aligned=True):
                    if len(texts := np.flatnonzero(~block.blank())):
                        filled = count + int(texts[-1]) + 1
                    count += len(block)
                    yield [block]
                tallies.append([count, count - filled])


def _size_of(columns: Columns) -> int:
    return max(len(block.data) + 8 * len(block) for block in columns)
