"""What a format must provide. Each format is a subclass of `TextSource`, `tables.Table` or `IdSource`."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Protocol, Self

import numpy as np

from ..basics.arrays import Array
from ..basics.errors import DataError
from .blocks import TextBlock
from .reading import Reading

BLOCK_BYTES = 1 << 20
BLOCK_IDS = 1 << 20


class Cutter(Protocol):
    """Finds where running text can be parted without changing its ids."""

    @property
    def key(self) -> object: ...

    def last_cut(self, data: bytes) -> tuple[int, int] | None:
        """Where the first part ends, and where the second begins."""


@dataclass(frozen=True)
class Source:
    """One file or Python object, or a part of a file, with the options that it is read by."""

    name: str
    digest: str
    """A hash of its content. A file has one only as one of its `parts`."""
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

    @property
    def is_on_disk(self) -> bool:
        """Whether another process can read it for itself."""
        return False

    @property
    def stream(self) -> object:
        """Anything that it can only be read through from the start. Sources that share one are read by one job."""
        return None

    def refined(self) -> "Source":
        """The same source as the class that its content calls for."""
        return self

    def parts(self, cutter: Cutter | None) -> list[Self]:
        """Sources that can be read apart, and together give this one. Without a `cutter` they hold whole records."""
        return [self]

    def known_parts(self, cutter: Cutter | None) -> list[Self] | None:
        """The same, if they can be had without much reading."""
        return self.parts(cutter)

    def line(self, number: int) -> int:
        """A line's number in the whole file, for a message."""
        return number


def origins_of(sources: Sequence[Source]) -> list[str]:
    """The first two, and how many more there are."""
    distinct = list({source.name: source for source in sources}.values())
    return [source.origin for source in distinct[:2]] + [f"and {len(distinct) - 2:,} more"] * (len(distinct) > 2)


def names_of(sources: Sequence[Source]) -> str:
    names = [source.name for source in sources]
    return " and ".join(names) if len(names) <= 2 else f"{names[0]} and {len(names) - 1:,} more files"


class Stretch(NamedTuple):
    """Some running text: whole texts, or if it `is_open`, one that the next stretch continues."""

    block: TextBlock
    is_open: bool
    ends_documents: bool = True
    """False at the end of a part of a file that goes on."""


class TextSource(Source, ABC):
    """Its text has LF for every line end."""

    @property
    def records_are_documents(self) -> bool:
        """Whether running text is made of its records, for a tokenizer that ends each document."""
        return True

    @abstractmethod
    def records(self, *, aligned: bool = False) -> Iterator[list[str]]:
        """The records, in blocks. `aligned` ones are matched with others by number, so their ends must be certain."""

    def blocks(self, *, aligned: bool = False) -> Iterator[TextBlock]:
        """The same records. A format that can make these without a string for each does so here."""
        return map(TextBlock.of, self.records(aligned=aligned))

    @classmethod
    def blocks_of(cls, sources: Sequence[Self]) -> Iterator[TextBlock]:
        """The records of several. A format whose files may be many and small joins them here."""
        return (block for source in sources for block in source.blocks())

    def pairs(self) -> Iterator[list[TextBlock]]:
        """Blocks of [sources, targets]."""
        raise DataError(f"Pairs need two sides, but {self.name} has one. Pass a source/target mapping.")

    def running_text(self, *, documents: bool, end_last_line: bool) -> Iterator[Stretch]:
        """With `documents` each record is a text, and otherwise a line."""
        return (Stretch(block if documents else block.as_lines(), is_open=False) for block in self.blocks())


class IdSpace(NamedTuple):
    """What a file of ids is checked against, and framed with: a vocabulary's size and special tokens."""

    size: int
    bos: int | None
    eos: int | None
    decoder_start: int | None


@dataclass(frozen=True)
class IdBlock:
    """Some 0-based ids (or vectors), with the lengths of the records they make up. A plain stream has none."""

    values: Array
    lengths: Array | None = None
    batch_sizes: Array | None = None
    ends: Array | None = None
    """In a stream whose file says where its records end, those of the places that lie in this block."""
    scored: Array | None = None
    """Which ids are scored as targets, if not all."""


class IdSource(Source, ABC):
    is_taken_as_given: ClassVar[bool] = False
    """Whether its records stay as they are, rather than lie between BOS and EOS."""
    has_index: ClassVar[bool] = False
    """Whether it is a stream with known `ends`, and so can be one side of pairs by itself."""

    @property
    def has_labels(self) -> bool:
        """Whether its blocks say which ids are scored."""
        return False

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
        f"{source.name} can't be read as pairs. Pass text, an HDF5 file or fairseq's data-bin; or the two files of "
        "MIXER or fairseq as {'source': ..., 'target': ...}."
    )
