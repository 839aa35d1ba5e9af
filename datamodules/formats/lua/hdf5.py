"""seq2seq-attn's HDF5 files, read in slices."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ...basics.arrays import Array, offsets_of
from ...basics.errors import DataError
from ..files import File
from ..source import BLOCK_IDS, IdBlock, IdSource, IdSpace, not_pairs
from .numbering import from_one_based

_PADDING = 1
_DIMENSIONS = {"source": 2, "target": 2, "target_l_all": 1, "batch_idx": 1, "batch_l": 1, "batch_w": 1}


class Hdf5File(File, IdSource):
    def blocks(self, space: IdSpace | None) -> Iterator[IdBlock]:
        raise DataError(f"{self.name} is an HDF5 file of pairs. Open it with HDF5DataModule.")

    def pair_blocks(self, target: IdSource | None, spaces: Sequence[IdSpace]) -> Iterator[list[IdBlock]]:
        """Each block holds whole stored batches, and each sentence lies between BOS and EOS."""
        import h5py

        if target is not None:
            raise not_pairs(self)
        try:
            with h5py.File(self.seekable_path(), "r") as stored:
                _check_datasets(self, stored, spaces)
                yield from _blocks(self, stored, spaces)
        except OSError as error:
            raise DataError(f"{self.name} can't be read as HDF5: {error}. Get a whole copy.") from error


def _check_datasets(file: File, stored: Any, spaces: Sequence[IdSpace]) -> None:
    for name, dimensions in _DIMENSIONS.items():
        if getattr(stored.get(name), "ndim", None) != dimensions or stored[name].dtype.kind not in "iuf":
            raise DataError(
                f"{file.name} has no {dimensions}-dimensional dataset {name!r}; it has {sorted(stored)}. "
                "Pass a file written by seq2seq-attn's preprocessor."
            )
    for side, space in zip(("source", "target"), spaces, strict=True):
        if f"{side}_size" in stored and (size := int(np.ravel(stored[f"{side}_size"])[0])) != space.size:
            raise DataError(
                f"{file.name} was made with a {side} dictionary of {size:,} words, but the one given has "
                f"{space.size:,}. Pass the .dict files made with it, each for its own side."
            )


def _blocks(file: File, stored: Any, spaces: Sequence[IdSpace]) -> Iterator[list[IdBlock]]:
    starts, sizes, widths = (stored[name][:].astype(np.int64) for name in ("batch_idx", "batch_l", "batch_w"))
    rows = {len(stored[name]) for name in ("source", "target", "target_l_all")}
    if rows == {sizes.sum() + 1}:  # forks of the preprocessor leave the last row out of their batches
        last = int(np.count_nonzero(stored["source"][-1] != _PADDING))
        starts, sizes, widths = np.append(starts, sizes.sum() + 1), np.append(sizes, 1), np.append(widths, last)
    offsets = offsets_of(sizes)
    if rows != {offsets[-1]} or len(widths) != len(sizes) or (sizes < 0).any() or (starts - 1 != offsets[:-1]).any():
        raise DataError(f"{file.name} has batches that don't cover its rows once each. Preprocess the text again.")
    at_once = max(BLOCK_IDS // max(stored["source"].shape[1] * int(sizes.max(initial=1)), 1), 1)
    for first in range(0, len(sizes), at_once):
        batches = slice(first, first + at_once)
        span = slice(offsets[first], offsets[min(first + at_once, len(sizes))])
        lengths = np.repeat(widths[batches], sizes[batches]), stored["target_l_all"][span].astype(np.int64)
        yield [
            IdBlock(_unpadded(file, stored[side][span], lengths[n], spaces[n]), lengths[n], sizes[batches])
            for n, side in enumerate(("source", "target"))
        ]


def _unpadded(file: File, rows: Array, lengths: Array, space: IdSpace) -> Array:
    if ((lengths < 2) | (lengths > rows.shape[1])).any():
        raise DataError(f"{file.name} has sentence lengths that don't fit its rows. Preprocess the text again.")
    return from_one_based(rows[np.arange(rows.shape[1]) < lengths[:, None]], file.name, space.size)
