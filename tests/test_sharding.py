"""Sharded strategies, tensor parallelism and signals, in two real processes over gloo."""

import os
import pickle
import sys
from contextlib import chdir
from pathlib import Path

import pytest
import torch
from support import data_of, epoch_of, model_for, run_ranks, trainer_with, write, write_corpus

from seqfeed.models import PredictionWriter

pytestmark = pytest.mark.posix


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    with chdir(folder := tmp_path_factory.mktemp("sharding")):
        write_corpus(held_out=3)
        os.chmod(write("bin/scontrol", '#!/bin/sh\necho "$@" >> requeued\n'), 0o755)
    shared = {"SEQFEED_CACHE": "cache", "SLURM_JOB_ID": "7", "PATH": f"{folder}/bin:{os.environ['PATH']}"}
    command = [sys.executable, Path(__file__).with_name("sharding_job.py")]
    run_ranks(command, folder, [shared | {"LOCAL_RANK": str(rank), "WORLD_SIZE": "2"} for rank in range(2)])
    assert (folder / "requeued").read_text() == "requeue 7\n"
    return pickle.loads((folder / "sharding.pickle").read_bytes())


def check_continues(resumed, unbroken, first):
    assert resumed["steps"] == unbroken["steps"][first:]
    torch.testing.assert_close(resumed["weights"], unbroken["weights"], atol=0, rtol=0)


@pytest.mark.parametrize(("way", "first"), [("SIGTERM", 5), ("SLURM", 4)])
def test_a_signal_to_one_rank_within_a_step_saves_all_ranks_between_steps(ranks, way, first):
    for rank in ranks:
        check_continues(rank["signalled"][way], rank["signalled"]["unbroken"], first)


def test_after_a_crash_all_ranks_go_back_to_the_last_update(ranks):
    for runs in (rank["signalled"] for rank in ranks):
        assert [step[:3] for step in runs["crash"]["steps"]] == [step[:3] for step in runs["unbroken"]["steps"][3:]]
    assert ranks[0]["signalled"]["crash"]["losses"][:3] == ranks[0]["signalled"]["unbroken"]["losses"][3:6]


def test_a_sharded_run_goes_back_to_its_last_update(ranks):
    for runs in (rank["sharded"] for rank in ranks):
        check_continues(runs["within a group"], runs["unbroken"], 3)


def test_the_last_checkpoint_of_a_sharded_run_is_current(ranks):
    for runs in (rank["sharded"] for rank in ranks):
        check_continues(runs["from last"], runs["unbroken"], len(runs["first epoch"]["steps"]))
        assert runs["files"] == ["last.ckpt"]


def test_a_reference_model_trains_under_fsdp_as_under_ddp(ranks):
    for runs in (rank["flat_sharded"] for rank in ranks):
        assert len(runs["ddp"]) > 10 and runs["fsdp"] == pytest.approx(runs["ddp"], rel=1e-4)


def test_the_parts_of_one_model_get_the_same_rows_and_are_counted_once(ranks):
    write_corpus(held_out=3)
    data, writer = data_of("packed"), PredictionWriter()
    trainer_with(writer).predict(model_for(data), data)
    for results in (rank["tensor_parallel"] for rank in ranks):
        assert results["predictions"] == pytest.approx(writer.predictions)
        assert results["fabric"] == epoch_of(data_of("chunk").train_dataloader())
