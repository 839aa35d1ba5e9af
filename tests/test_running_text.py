import random
from itertools import pairwise

import numpy as np
import pytest
import torch
from support import CORPORA, WHOLE, ids_of, needs_shared, placed, texts_of, write

from seqfeed.datamodules import ChunkDataModule, DataError, StreamDataModule
from seqfeed.datamodules.basics.shuffling import shuffled_at


def numbered(cls, length, **options):
    """Token n has the id n, so a batch shows where it came from."""
    return cls(np.arange(length), **options)


def scored(loader):
    batches = list(loader)
    assert all(torch.equal(batch.inputs[batch.mask] + 1, batch.targets[batch.mask]) for batch in batches)
    return sorted(target for batch in batches for target in batch.targets[batch.mask].tolist())


def shapes(seed):
    draw = random.Random(seed)
    rows = draw.randint(1, 9)
    return draw.randint(rows + 1, 400), {"batch_size": rows, "seq_len": draw.randint(1, 30)}


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.parametrize("cls", [ChunkDataModule, StreamDataModule])
def test_every_token_but_the_first_is_its_predecessors_target_once(cls, seed):
    length, shape = shapes(seed)
    data = numbered(cls, length, val=np.arange(length), eval_batch_size=seed + 1, **shape)
    assert scored(data.train_dataloader()) == scored(data.val_dataloader()) == list(range(1, length))


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("devices", [1, 2])
def test_lanes_continue_and_reset_only_at_the_epochs_start(seed, devices):
    length, shape = shapes(seed)
    for rank in range(devices):
        data = placed(numbered(StreamDataModule, length * devices, **WHOLE, **shape), rank, devices)
        first, *others = batches = list(data.train_dataloader())
        assert first.reset[:, 0].all() and not first.reset[:, 1:].any() and not any(b.reset.any() for b in others)
        for before, after in pairwise(batches):
            assert torch.equal(before.targets[after.mask[:, 0], -1], after.inputs[after.mask[:, 0], 0])


@pytest.mark.parametrize("seed", range(20))
def test_a_stride_scores_each_target_once_with_context(seed):
    length, shape = shapes(seed)
    stride = random.Random(seed).randint(1, shape["seq_len"])
    data = numbered(ChunkDataModule, length, val=np.arange(length), eval_stride=stride, **shape)
    assert scored(data.val_dataloader()) == list(range(1, length))
    for batch in data.val_dataloader():
        context = batch.position_ids[batch.mask]
        assert (context >= batch.inputs[batch.mask].clamp(max=shape["seq_len"] - stride)).all()


@pytest.mark.parametrize("length", [7, 100, 1001])
def test_fractions_are_contiguous_and_lose_nothing(length):
    data = numbered(ChunkDataModule, length, split=(0.29, 0.5, 0.21))
    assert ids_of(data) + ids_of(data, "val") + ids_of(data, "test") == list(range(length))


def test_a_shuffled_split_deals_every_target_once_by_its_seed_alone():
    def shares(**options):
        data = numbered(ChunkDataModule, 1003, seq_len=10, batch_size=3, shuffle_split=True, **options)
        return [scored(loader) for loader in (data.train_dataloader(), data.val_dataloader(), data.test_dataloader())]

    train, val, test = shares()
    assert sorted(train + val + test) == list(range(1, 1003))
    assert val[-1] - val[0] > len(val)
    assert shares(seed=3)[1] == val != shares(split_seed=1)[1]


def test_a_given_test_leaves_its_share_in_training_and_a_given_val_all_of_it():
    assert len(ids_of(numbered(ChunkDataModule, 100, test=np.arange(5)))) == 95
    assert len(ids_of(numbered(ChunkDataModule, 100, val=np.arange(5)))) == 100


@pytest.mark.parametrize("count", [1, 2, 5, 64, 1000, 4097])
def test_a_shuffle_is_a_bijection(count):
    assert sorted(shuffled_at(np.arange(count), count, key=7)) == list(range(count))


def test_one_hot_rows_and_positions():
    batch = next(
        iter(ChunkDataModule(write("a.txt", "abcabcabc"), batch_size=2, seq_len=4, **WHOLE).train_dataloader())
    )
    assert torch.equal(batch.one_hot(4), torch.eye(4)[batch.inputs])
    assert batch.position_ids.tolist() == [[0, 1, 2, 3]] * 2
    assert batch.to("meta").one_hot(4).device.type == "meta"


def test_every_line_ends_with_a_mark_blank_ones_too():
    assert texts_of(StreamDataModule(write("a.txt", " a  b\n\n \nc"), **WHOLE)) == "a b\n\n\nc\n"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "a.txt doesn't exist"),
        ("", "a.txt is empty"),
        ("ab", "a.txt holds too little"),
        ("a" * 20, "lower `batch_size`"),
    ],
)
def test_too_little_text_says_what_to_change(content, message):
    if content is not None:
        write("a.txt", content)
    with pytest.raises(DataError, match=message):
        ChunkDataModule("a.txt").train_dataloader()


def test_a_validation_file_with_no_target_is_refused():
    with pytest.raises(DataError, match=r"v.txt has nothing to score"):
        ChunkDataModule(["abc"], val=write("v.txt", "a")).val_dataloader()


@needs_shared
def test_wikitext_has_its_published_counts(monkeypatch):
    monkeypatch.setenv("SEQFEED_CORPORA", str(CORPORA))
    summary = StreamDataModule("corpus:wikitext-2").summary()
    assert [summary[split]["tokens"] for split in ("train", "val", "test")] == [2_088_628, 217_646, 245_569]
    assert summary["vocab_size"] == 33_277 + 3
