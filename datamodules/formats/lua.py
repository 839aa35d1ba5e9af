"""The data files of char-rnn, SCRNNs, Billion Words and MIXER, told apart by what they hold."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ..arrays import Array, offsets_of, places_in_runs, run_offsets
from ..cache import Cache
from ..errors import DataError
from ..tokenizing.base import Tokenizer
from . import torch7
from .ids import BLOCK_IDS, IdBlock, from_one_based, strange_places
from .sources import File

_SENTENCES_AT_ONCE = 20_000


def lua_blocks(file: File, tokenizer: Tokenizer | None, cache: Cache) -> Iterator[IdBlock]:
    """A stream of ids, or sentences that each have a start mark and an end mark."""
    content = _load(file, cache)
    size = tokenizer.vocab_size if tokenizer else None
    if isinstance(content, np.ndarray) and content.ndim == 1:
        yield from _stream(file, content, size)
    elif isinstance(content, np.ndarray) and content.shape[1:] == (2,):
        yield from _sentence_rows(file, content, tokenizer)
    elif isinstance(content, list) and _all_tensors(content, 1):
        for start in range(0, len(content), _SENTENCES_AT_ONCE):
            sentences = content[start : start + _SENTENCES_AT_ONCE]
            ids = from_one_based(np.concatenate(sentences), file.name, size)
            yield IdBlock(ids, np.array(list(map(len, sentences))))
    else:
        raise DataError(
            f"{file.name} holds neither a stream of ids nor sentences. A dictionary goes in `vocab`, and MIXER's "
            "bins go to BinnedDataModule or ParallelDataModule."
        )


def mixer_blocks(files: Sequence[File], tokenizers: Sequence[Tokenizer], cache: Cache) -> Iterator[list[IdBlock]]:
    """A sources file, with or without its targets file, bin by bin from the shortest."""
    source_bins, *target_bins = (_bins(file, cache) for file in files)
    if target_bins and source_bins.keys() != target_bins[0].keys():
        raise _mismatched(files, "their bins differ")
    for width, sources in sorted(source_bins.items()):
        if sources.shape[1] != width:
            raise DataError(f"{files[0].name} isn't a MIXER sources file. Check that the sides aren't swapped.")
        ids = from_one_based(sources.ravel(), files[0].name, tokenizers[0].vocab_size).reshape(sources.shape)
        _expect(files[0], ids[:, -1], tokenizers[0].eos_id)
        framed = np.insert(ids, 0, tokenizers[0].marks["bos"], axis=1)
        blocks = [IdBlock(framed.ravel(), np.full(len(ids), width + 1))]
        for bins in target_bins:
            blocks.append(_mixer_targets(files, bins[width], len(ids), tokenizers[1]))
        yield blocks


def _load(file: File, cache: Cache) -> Any:
    path = file.seekable_path(cache)
    content = torch7.load(path, name=file.name)
    if isinstance(content, dict) and list(content) and set(content) == set(range(1, len(content) + 1)):
        listed = [content[key] for key in sorted(content)]
        content = listed if _all_tensors(listed, 1) else content
    parts = content.values() if isinstance(content, dict) else content if isinstance(content, list) else [content]
    # Views can overlap, so a small file could otherwise ask for any amount of memory.
    if sum(part.size for part in parts if isinstance(part, np.ndarray)) > 4 * path.stat().st_size:
        raise DataError(f"{file.name} has tensors far larger than the file. Save contiguous copies of them.")
    return content


def _all_tensors(items: Any, dimensions: int) -> bool:
    return all(isinstance(item, np.ndarray) and item.ndim == dimensions for item in items)


def _stream(file: File, stored: Array, size: int | None) -> Iterator[IdBlock]:
    if stored.dtype == np.float64 and len(strange := strange_places(stored[-BLOCK_IDS:], size)):
        tail = min(len(stored), BLOCK_IDS) - strange[0]
        if len(strange) > 0.9 * tail and tail < len(stored):
            raise DataError(
                f"{file.name} ends in {tail:,} values that aren't ids of the dictionary, such as {stored[-tail]}. "
                "SCRNNs' tokenizer leaves one such value for each line when eos is off. Tokenize again with eos on, "
                "or cut them off: np.save('ids.npy', torch7.load(path)[:-lines].astype('int64') - 1)."
            )
    for start in range(0, len(stored), BLOCK_IDS):
        yield IdBlock(from_one_based(stored[start : start + BLOCK_IDS], file.name, size))


def _sentence_rows(file: File, rows: Array, tokenizer: Tokenizer | None) -> Iterator[IdBlock]:
    """Billion Words: each row is where its sentence starts, and an id. Start marks aren't stored."""
    if tokenizer is None or tokenizer.bos_id is None:
        raise DataError(f'{file.name} needs the start mark of its dictionary. Pass vocab="word_map.th7".')
    start = 0
    while start < len(rows):
        stop = min(start + BLOCK_IDS, len(rows))
        while stop < len(rows) and rows[stop, 0] == rows[stop - 1, 0]:
            stop += 1
        offsets = run_offsets(rows[start:stop, 0])
        ids = from_one_based(rows[start:stop, 1], file.name, tokenizer.vocab_size)
        _expect(file, ids[offsets[1:] - 1], tokenizer.eos_id)
        yield IdBlock(np.insert(ids, offsets[:-1], tokenizer.bos_id), np.diff(offsets) + 1)
        start = stop


def _bins(file: File, cache: Cache) -> Mapping[int, Array]:
    bins = _load(file, cache)
    if not (isinstance(bins, dict) and _all_tensors(bins.values(), 2) and all(type(key) is int for key in bins)):
        raise DataError(f"{file.name} holds no MIXER bins. Pass *.sources.th7 as source and *.targets.th7 as target.")
    return bins


def _mixer_targets(files: Sequence[File], rows: Array, count: int, tokenizer: Tokenizer) -> IdBlock:
    """Each row is an id, its sentence and its place there. Sentences are stored as the end mark, then the words."""
    if rows.shape[1] != 3:
        raise DataError(f"{files[1].name} isn't a MIXER targets file. Check that the sides aren't swapped.")
    offsets = run_offsets(rows[:, 1])
    lengths = np.diff(offsets)
    if not np.array_equal(np.sort(rows[offsets[:-1], 1]), np.arange(1, count + 1)):
        raise _mismatched(files, f"a bin has {count:,} sources and {len(lengths):,} targets")
    order = np.argsort(rows[offsets[:-1], 1])
    ids = from_one_based(rows[:, 0], files[1].name, tokenizer.vocab_size)
    ids = ids[np.repeat(offsets[order], lengths[order]) + places_in_runs(lengths[order])]
    offsets = offsets_of(lengths[order])
    _expect(files[1], ids[offsets[:-1]], tokenizer.eos_id)
    return IdBlock(np.insert(ids, offsets[1:], tokenizer.marks["eos"]), lengths[order] + 1)


def _mismatched(files: Sequence[File], cause: str) -> DataError:
    return DataError(f"{files[0].name} and {files[1].name} don't belong together: {cause}. Pass one split's two files.")


def _expect(file: File, marks: Array, eos: int | None) -> None:
    if np.any(marks != eos):
        raise DataError(f"{file.name} doesn't fit `vocab`: their end marks differ. Pass the dictionary made with it.")
