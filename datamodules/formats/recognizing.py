"""Tells what a file is that is no text, so that the error can name the true cause."""

import codecs

from ..basics.errors import DataError

_LFS_POINTER = b"version https://git-lfs.github.com/spec/"
LFS_POINTER_SIZES = range(100, 200)
_LEAVE_OUT = "Leave it out, as with a glob such as folder/*.txt."
_SIGNATURES: dict[tuple[bytes, ...], tuple[str, str]] = {
    (b"\x89PNG", b"\xff\xd8\xff", b"GIF8", b"II*\0", b"MM\0*"): ("a picture", _LEAVE_OUT),
    (b"RIFF", b"OggS", b"fLaC", b"ID3"): ("sound, video or a picture", _LEAVE_OUT),
    (b"%PDF", b"\xd0\xcf\x11\xe0"): ("a document", "Export it as text or CSV."),
    (b"PK\3\4",): ("a zip archive or an office document", "End an archive's name in .zip, and export a document."),
    (b"7z\xbc\xaf", b"Rar!", b"\x1f\x9d"): ("an archive of a kind that isn't read", "Unpack it."),
    (b"\x1f\x8b",): ("compressed with gzip", "End its name in .gz."),
    (b"BZh",): ("compressed with bzip2", "End its name in .bz2."),
    (b"\xfd7zXZ",): ("compressed with xz", "End its name in .xz."),
    (b"\x28\xb5\x2f\xfd",): ("compressed with zstd", "End its name in .zst."),
    (b"\x04\x22\x4d\x18",): ("compressed with lz4", "End its name in .lz4."),
    (b"PAR1",): ("a Parquet file", 'Pass format="parquet".'),
    (b"ARROW1", b"\xff\xff\xff\xff"): ("an Arrow file", 'Pass format="arrow".'),
    (b"\x93NUMPY",): ("a numpy array", 'Pass format="ids".'),
    (b"\x89HDF",): ("an HDF5 file", "End its name in .hdf5."),
    (b"MMIDIDX", b"TNTIDX"): ("an index of Megatron or fairseq", "Pass the .bin file that it belongs to."),
    (b"SQLite format",): ("an SQLite database", "Export its table as CSV."),
    (b"\x80\2", b"\x80\3", b"\x80\4", b"\x80\5"): ("a Python pickle", "Save its content as text, JSON Lines or .npy."),
}
_CONTROLS = bytes([*range(9), *range(14, 27), *range(28, 32)])  # but white space, and the escape of colours
_SAMPLE_BYTES = 8192


def check_is_no_pointer(name: str, content: bytes) -> None:
    if content.startswith(_LFS_POINTER):
        raise DataError(f"{name} is a Git LFS pointer, not the file itself. Run `git lfs pull` in its repository.")


def check_is_text(name: str, opening: bytes, encoding: str, *, is_decodable: bool = True) -> None:
    """A few NULs or other controls are allowed, as text from the web has them."""
    sample = opening[:_SAMPLE_BYTES]
    controls = len(sample) - len(sample.translate(None, _CONTROLS))
    if is_decodable and (not controls or codecs.lookup(encoding).name.startswith(("utf-16", "utf-32"))):
        return
    check_is_no_pointer(name, sample)
    for signatures, (what, remedy) in _SIGNATURES.items():
        if sample.startswith(signatures) and (b"\0" in sample or not is_decodable):
            raise DataError(f"{name} is {what}, not text. {remedy}")
    if sample.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return
    if (wide := _wide_encoding(sample)) and codecs.lookup(encoding).name != wide:
        raise DataError(f'{name} seems to be {wide[:6].upper()} with no byte order mark. Pass encoding="{wide}".')
    is_utf8 = "\ufffd" not in sample.decode(errors="replace")[:-1]
    if not wide and controls > max(len(sample) / (4 if is_utf8 else 20), 4):
        raise DataError(
            f'{name} is a binary file, not text. If it holds ids, pass format="ids". Otherwise leave it out.'
        )


def _wide_encoding(sample: bytes) -> str | None:
    """Most characters' high bytes are then controls: NUL for Latin letters and spaces, 4 for Cyrillic."""
    for encoding, width, high in ("utf-32-le", 4, 2), ("utf-32-be", 4, 1), ("utf-16-le", 2, 1), ("utf-16-be", 2, 0):
        highs = sample[high::width]
        controls, is_low = len(highs) - len(highs.translate(None, _CONTROLS)), max(highs, default=0) <= 0x20
        if len(sample) % width == 0 and controls >= max(len(highs) * (0.05 if is_low else 0.3), 2):
            text = sample.decode(encoding, "replace")[:-1]
            if "\ufffd" not in text and "".join(text.split()).isprintable():
                return encoding
    return None
