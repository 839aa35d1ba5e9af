"""What users stored in format 1 must open, and mean the same, in every later release.

The files in stored/ are never regenerated: a new format adds its own.
"""

import json
from contextlib import chdir
from pathlib import Path

import pytest
import recordings
from support import KINDS, Recorder, data_of, epoch_of, trainer_with, write_corpus

from seqfeed.datamodules.basics.cache import digest_of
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
