"""The data files of char-rnn, SCRNNs, Billion Words and MIXER, told apart by what they hold."""

from collections.abc import Iterator, Sequence

import numpy as np

from ...basics.arrays import Array, run_offsets
from ...basics.errors import DataError
from ..files import File
from ..source import BLOCK_IDS, IdBlock, IdSource, IdSpace, not_pairs
from .contents import all_tensors, check_eos, load_data
from .mixer import mixer_blocks
from .numbering import from_one_based, strange_places

_SENTENCES_AT_ONCE = 20_000


class Torch7File(File, IdSource):
    def blocks(self, space: IdSpace | None) -> Iterator[IdBlock]:
        """A stream of ids, or sentences that each have a BOS and an EOS."""
        content = load_data(self)
        size = space.size if space else None
        if isinstance(content, np.ndarray) and content.ndim == 1:
            yield from _stream(self, content, size)
        elif isinstance(content, np.ndarray) and content.shape[1:] == (2,):
            yield from _sentence_rows(self, content, space)
        elif isinstance(content, list) and all_tensors(content, 1):
            for start in range(0, len(content), _SENTENCES_AT_ONCE):
                sentences = content[start : start + _SENTENCES_AT_ONCE]
                ids = from_one_based(np.concatenate(sentences), self.name, size)
                yield IdBlock(ids, np.array(list(map(len, sentences))))
        else:
            raise DataError(
                f"{self.name} holds neither a stream of ids nor sentences. A dictionary goes in `vocab`, and MIXER's "
                "bins go to BinnedDataModule or ParallelDataModule."
            )

    def pair_blocks(self, target: IdSource | None, spaces: Sequence[IdSpace]) -> Iterator[list[IdBlock]]:
        if not isinstance(target, Torch7File | None):
            raise not_pairs(target)
        return mixer_blocks([self] if target is None else [self, target], spaces)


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


def _sentence_rows(file: File, rows: Array, space: IdSpace | None) -> Iterator[IdBlock]:
    """Billion Words: each row is where its sentence starts, and an id. BOS tokens aren't stored."""
    if space is None or space.bos is None:
        raise DataError(f'{file.name} needs the BOS of its dictionary. Pass vocab="word_map.th7".')
    start = 0
    while start < len(rows):
        stop = min(start + BLOCK_IDS, len(rows))
        while stop < len(rows) and rows[stop, 0] == rows[stop - 1, 0]:
            stop += 1
        offsets = run_offsets(rows[start:stop, 0])
        ids = from_one_based(rows[start:stop, 1], file.name, space.size)
        check_eos(file, ids[offsets[1:] - 1], space.eos)
        yield IdBlock(np.insert(ids, offsets[:-1], space.bos), np.diff(offsets) + 1)
        start = stop
