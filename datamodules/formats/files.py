"""A file as a source: its bytes, and its parts."""

from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, Self, TypeVar

from ..basics.cache import Cache, is_settled, stamp_of
from ..basics.entries import EntryWriter, hash_file
from ..basics.errors import DataError
from ..basics.progress import on_bytes_read
from . import addresses
from .archives import Member
from .compression import DECOMPRESSORS
from .source import BLOCK_BYTES, Cutter, Source

Format = TypeVar("Format", bound="File")
Span = tuple[int, int]
# Smaller files are hashed faster than a note about them is read.
_NOTED_SIZE = 1 << 18


@dataclass(frozen=True)
class File(Source):
    """A file on this machine, with the name that the user knows it by."""

    path: Path
    extension: str
    """In lower case, without that of a compression."""
    compression: str | None
    stamp: list[int] = field(repr=False)
    cache: Cache = field(repr=False)
    span: Span | None = None
    """For a part of the file, its bytes."""
    member: Member | None = None
    """If it lies in an archive, which the path and the stamp are then those of."""

    @property
    def is_plain(self) -> bool:
        """Whether its content lies at its path as it is."""
        return not (self.compression or self.member)

    @property
    def is_on_disk(self) -> bool:
        return True

    @property
    def stream(self) -> object:
        return self.member and self.member.archive.compression and self.member.archive

    @property
    def key(self) -> list[object]:
        return [*super().key, self.compression, self.starts_file, self.ends_file]

    @property
    def origin(self) -> str:
        return self.name if addresses.is_address(self.name) else str(self.path)

    @property
    def has_changed(self) -> bool:
        try:
            return stamp_of(self.path) != self.stamp
        except FileNotFoundError:
            return False

    @property
    def starts_file(self) -> bool:
        return self.span is None or self.span[0] == 0

    @property
    def ends_file(self) -> bool:
        return self.span is None or self.span[1] == self.stamp[0]

    @property
    def whole(self) -> Self:
        return self._part(None, "") if self.span else self

    def read_as(self, format: type[Format], **changes: Any) -> Format:
        return format(**vars(self) | changes)

    def parts(self, cutter: Cutter | None) -> list[Self]:
        """They are noted, and found anew only when the file's stamp has changed."""
        if self.member:
            return [self]
        was_settled = is_settled(self.stamp)
        try:
            spans: list[Any] = self._spans(cutter) if self.size >= _NOTED_SIZE else []
            found = [(span, hash_file(self.path, *span or ())) for span in spans or [None]]
        except OSError as error:
            raise unreadable(self.name, error) from error
        if was_settled and self.size >= _NOTED_SIZE:
            self.cache.note(self._subject(cutter), self.stamp, found)
        return [self._part(span, digest) for span, digest in found]

    def known_parts(self, cutter: Cutter | None) -> list[Self] | None:
        if self.size < _NOTED_SIZE or self.member:
            return self.parts(cutter)
        found = self.cache.noted(self._subject(cutter), self.stamp)
        return found and [self._part(span and tuple(span), digest) for span, digest in found]

    def line(self, number: int) -> int:
        if self.span is None:
            return number
        return number + sum(block.count(b"\n") for block in self._part((0, self.span[0]), "").byte_blocks())

    def _spans(self, cutter: Cutter | None) -> list[Span]:
        """Its parts' bytes, if it can be cut."""
        return []

    def _subject(self, cutter: Cutter | None) -> object:
        return [str(self.path), type(self).__name__, repr(self.reading), cutter and cutter.key]

    def _part(self, span: Any, digest: str) -> Self:
        return self.read_as(type(self), span=span, digest=digest, size=span[1] - span[0] if span else self.stamp[0])

    def byte_blocks(self) -> Iterator[bytes]:
        """The content, decompressed."""
        report = on_bytes_read.get()
        with self._raw() as raw:
            done, left = raw.seek(self.span[0]) if self.span else 0, self.size
            file = DECOMPRESSORS[self.compression](raw) if self.compression else raw
            while left and (block := file.read(min(BLOCK_BYTES, left) if self.is_plain else BLOCK_BYTES)):
                report((place := raw.tell()) - done)
                done, left = place, left - len(block) * self.is_plain
                yield block

    @contextmanager
    def seekable(self) -> Iterator[Any]:
        """A path or an open file, for libraries that take either."""
        if self.member and not self.compression:
            with self._raw() as raw:
                yield raw
        else:
            yield str(self.seekable_path())

    @contextmanager
    def _raw(self) -> Iterator[IO[bytes]]:
        try:
            with self.member.open() if self.member else open(self.path, "rb", buffering=0) as raw:
                yield raw
        except (DataError, CancelledError):
            raise
        except Exception as error:  # each decompressor has exceptions of its own
            if isinstance(error, OSError) and error.strerror:
                raise unreadable(self.name, error) from error
            raise DataError(
                f"{self.name} can't be read{f' as {self.compression}' * bool(self.compression)}: {error}. "
                "It may be cut short or misnamed; get a whole copy."
            ) from error

    def seekable_path(self) -> Path:
        """A path for formats that can't be streamed: the file itself, or a decompressed copy in the cache."""
        if self.is_plain:
            return self.path

        def decompress(writer: EntryWriter) -> dict[str, Any]:
            writer.append("file", b"")
            for block in self.byte_blocks():
                writer.append("file", block)
            return {"holds": "decompressed copy", "sources": [self.origin]}

        plain = File(**{name: getattr(self, name) for name in File.__dataclass_fields__}).whole
        (whole,) = plain.known_parts(None) or plain.parts(None)
        return self.cache.entry(["decompressed", whole.digest], decompress).folder / "file"


def unreadable(name: str, error: OSError) -> DataError:
    return DataError(f"{name} can't be read: {error.strerror}. Check its permissions, and that every worker sees it.")
