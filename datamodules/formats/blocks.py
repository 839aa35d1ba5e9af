"""Many texts as one buffer of UTF-8, which numpy, Arrow and the tokenizers all work on without a loop in Python."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..basics.arrays import Array, offsets_of
from ..basics.runs import binary_array, framed, runs_of, with_runs


class NonAscii(NamedTuple):
    """A block's characters beyond ASCII."""

    places: Array
    """Where each one's first byte lies."""
    points: Array

    def where(self, applies: Callable[[str], bool]) -> Array:
        """Which of them a test applies to. It is asked once for each distinct character."""
        table = np.zeros(int(self.points.max(initial=0)) + 1, bool)
        table[self.points] = True
        distinct = np.flatnonzero(table)
        table[distinct] = [applies(chr(point)) for point in distinct.tolist()]
        return np.flatnonzero(table[self.points]) if table.any() else distinct[:0]

    def ends(self, chosen: Array) -> Array:
        points = self.points[chosen]
        return np.asarray(self.places[chosen] + 2 + (points >= 0x800) + (points >= 0x10000))


class TextBlock:
    """Text n is `data[offsets[n]:offsets[n + 1]]`, and the offsets run from 0 to the end of the data."""

    def __init__(self, data: bytes | Array, offsets: Array | None = None) -> None:
        """Without offsets, the data is one text."""
        self.data: Array = np.frombuffer(data, np.uint8) if isinstance(data, bytes) else data
        self.offsets: Array = np.array([0, len(data)]) if offsets is None else offsets
        self._non_ascii: NonAscii | None = None

    @classmethod
    def of(cls, texts: Iterable[str]) -> "TextBlock":
        encoded = [text.encode() for text in texts]
        return cls(b"".join(encoded), offsets_of(np.fromiter(map(len, encoded), np.int64, len(encoded))))

    @classmethod
    def of_lines(cls, data: bytes) -> "TextBlock":
        """From lines that each end in LF."""
        ends = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n"))
        return cls(data.replace(b"\n", b""), np.append(0, ends - np.arange(len(ends))))

    @classmethod
    def of_arrow(cls, array: Any) -> "TextBlock":
        """From an array of strings or of bytes, without nulls."""
        return cls(*runs_of(array, np.dtype(np.uint8)))

    @classmethod
    def joined(cls, blocks: Sequence["TextBlock"]) -> "TextBlock":
        if len(blocks) == 1:
            return blocks[0]
        return cls(
            np.concatenate([each.data for each in blocks]), offsets_of(np.concatenate([each.sizes for each in blocks]))
        )

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, texts: slice) -> "TextBlock":
        first, stop, _ = texts.indices(len(self))
        offsets = self.offsets[first : stop + 1]
        return TextBlock(self.data[offsets[0] : offsets[-1]], offsets - offsets[0])

    @property
    def sizes(self) -> Array:
        return np.asarray(self.offsets[1:] - self.offsets[:-1])

    def text(self, number: int) -> str:
        return str(self.data[self.offsets[number] : self.offsets[number + 1]].data, "utf-8")

    def texts(self) -> list[str]:
        return list(self.to_arrow().to_pylist())

    def to_arrow(self) -> Any:
        import pyarrow as pa

        return binary_array(self.data, self.offsets).view(pa.large_string())

    @property
    def non_ascii(self) -> NonAscii:
        if self._non_ascii is None:
            high = np.flatnonzero(self.data >= 0x80)
            values = self.data[high]
            points = np.frombuffer(str(values.data, "utf-8").encode("utf-32-le"), "<u4")
            self._non_ascii = NonAscii(high[values >= 0xC0], points)
        return self._non_ascii

    def texts_at(self, places: Array) -> Array:
        """The numbers of the texts that hold any of these bytes, which are in order."""
        return np.flatnonzero(np.diff(np.searchsorted(places, self.offsets)))

    def holding(self, applies: Callable[[str], bool]) -> Array:
        """The numbers of the texts with a character beyond ASCII that the test applies to."""
        return self.texts_at(self.non_ascii.places[self.non_ascii.where(applies)])

    def with_texts(self, numbers: Array, texts: Iterable[str]) -> "TextBlock":
        """With other texts in those places."""
        if not len(numbers):
            return self
        others = TextBlock.of(texts)
        return TextBlock(*with_runs((self.data, self.offsets), numbers, (others.data, others.offsets)))

    def blank(self) -> Array:
        """Which texts are empty, or white space alone."""
        import pyarrow.compute as pc

        return np.asarray(pc.utf8_is_space(self.to_arrow()).to_numpy(zero_copy_only=False) | (self.sizes == 0))

    def as_lines(self) -> "TextBlock":
        """One text, in which each of these is a line."""
        return TextBlock(framed((self.data, self.offsets), (), (ord("\n"),))[0])
