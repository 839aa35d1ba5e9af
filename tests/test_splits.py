"""What is held out, and what must never be."""

import numpy as np
import pytest
import torch
from lightning.pytorch import Callback
from support import WHOLE, data_of, lines, model_for, sentences, texts_of, trainer_with, write, write_corpus

from seqfeed.datamodules import BinnedDataModule, ChunkDataModule, DataError, PackedDataModule, StreamDataModule
from seqfeed.datamodules.corpus import division, random_split

DISTINCT = [f"line {number}" for number in range(1700)]


@pytest.mark.parametrize("in_passes", [False, True])
def test_a_very_common_text_stays_in_training(in_passes, monkeypatch):
    monkeypatch.setattr(random_split, "_SORTED_AT_ONCE", 0 if in_passes else 10**6)
    path = write("a.txt", lines(DISTINCT + ["Thank you ."] * 300))
    for seed in range(40):
        data = PackedDataModule(path, tokenizer="byte", split_seed=seed)
        for split in "val", "test":
            assert 80 <= len(texts := texts_of(data, split)) <= 101 and "Thank you ." not in texts


def test_a_corpus_of_a_few_common_texts_is_still_divided():
    data = PackedDataModule(DISTINCT[:20] * 50)
    assert [len(set(texts_of(data, split))) for split in ("train", "val", "test")] == [18, 1, 1]


@pytest.mark.parametrize("split", [(0.9, 0.05, 0.05), (0.5, 0, 0.5), (0.9999, 0.0001, 0), (0, 0.3, 0.7)])
def test_a_split_that_is_found_in_passes_is_the_same(split, monkeypatch):
    path = write("a.txt", lines(sentences(30_000, longest=30)))
    expected = PackedDataModule(path, tokenizer="byte", split=split).part("val" if split[1] else "test").records
    monkeypatch.setattr(random_split, "_SORTED_AT_ONCE", 0)
    monkeypatch.setattr(random_split, "_KEYS_AT_ONCE", 7000)
    data = PackedDataModule(path, tokenizer="byte", split=split, cache_dir="other")
    assert len(expected) and np.array_equal(data.part("val" if split[1] else "test").records, expected)


def test_a_format_1_checkpoint_keeps_its_split_with_the_common_text_held_out():
    path = write("a.txt", lines(DISTINCT + ["Thank you ."] * 300))
    options = {
        "layout": "packed",
        "data": "",
        "batch_size x devices": 32,
        "shuffle": True,
        "seed": 0,
        "drop_last": False,
    }
    position = {"epoch": 0, "step": 0, "finished": False, "run": options}
    held_out = 0
    for seed in range(40):
        data = PackedDataModule(path, tokenizer="byte", split_seed=seed)
        with pytest.raises(DataError, match="resume"):  # the position is made up, but its split is taken first
            data.feed.load_position({"seqfeed_format": 1, "position": position})
        held_out += "Thank you ." in texts_of(data, "val")
    assert held_out


def test_a_checkpoint_moves_no_record_across_when_the_corpus_has_grown():
    data = PackedDataModule(write("a.txt", lines(DISTINCT[:300])), tokenizer="byte")
    before, trainer = (
        {split: set(texts_of(data, split)) for split in ("train", "val", "test")},
        trainer_with(max_steps=1),
    )
    trainer.fit(model := model_for(data), data)
    trainer.save_checkpoint("a.ckpt")
    grown = PackedDataModule(write("a.txt", lines(DISTINCT)), tokenizer="byte")
    assert any(not texts <= set(texts_of(grown, split)) for split, texts in before.items())
    trainer_with().test(model, grown, ckpt_path="a.ckpt", verbose=False)
    assert all(texts < set(texts_of(grown, split)) for split, texts in before.items())


@pytest.mark.parametrize("second", ["a.txt", "copy.txt", "folder"])
def test_running_text_that_is_there_twice_is_refused_with_a_split(second):
    for name in "a.txt", "copy.txt", "folder/a.txt":
        write(name, lines(sentences(99)))
    with pytest.raises(DataError, match=r"twice.*weights"):
        StreamDataModule(["a.txt", second]).prepare_data()
    assert texts_of(StreamDataModule(["a.txt", second], **WHOLE)) == lines(sentences(99)) * 2
    records = PackedDataModule(["a.txt", second])
    assert not set(texts_of(records)) & set(texts_of(records, "val"))


def test_a_long_text_is_split_in_a_bounded_number_of_stretches(monkeypatch):
    monkeypatch.setattr(division, "_MOST_CHUNKS", 50)
    np.save("a.npy", np.arange(10_000))
    data = ChunkDataModule("a.npy", seq_len=8, shuffle_split=True)
    loaders = data.train_dataloader(), data.val_dataloader(), data.test_dataloader()
    targets = torch.cat([batch.targets[batch.mask] for loader in loaders for batch in loader])
    assert sorted(targets.tolist()) == list(range(1, 10_000)) and len(data.part("train").prepared.division.shares) == 50


def test_the_summary_tells_pairs_that_drop_last_never_serves():
    pairs = [(" ".join("a" * length), "b") for length, count in ((1, 10), (2, 3)) for _ in range(count)]
    data = BinnedDataModule(pairs, batch_size=4, drop_last=True, **WHOLE)
    loader = data.train_dataloader()
    served = {record for _ in range(30) for batch in loader for record in batch.index.tolist()}
    assert served == set(range(10)) and data.summary()["train"]["left_out"] == {
        "pairs in a last, short batch (drop_last)": 2,
        "pairs that no epoch serves, as they fill no batch (drop_last)": 3,
    }


@pytest.mark.parametrize("limit", [6, 0.1])
def test_a_limit_on_validation_takes_a_fair_sample_of_pairs(limit):
    class Lengths(Callback):
        def on_validation_batch_start(self, trainer, module, batch, *_):
            seen.extend(batch.source_lengths.tolist())

    write_corpus(held_out=240)
    data, seen = data_of("parallel"), []
    trainer_with(Lengths(), limit_val_batches=limit).validate(model_for(data), data, verbose=False)
    every = torch.cat([batch.source_lengths for batch in data.val_dataloader()]).float()
    assert len(seen) == 24 and np.mean(seen) == pytest.approx(every.mean().item(), rel=0.2)
