"""What a format must provide. Each format is a subclass of `TextSource`, `tables.Table` or `IdSource`."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from ..basics.arrays import Array
from ..basics.errors import DataError
from .blocks import TextBlock
from .reading import Reading

BLOCK_BYTES = 1 << 20
BLOCK_IDS = 1 << 20


@dataclass(frozen=True)
class Source:
    """One file or Python object, with the options that it is read by. `digest` is a hash of its content."""

    name: str
    digest: str
    size: int
    reading: Reading

    @property
    def key(self) -> list[object]:
        """What decides its records. The name doesn't, so a moved file finds its cache entry."""
        return [type(self).__name__, self.digest]

    @property
    def origin(self) -> str:
        """The name, in a form that means the same from any folder."""
        return "a Python object"

    @property
    def has_changed(self) -> bool:
        return False


def names_of(sources: Sequence[Source]) -> str:
    names = [source.name for source in sources]
    return " and ".join(names) if len(names) <= 2 else f"{names[0]} and {len(names) - 1:,} more files"


class Stretch(NamedTuple):
    """Some running text: whole texts, or if it `is_open`, one that the next stretch continues."""

    block: TextBlock
    is_open: bool


class TextSource(Source, ABC):
    """Its text has LF for every line end."""

    @abstractmethod
    def records(self, *, aligned: bool = False) -> Iterator[list[str]]:
        """The records, in blocks. `aligned` ones are matched with others by number, so their ends must be certain."""

    def blocks(self, *, aligned: bool = False) -> Iterator[TextBlock]:
        """The same records. A format that can make these without a string for each does so here."""
        return map(TextBlock.of, self.records(aligned=aligned))

    def pairs(self) -> Iterator[list[TextBlock]]:
        """Blocks of [sources, targets]."""
        raise DataError(f"Pairs need two sides, but {self.name} has one. Pass a source/target mapping.")

    def running_text(self, *, documents: bool, end_last_line: bool) -> Iterator[Stretch]:
        """With `documents` each record is a text, and otherwise a line."""
        return (Stretch(block if documents else block.as_lines(), is_open=False) for block in self.blocks())

    @property
    def text_size(self) -> int | None:
        """Its bytes of text, if they are known before reading."""
        return None


class IdSpace(NamedTuple):
    """What a file of ids is checked against, and framed with: a vocabulary's size, BOS and EOS."""

    size: int
    bos: int | None
    eos: int | None


@dataclass(frozen=True)
class IdBlock:
    """Some 0-based ids (or vectors), with the lengths of the records they make up. A plain stream has none."""

    values: Array
    lengths: Array | None = None
    batch_sizes: Array | None = None


class IdSource(Source, ABC):
    is_taken_as_given: ClassVar[bool] = False
    """Whether its records stay as they are, rather than lie between BOS and EOS."""

    @abstractmethod
    def blocks(self, space: IdSpace | None) -> Iterator[IdBlock]: ...

    def pair_blocks(self, target: "IdSource | None", spaces: Sequence[IdSpace]) -> Iterator[list[IdBlock]]:
        """Blocks of [sources, targets], from this alone or with its `target`."""
        raise not_pairs(self)

    def mapped(self) -> np.memmap | None:
        """All its ids as one flat array, if they can be served from where they lie."""
        return None


def not_pairs(source: Source) -> DataError:
    return DataError(
        f"{source.name} can't be read as pairs. Pass text, an HDF5 file, or MIXER's two files as "
        "{'source': ..., 'target': ...}."
    )
