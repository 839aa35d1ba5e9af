"""Real processes over gloo, against one device."""

import pickle
import sys
from contextlib import chdir
from pathlib import Path

import pytest
import ranks_job
import torch
from support import CHATS, KINDS, data_of, epoch_of, model_for, run_ranks, trainer_with, write_corpus

from seqfeed.datamodules import DataError
from seqfeed.models import PredictionWriter

SAME_STEPS = ["chunk", "stream", "packed", "whole", "parallel", "binned", "accumulating", "chat", *ranks_job.MIXED]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("devices")
    write_corpus(folder), write_corpus(folder / "other", seed=1)
    return folder


@pytest.fixture(autouse=True)
def in_folder(own_folder, folder, monkeypatch):
    monkeypatch.chdir(folder)


@pytest.fixture(scope="module")
def alone(folder):
    with chdir(folder), pytest.MonkeyPatch.context() as patch:
        patch.setenv("SEQFEED_CACHE", "cache")
        return ranks_job.every_case({}, "alone")


def launch(folder, strategy, devices, nodes):
    name = f"{strategy}-{devices}x{nodes}"
    command = [sys.executable, ranks_job.__file__, name, strategy, str(devices), str(nodes)]
    run_ranks(command, folder, [{"NODE_RANK": str(n), "SEQFEED_CACHE": f"{name}-cache{n}"} for n in range(nodes)])
    return name, pickle.loads((folder / f"{name}.pickle").read_bytes())


@pytest.fixture(scope="module", params=[(2, 1), (3, 1), (1, 2)], ids=["2 ranks", "3 ranks", "2 nodes"])
def launched(request, folder, alone):
    return launch(folder, "ddp", *request.param)


@pytest.fixture
def ranks(launched):
    return launched[1]


def joined(ranks, key):
    return [
        sorted(row for rows in step for row in rows)
        for step in zip(*(rank[key]["batches"] for rank in ranks), strict=True)
    ]


@pytest.mark.parametrize("kind", SAME_STEPS)
def test_the_same_total_batch_takes_the_same_steps(ranks, alone, kind):
    assert joined(ranks, ("fit", kind)) == joined([alone], ("fit", kind))
    torch.testing.assert_close(ranks[-1]["fit", kind]["weights"], alone["fit", kind]["weights"], atol=1e-4, rtol=0)


def test_unpacked_chats_give_the_same_weights_though_each_rank_has_its_own_width(ranks, alone):
    torch.testing.assert_close(*(each["fit", "unpacked"]["weights"] for each in (ranks[-1], alone)), atol=1e-4, rtol=0)


@pytest.mark.parametrize("architecture", ["llama", "t5"])
def test_the_loss_of_a_transformers_model_gives_the_updates_of_one_device(ranks, alone, architecture):
    torch.testing.assert_close(ranks[-1]["fit", architecture], alone["fit", architecture], atol=1e-4, rtol=0)


@pytest.mark.parametrize("kind", ["budget", "hdf5"])
def test_other_batches_still_hold_each_pair_once_an_epoch(ranks, kind):
    assert sorted(row[0] for step in joined(ranks, ("fit", kind)) for row in step) == sorted([*range(60)] * 2)
    assert all(weights.isfinite().all() for weights in ranks[-1]["fit", kind]["weights"].values())


@pytest.mark.parametrize("kind", [*KINDS, *CHATS, *ranks_job.MIXED, 1, 3, 5])
def test_scores_and_predictions_are_those_of_one_device(ranks, alone, kind):
    for rank in ranks:
        ours, expected = rank["evaluate", kind], alone["evaluate", kind]
        assert ours["scores"] == pytest.approx(expected["scores"], rel=1e-5)
        assert ours["predictions"] == (pytest.approx if kind in (*KINDS[:4], *CHATS, "mixed whole") else list)(
            expected["predictions"]
        )
    if kind == 3:
        assert ranks[0]["evaluate", kind]["predictions"] == ["w1 w2 w3 w4", "", "w7 w8"]
        assert 0 < ranks[0]["evaluate", kind]["scores"]["val_bleu"] < 100


@pytest.mark.parametrize("kind", ["stream", "packed", "budget", "mixed whole"])
def test_resuming_is_bit_for_bit_on_every_rank(ranks, kind):
    for rank in ranks:
        assert rank["resumed", kind]["batches"] == rank["unbroken", kind]["batches"][4:]
        torch.testing.assert_close(rank["resumed", kind]["weights"], rank["unbroken", kind]["weights"], atol=0, rtol=0)


def test_resuming_on_another_number_of_devices(launched, alone):
    name, ranks = launched
    fewer = ranks_job.fit("packed", {}, None, ckpt_path=f"{name}/accumulating/4.ckpt", accumulate_grad_batches=3)
    for case, resumed in ("packed", ranks), ("accumulating", [{"from one device": fewer}]):
        assert joined(resumed, "from one device") == joined([alone], ("fit", case))[4:]
        torch.testing.assert_close(
            resumed[0]["from one device"]["weights"], alone["fit", case]["weights"], atol=1e-4, rtol=0
        )
    with pytest.raises(DataError, match="the number of devices was"):
        ranks_job.fit("budget", {}, None, ckpt_path=f"{name}/dropout/budget/4.ckpt")


def test_ranks_with_different_data_are_refused(ranks):
    assert all("holds different data from rank 0" in rank["refusal"] for rank in ranks)


def test_fabric_shards_too(ranks):
    steps = [[row for rows in step for row in rows] for step in zip(*(rank["fabric"] for rank in ranks), strict=True)]
    assert steps == epoch_of(data_of("chunk", batch_size=len(ranks)).train_dataloader())


@pytest.mark.parametrize("devices", [2, 3])
def test_ddp_spawn(folder, devices):
    name, (results,) = launch(folder, "ddp_spawn", devices, 1)
    data, writer = data_of("stream"), PredictionWriter()
    model = model_for(data, dropout=0.0)
    trainer_with(writer).predict(model, data)
    assert list(map(float, Path(f"{name}.txt").read_text().split())) == pytest.approx(writer.predictions, abs=1e-5)
    trainer_with(**ranks_job.LEVEL).fit(model, data)
    torch.testing.assert_close(results["weights"], model.state_dict(), atol=1e-3, rtol=0)
    assert results["sample"].startswith("w1")
