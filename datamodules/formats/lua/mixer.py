"""MIXER's two files, which hold pairs in bins of one source length."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from ...basics.arrays import Array, offsets_of, places_in_runs, run_offsets
from ...basics.errors import DataError
from ..files import File
from ..source import IdBlock, IdSpace
from .contents import all_tensors, check_eos, load_data
from .numbering import from_one_based


def mixer_blocks(files: Sequence[File], spaces: Sequence[IdSpace]) -> Iterator[list[IdBlock]]:
    """A sources file, with or without its targets file, bin by bin from the shortest."""
    source_bins, *target_bins = (_bins(file) for file in files)
    if target_bins and source_bins.keys() != target_bins[0].keys():
        raise _mismatched(files, "their bins differ")
    for width, sources in sorted(source_bins.items()):
        if sources.shape[1] != width:
            raise DataError(f"{files[0].name} isn't a MIXER sources file. Check that the sides aren't swapped.")
        ids = from_one_based(sources.ravel(), files[0].name, spaces[0].size).reshape(sources.shape)
        check_eos(files[0], ids[:, -1], spaces[0].eos)
        framed = np.insert(ids, 0, np.array(spaces[0].bos), axis=1)
        blocks = [IdBlock(framed.ravel(), np.full(len(ids), width + 1))]
        for bins in target_bins:
            blocks.append(_mixer_targets(files, bins[width], len(ids), spaces[1]))
        yield blocks


def _bins(file: File) -> Mapping[int, Array]:
    bins = load_data(file)
    if not (isinstance(bins, dict) and all_tensors(bins.values(), 2) and all(type(key) is int for key in bins)):
        raise DataError(f"{file.name} holds no MIXER bins. Pass *.sources.th7 as source and *.targets.th7 as target.")
    return bins


def _mixer_targets(files: Sequence[File], rows: Array, count: int, space: IdSpace) -> IdBlock:
    """Each row is an id, its sentence and its place there. Sentences are stored as EOS, then the words."""
    if rows.shape[1] != 3:
        raise DataError(f"{files[1].name} isn't a MIXER targets file. Check that the sides aren't swapped.")
    offsets = run_offsets(rows[:, 1])
    lengths = np.diff(offsets)
    if not np.array_equal(np.sort(rows[offsets[:-1], 1]), np.arange(1, count + 1)):
        raise _mismatched(files, f"a bin has {count:,} sources and {len(lengths):,} targets")
    order = np.argsort(rows[offsets[:-1], 1])
    ids = from_one_based(rows[:, 0], files[1].name, space.size)
    ids = ids[np.repeat(offsets[order], lengths[order]) + places_in_runs(lengths[order])]
    offsets = offsets_of(lengths[order])
    check_eos(files[1], ids[offsets[:-1]], space.eos)
    return IdBlock(np.insert(ids, offsets[1:], ids[0]), lengths[order] + 1)


def _mismatched(files: Sequence[File], cause: str) -> DataError:
    return DataError(f"{files[0].name} and {files[1].name} don't belong together: {cause}. Pass one split's two files.")
