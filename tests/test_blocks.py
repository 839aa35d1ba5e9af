"""A corpus of many blocks keeps every promise of one. The blocks are made tiny for that."""

from collections import Counter
from itertools import islice

import numpy as np
import pytest
from support import (
    WHOLE,
    Recorder,
    Saver,
    data_of,
    epoch_of,
    model_for,
    placed,
    same_weights,
    trainer_with,
    write_corpus,
)

from seqfeed.datamodules import LMBatch, PackedDataModule, ParallelDataModule
from seqfeed.datamodules.plans import blocks
from seqfeed.datamodules.serving.blocks import BlockServer

KINDS = ["packed", "whole", "parallel", "budget", "binned", "hdf5"]


def shrink(monkeypatch, size=40, stretches=8):
    monkeypatch.setattr(blocks, "BLOCK_RECORDS", size)
    monkeypatch.setattr(blocks, "_STRETCHES_IN_A_BLOCK", stretches)
    monkeypatch.setattr("seqfeed.datamodules.binned.BLOCK_RECORDS", size)


@pytest.fixture(autouse=True)
def corpus(own_folder):
    write_corpus(count=230, held_out=90)


def scored(loader):
    """Every scored (input, target), or every pair."""
    found = Counter()
    for batch in loader:
        if isinstance(batch, LMBatch):
            found.update(zip(batch.inputs[batch.mask].tolist(), batch.targets[batch.mask].tolist(), strict=True))
        else:
            found.update(epoch_of([batch])[0])
    return found


@pytest.mark.parametrize("places", [41, 80, 333, 1000])
@pytest.mark.parametrize("are_spread", [False, True])
def test_the_blocks_hold_every_place_once(places, are_spread, monkeypatch):
    shrink(monkeypatch)
    parted = blocks.Blocks(places, 40, are_spread)
    each = [[n for span in zip(*parted.stretches(b), strict=True) for n in range(*span)] for b in range(len(parted))]
    assert sorted(n for block in each for n in block) == list(range(places)) and max(map(len, each)) <= 40


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("options", [{}, {"val": None, "test": None, "split": (0.5, 0.5, 0)}, {"shuffle": False}])
def test_every_target_is_served_once_on_any_number_of_devices(kind, options, monkeypatch):
    one = data_of(kind, **options)
    expected = [scored(one.train_dataloader()), scored(one.val_dataloader())]
    shrink(monkeypatch)
    data = data_of(kind, **options)
    loader = data.train_dataloader()
    epochs = [list(loader) for _ in range(2)]
    assert isinstance(data.feed.server("train"), BlockServer) and len(epochs[0]) == len(epochs[1]) == len(loader)
    assert [scored(epochs[0]), scored(data.val_dataloader())] == expected and scored(epochs[1]) == expected[0]
    assert (epoch_of(epochs[0]) == epoch_of(epochs[1])) == ("shuffle" in options)
    assert [batch.total_targets for batch in epochs[0]] == [int(batch.mask.sum()) for batch in epochs[0]]
    ranks = [placed(data_of(kind, batch_size=2, **options), rank, 3).train_dataloader() for rank in range(3)]
    assert sum(map(scored, ranks), Counter()) == expected[0]


def test_predictions_keep_the_files_order(monkeypatch):
    shrink(monkeypatch)
    assert [n for batch in data_of("parallel").predict_dataloader() for n in batch.index.tolist()] == list(range(90))


def test_what_is_left_out_is_decided_and_counted_over_all_blocks(monkeypatch):
    options = {"min_bin_tokens": 130, "max_len": 8}
    one = data_of("binned", **options)
    expected = scored(one.train_dataloader()), one.summary()["train"]["left_out"]
    shrink(monkeypatch)
    data = data_of("binned", cache_dir="other", **options)
    assert (scored(data.train_dataloader()), data.summary()["train"]["left_out"]) == expected and len(expected[1]) == 2


@pytest.mark.parametrize("kind", KINDS)
def test_a_state_resumes_in_any_block_and_plans_no_other(kind, monkeypatch):
    shrink(monkeypatch)
    data = data_of(kind)
    states = [(data.state_dict(), epoch_of([batch])) for batch in data.train_dataloader()]
    for step in range(0, len(states) - 1, 5):
        resumed, made = data_of(kind), []
        make = resumed.make_server
        resumed.make_server = lambda *given: made.append(1) or make(*given)  # noqa: B023
        resumed.load_state_dict(states[step][0])
        assert epoch_of(islice(resumed.train_dataloader(), 1)) == states[step + 1][1] and len(made) == 1


@pytest.mark.parametrize("kind", ["packed", "budget"])
def test_accumulation_and_resuming_are_exact_across_blocks(kind, monkeypatch):
    shrink(monkeypatch)
    runs = []
    for path in None, "10.ckpt":
        run, data = Recorder(), data_of(kind)
        run.model = model_for(data)
        trainer = trainer_with(run, Saver(not path and "step", run), max_epochs=1, accumulate_grad_batches=4)
        trainer.fit(run.model, data, ckpt_path=path)
        runs.append(run)
    assert runs[1].batches == runs[0].batches[10:] and same_weights(runs[0].model, runs[1].model)
    server = data.feed.server("train")
    batches = list(server.weighted(0, range(server.plan.steps), data.feed.placement, 4))
    shares = [batch.weight * batch.total_targets / 4 for batch in batches]
    assert np.allclose(np.add.reduceat(shares, range(0, len(shares), 4)), 1)


def test_files_that_are_sorted_by_topic_are_well_mixed(monkeypatch):
    shrink(monkeypatch, 2000, 100)
    texts = [f"topic{number // 2000} n{number % 2000}" for number in range(20_000)]
    packed, pairs = PackedDataModule(texts, seq_len=30, **WHOLE), ParallelDataModule([(t, t) for t in texts], **WHOLE)
    topics = [packed.tokenizer.encode(f"topic{number}")[0] for number in range(10)]
    for data, field in (packed, "inputs"), (pairs, "source"):
        ids = np.concatenate([getattr(batch, field).ravel() for batch in islice(data.train_dataloader(), 12)])
        counts = np.bincount(ids)[topics]
        assert 0.6 < counts.min() / counts.mean() < counts.max() / counts.mean() < 1.4
