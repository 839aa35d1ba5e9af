"""What users stored in format 1 must open, and mean the same, in every later release.

The files in stored/ are never regenerated: a new format adds its own.
"""

import json
from contextlib import chdir
from pathlib import Path

import pytest
import recordings
import torch
from support import KINDS, Recorder, data_of, epoch_of, trainer_with, write_corpus
from users_model import STOPS, UsersModel

from seqfeed.datamodules import DataError
from seqfeed.datamodules.basics.cache import digest_of
from seqfeed.datamodules.corpus.shards import SideWriter
from seqfeed.models import load_model

STORED = Path(__file__).parent / "stored"
EXPECTED = json.loads((STORED / "format1.json").read_text())
RUNS = [
    json.loads(line) for path in sorted(STORED.glob("format*-runs.jsonl")) for line in path.read_text().splitlines()
]


@pytest.fixture(scope="module")
def recorded_files(tmp_path_factory):
    with chdir(folder := tmp_path_factory.mktemp("recorded")):
        recordings.write_files()
    return folder


@pytest.mark.parametrize("run", RUNS, ids=[f"format {run['state']['seqfeed_format']}, {run['case']}" for run in RUNS])
def test_a_recorded_state_is_followed_by_the_recorded_batches(run, recorded_files, monkeypatch):
    monkeypatch.chdir(recorded_files)
    data = recordings.last_rank_of(run["case"])
    data.load_state_dict(run["state"])
    assert recordings.what_follows(data) == run["batches"]


def divided(kind):
    return data_of(kind, val=None, test=None)


@pytest.mark.parametrize("kind", KINDS)
def test_a_saved_position_gives_the_same_batches(kind):
    write_corpus()
    data = divided(kind)
    data.load_state_dict(EXPECTED[kind]["state"])
    assert digest_of([epoch_of(data.train_dataloader()) for _ in range(2)]) == EXPECTED[kind]["batches"]


@pytest.mark.parametrize(("kind", "name"), [("packed", "LanguageModel"), ("parallel", "TransformerSeq2Seq")])
def test_a_checkpoint_resumes_with_the_same_losses(kind, name):
    write_corpus()
    path, run = STORED / f"format1-{name}.ckpt", Recorder()
    trainer_with(run, max_steps=6).fit(load_model(path).train(), divided(kind), ckpt_path=path, weights_only=True)
    assert run.losses == pytest.approx(EXPECTED[name], rel=1e-3)


@pytest.mark.parametrize("path", sorted(STORED.glob("format*-stops/*.ckpt")), ids=lambda path: path.stem)
def test_a_run_that_was_stopped_at_any_moment_goes_on_as_the_unbroken_one(path):
    write_corpus(count=45, held_out=3)
    options, schedule, callbacks, _ = STOPS[path.stem]
    runs = []
    for ckpt_path in None, path:
        run, data = Recorder(), data_of("chunk")
        run.model = UsersModel(data.vocab_size, schedule, noisy=False)
        trainer = trainer_with(run, *(make() for make in callbacks), **options)
        trainer.fit(run.model, data, ckpt_path=ckpt_path, weights_only=True)
        runs.append(run)
    unbroken, resumed = runs
    assert 0 < len(resumed.steps) < len(unbroken.steps) and resumed.steps == unbroken.steps[-len(resumed.steps) :]
    due = {step for step, _ in unbroken.validations if step > resumed.steps[0].global_step - ("due" in path.stem)}
    assert due <= {step for step, _ in resumed.validations} <= {step for step, _ in unbroken.validations}
    torch.testing.assert_close(resumed.model.state_dict(), unbroken.model.state_dict())


def test_a_state_survives_a_cache_that_stores_ids_otherwise(monkeypatch):
    write_corpus()
    append, data = SideWriter.append, divided("packed")
    monkeypatch.setattr(SideWriter, "append", lambda side, ids, ends: append(side, ids.astype("int64"), ends))
    data.load_state_dict(EXPECTED["packed"]["state"])
    assert data.part("train").corpora[0].ids.dtype == "int64"
    assert digest_of([epoch_of(data.train_dataloader()) for _ in range(2)]) == EXPECTED["packed"]["batches"]


def test_a_state_survives_a_new_option_for_as_long_as_that_is_off():
    write_corpus()
    data = divided("packed")
    options = data.plan_options()
    data.plan_options = lambda: options | {"newer": False}
    data.load_state_dict(EXPECTED["packed"]["state"])
    data.plan_options = lambda: options | {"newer": True}
    with pytest.raises(DataError, match="newer was None and is now True"):
        data.load_state_dict(EXPECTED["packed"]["state"])
