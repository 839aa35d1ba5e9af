"""Each Lua loader's files in miniature, with the batches that they must give. test_parity.py has the recorded ones."""

import numpy as np
import pytest
import torch
from support import WHOLE, sequences_in, texts_of, write, write_hdf5
from torch7_writer import Saved

from seqfeed.datamodules import (
    BinnedDataModule,
    ChunkDataModule,
    DataError,
    HDF5DataModule,
    PackedDataModule,
    StreamDataModule,
)

AS_STORED = {**WHOLE, "shuffle": False}
both_modes = pytest.mark.parametrize("ascii", [False, True])


def tensor(values, dtype):
    values = np.array(values, dtype)
    return values.ravel(), values.shape, [stride // values.itemsize for stride in values.strides], 1


def save(name, value, ascii):
    return write(name, Saved(value, ascii).data)


def dictionary(words, **fields):
    by_id = dict(enumerate(words, 1))
    return {"index_to_symbol": by_id, "index_to_freq": tensor([1] * len(words), "float64"), **fields}


@both_modes
def test_char_rnn_cuts_equal_lanes_and_continues_them(ascii):
    vocab = save("vocab.t7", {"\n": 1, "a": 2, "b": 3}, ascii)
    path = save("data.t7", tensor([2, 3, 2, 2, 1, 3, 3, 2, 3, 1, 2], "uint8"), ascii)
    data = StreamDataModule(path, vocab=vocab, batch_size=2, seq_len=2, drop_last=True, **WHOLE)
    assert texts_of(data) == "abaa\nbbab\na"
    assert [(batch.inputs.tolist(), batch.targets.tolist()) for batch in data.train_dataloader()] == [
        ([[1, 2], [2, 2]], [[2, 1], [2, 1]]),
        ([[1, 1], [1, 2]], [[1, 0], [2, 0]]),
    ]


@pytest.mark.parametrize("text", ["abcdefg", "abécde"])
def test_batcher_serves_chunks_of_bytes_one_hot(text):
    (batch,) = ChunkDataModule(
        write("a.txt", text), tokenizer="byte", batch_size=2, seq_len=3, **AS_STORED
    ).train_dataloader()
    assert torch.equal(batch.one_hot(256).flatten(0, 1), torch.eye(256)[list(text.encode()[:6])])


@both_modes
def test_scrnn_lanes_end_narrow_and_its_garbage_is_refused(ascii):
    vocab = save("words.th7", dictionary(["<unk>", "</s>", "a", "b"], separatorIndex=2), ascii)
    ids = [3, 4, 2, 4, 1, 2, 3, 3, 2]
    data = StreamDataModule(
        save("a.th7", tensor(ids, "float64"), ascii), vocab=vocab, batch_size=2, seq_len=2, drop_last=True, **WHOLE
    )
    assert texts_of(data) == "a b\nb <unk>\na a\n"
    assert [batch.inputs.tolist() for batch in data.train_dataloader()] == [[[2, 3], [0, 1]], [[1], [2]]]
    with pytest.raises(DataError, match=r"ends in 2 values.*eos"):
        StreamDataModule(save("b.th7", tensor([*ids, 0, 0], "float64"), ascii), vocab=vocab).prepare_data()


@both_modes
def test_billion_words_gets_its_start_tokens_and_separators(ascii):
    vocab = save("word_map.th7", {1: "<S>", 2: "</S>", 3: "<UNK>", 4: "a", 5: "b"}, ascii)
    rows = save("data.th7", tensor([[1, 4], [1, 5], [1, 2], [4, 5], [4, 2]], "int32"), ascii)
    listed = save("data.cache.t7", {1: tensor([1, 4, 5, 2], "int32"), 2: tensor([1, 5, 2], "int32")}, ascii)
    for path in rows, listed:
        (batch,) = PackedDataModule(
            path, vocab=vocab, separator=True, batch_size=1, seq_len=7, **AS_STORED
        ).train_dataloader()
        assert (batch.inputs.tolist(), batch.targets.tolist()) == (
            [[5, 0, 3, 4, 5, 0, 4]],
            [[-100, 3, 4, 1, -100, 4, 1]],
        )
        assert sequences_in([batch]) == [[(0, 3), (3, 4), (4, 1)], [(0, 4), (4, 1)]]


@both_modes
def test_mixer_gives_each_bin_step_by_step(ascii):
    words = save("dict.th7", dictionary(["<unk>", "</s>", "a", "b"], separatorIndex=2, nwords=4), ascii)
    sources = {2: tensor([[3, 2], [4, 2]], "int64"), 3: tensor([[4, 3, 2]], "int64")}
    targets = {
        2: tensor([[2, 1, 1], [4, 1, 2], [4, 1, 3], [2, 2, 1], [3, 2, 2]], "int64"),
        3: tensor([[2, 1, 1], [3, 1, 2]], "int64"),
    }
    files = {"source": save("a.sources.th7", sources, ascii), "target": save("a.targets.th7", targets, ascii)}
    vocab = dict.fromkeys(files, words)
    short, long = (batch.per_step() for batch in BinnedDataModule(files, vocab=vocab, **AS_STORED).train_dataloader())
    assert (short.target.tolist(), short.labels.tolist()) == ([[1, 1], [3, 2], [3, 4]], [[3, 2], [3, 1], [1, -100]])
    assert short.source.tolist() == [[[2, 1], [3, 1]]] * 3 and long.positions.tolist() == [[[0, 1, 2]]] * 2
    with pytest.raises(DataError, match="swapped"):
        BinnedDataModule({"source": files["target"], "target": files["source"]}, vocab=vocab).prepare_data()


def test_seq2seq_attn_keeps_its_stored_batches():
    vocab = write_hdf5("a.hdf5", ["w1", "w2 w3", "w4", "w5"], ["w6 w7", "w8", "w9", "w0"], rows=2)
    batches = HDF5DataModule("a.hdf5", vocab=vocab, **AS_STORED).train_dataloader()
    assert [(batch.source.tolist(), batch.targets.tolist()) for batch in batches] == [
        ([[5], [8]], [[10, 11, 3], [13, 3, -100]]),
        ([[9]], [[4, 3]]),
        ([[6, 7]], [[12, 3]]),
    ]
