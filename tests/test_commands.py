import io
import json
import os
import shutil
import subprocess
import time
from pathlib import Path

import pytest
import torch
from support import TRAIN_PY, lines, sentences, write

from seqfeed.cli import COMMANDS, machine, main
from seqfeed.cli.configs import shipped
from seqfeed.models import CharRNN, load_model

SAVED = "lightning_logs/version_{}/checkpoints/{}.ckpt"
LAST = SAVED.format(0, "last")
SMALL = ["--model.hidden_size=16", "--trainer.enable_progress_bar=false", "--trainer.precision=32-true"]
CHARS = ["--config=char_rnn", "--data.train=train.txt", "--data.batch_size=4", *SMALL]
PAIRS = [
    "--config=seq2seq",
    "--data.train.source=train.txt",
    "--data.train.target",
    "train.target.txt",
    "--trainer.max_epochs=1",
    *SMALL,
]


def same_checkpoints(*paths):
    torch.testing.assert_close(*(torch.load(path)["state_dict"] for path in paths), atol=0, rtol=0)


@pytest.mark.parametrize("name", sorted(shipped().keys() - {"chat"}))
def test_every_shipped_config_trains(name, run):
    own = ["--data.train=" + ("{source: train.txt, target: train.target.txt}" if "multi30k" in name else "train.txt")]
    own = [*own, "--data.batch_size=2"] if "tuned" in name else []
    brief = [
        "max_epochs=1",
        "limit_train_batches=2",
        "limit_val_batches=1",
        "val_check_interval=1.0",
        "check_val_every_n_epoch=1",
    ]
    assert "val_loss" in run(
        "fit", "--config", name, *own, *(f"--trainer.{each}" for each in [*brief, "num_sanity_val_steps=0"])
    )
    assert {path.name for path in Path(LAST).parent.iterdir()} == {"best.ckpt", "last.ckpt"}
    assert list(Path("lightning_logs/version_0").glob("events.out.tfevents*"))


def test_fit_then_everything_else_from_the_checkpoint(run, monkeypatch):
    output = run("fit", *CHARS, "--trainer.max_epochs=1")
    loss = output.partition("val_loss ")[2][:5]
    assert "Sample:" in output and loss in run("validate", "--ckpt_path", LAST)
    assert "test_bpc" in run("test", "--ckpt_path", LAST) and "test_bpc" in run(
        "test", "--config=char_rnn", f"--ckpt_path={LAST}"
    )
    os.remove("train.txt"), shutil.rmtree("cache")
    assert "test_bpc" in run("test", "--ckpt_path", LAST, "--data.test", write("new.txt", "other letters"))
    assert len(run("predict", "--ckpt_path", LAST, "--data.predict=new.txt").split()) == 12
    expected = CharRNN.load_from_checkpoint(LAST).generate("w1 w", 20, seed=3, top_k=4) + "\n"
    options = ["generate", "--ckpt_path", LAST, "--max_tokens=20", "--seed=3", "--top_k=4"]
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"w1 w\n")))
    for given in "--prompt=w1 w", f"--input={write('prompt.txt', 'w1 w')}", "--input=-":
        assert run(*options, given) == expected
    assert run(*options[:3], "--prompt=a: [\x1b", "--max_tokens=0") == "a: [\\x1b\n"


def test_translate_and_predict_give_one_line_for_each(run):
    run("fit", *PAIRS)
    sources = ["w1 w2", "", "w3 unseen w4 w5"]
    expected = lines(load_model(LAST).translate(sources))
    assert (
        run("translate", "--ckpt_path", LAST, "--input", write("in.txt", "\ufeff" + "\r\n".join(sources))) == expected
    )
    assert run("predict", "--ckpt_path", LAST, "--data.predict=in.txt") == expected
    shorter = run("predict", "--ckpt_path", LAST, "--data.predict=in.txt", "--model.max_length_ratio=-1.6")
    assert len(shorter.split("\n")[2].split()) <= 2
    piped = subprocess.run(
        [*TRAIN_PY, "translate", "--ckpt_path", LAST], input=lines(sources), capture_output=True, text=True
    )
    assert (piped.stdout, piped.returncode) == (expected, 0)
    with pytest.raises(SystemExit, match="Use `translate`"):
        run("generate", "--ckpt_path", LAST)


@pytest.mark.parametrize("split", ["[0.9, 0.1, 0]", "[1, 0, 0]"])
@pytest.mark.parametrize("stop", ["max_steps=5", "max_epochs=1"])
def test_the_last_checkpoint_resumes_exactly_without_a_config(run, stop, split):
    options = [*CHARS, "--model.dropout=0.2", "--model.decay=0", "--model.warmup_steps=1", f"--data.split={split}"]
    run("fit", *options, f"--trainer.{stop}")
    run("fit", "--ckpt_path", LAST, "--trainer.max_epochs=3", "--trainer.max_steps=-1")
    run("fit", *options, "--trainer.max_epochs=3")
    same_checkpoints(SAVED.format(1, "last"), SAVED.format(2, "last"))


def test_a_killed_run_resumes_to_the_same_weights(run):
    options = [*CHARS, "--model.dropout=0.2", "--trainer.max_epochs=40"]
    process = subprocess.Popen([*TRAIN_PY, "fit", *options])
    while process.poll() is None and not Path(LAST).exists():
        time.sleep(0.05)
    process.kill()
    assert process.wait() != 0 and torch.load(LAST)["epoch"] < 39
    run("fit", "--ckpt_path", LAST)
    run("fit", *options)
    same_checkpoints(SAVED.format(1, "last"), SAVED.format(2, "last"))


def test_early_stopping_keeps_its_patience_across_a_resume(run):
    patient = [
        "--trainer.callbacks=EarlyStopping",
        "--trainer.callbacks.monitor=val_loss",
        "--trainer.callbacks.min_delta=9",
    ]
    run("fit", *CHARS, *patient, "--trainer.max_epochs=2")
    run("fit", *CHARS, *patient, "--trainer.max_epochs=9", "--ckpt_path", LAST)
    assert torch.load(SAVED.format(1, "last"))["epoch"] == 3


def test_the_last_checkpoint_is_current_when_it_is_written_in_the_background(run):
    background = "--trainer.plugins={class_path: lightning.pytorch.plugins.AsyncCheckpointIO}"
    run("fit", *CHARS, background, "--trainer.max_epochs=3")
    assert torch.load(LAST)["epoch"] == 2 and sorted(os.listdir(Path(LAST).parent)) == ["best.ckpt", "last.ckpt"]


def test_a_cpu_without_bfloat16_trains_in_float32(run, monkeypatch):
    monkeypatch.setattr(machine, "has_fast_bfloat16", lambda: False)
    run("fit", *CHARS, "--trainer.max_epochs=1", "--trainer.accelerator=cpu", "--trainer.precision=bf16-mixed")
    run("fit", *CHARS, "--trainer.max_epochs=1", "--trainer.accelerator=cpu")
    same_checkpoints(LAST, SAVED.format(1, "last"))


@pytest.mark.parametrize("quoted", [False, True])
def test_a_checkpoint_cannot_name_code_to_run(run, quoted):
    run("fit", *CHARS, "--trainer.max_epochs=1")
    content, call = torch.load(LAST), {"class_path": "logging.FileHandler", "init_args": {"filename": "ran"}}
    content["seqfeed_config"]["data"]["init_args"]["test"] = json.dumps(call) if quoted else call
    torch.save(content, LAST)
    with pytest.raises(SystemExit, match="Add --config"):
        run("test", "--ckpt_path", LAST)
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    "option",
    [{"logger": "theirs.Logger"}, {"plugins": ["theirs.Plugin"]}, {"logger.class_path": "theirs.Logger"}],
    ids=str,
)
def test_a_checkpoint_cannot_name_a_module_to_import(run, option, monkeypatch, tmp_path):
    run("fit", *CHARS, "--trainer.max_epochs=1")
    write("theirs.py", "open('ran', 'w').close()\nraise ImportError")
    monkeypatch.syspath_prepend(tmp_path)
    content = torch.load(LAST)
    content["seqfeed_config"]["trainer"] |= option
    torch.save(content, LAST)
    with pytest.raises(SystemExit) as stop:
        run("fit", "--ckpt_path", LAST)
    assert not Path("ran").exists() and "Add --config" in str(stop.value)


def test_prepare_fills_the_cache_and_cache_removes_only_its_own(run):
    assert "vocab size: 14" in run("prepare", *CHARS[:2])
    run("prepare", "--data=PackedDataModule", "--data.train=val.txt")
    listed = run("cache").splitlines()
    assert len(listed) == 3 and sum(str(Path("train.txt").absolute()) in line for line in listed) == 1
    run("cache", "--remove", listed[0].split()[0])
    assert run("cache").splitlines()[0] == listed[1]
    kept = next(Path("cache/entries").iterdir())
    foreign = [
        write(kept / "notes.txt", "mine"),
        write("cache/entries/mine/a.txt", "mine"),
        write("cache/a.txt", "mine"),
    ]
    run("cache", "--clear")
    assert run("cache").startswith("0 entries") and all(map(os.path.exists, foreign)) and len(os.listdir(kept)) == 1


def test_inspect_shows_resets_and_padding_but_no_control_characters(run):
    write("odd.txt", "a \x1b[2J\nb\x07 \x9b\n")
    options = ["--data=PackedDataModule", "--data.train=odd.txt", "--data.split=[1,0,0]", "--data.shuffle=false"]
    output = run("inspect", *options, "--data.batch_size=1", "--data.seq_len=8")
    assert r"‖<s> a \x1b[2J ‖<s> b\x07 \x9b ··" in output and output.replace("\n", "").isprintable()
    assert Path("inspect.png").read_bytes().startswith(b"\x89PNG")
    write("pairs.tsv", lines(f"{text}\t{text}" for text in sentences(50)))
    assert "</s>  =>  w" in run(
        "inspect", "--config=binned", "--data.train=pairs.tsv", "--data.header=false", "--split=val"
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["fit", "--config=char_rnn", "--data.train=missing.txt"], "missing.txt doesn't exist"),
        (["fit", "--config=char_rnn", "--data.batch_size=0"], "`batch_size` must be"),
        (["fit", "--config=char_rnn", "--model.cell=gated"], "`cell` must be one of"),
        (["fit", "--config=char_rnn", "--data.batchsize=3"], "batchsize"),
        (["fit", "--config=char_rnn", "--data=ParallelDataModule"], "CharRNN can't read"),
        (["fit", "--config=char_rnn", "--model.dropout=2"], "dropout probability"),
        (["fit", "--config=char_rnn", "--trainer.max_steps=-5"], "max_steps"),
        (["fit", "--config=char_rnn", "--model.lr=-1"], "learning rate"),
        (["fit", "--config=char_rn"], "There is no config char_rn"),
        (["test", "--ckpt_path=train.txt"], "train.txt can't be read as a checkpoint"),
        (["generate", "--ckpt_path=missing.ckpt"], "missing.ckpt"),
        (["prepare", "--config=seq2seq", "--data.train=train.txt"], "train.txt"),
        (["cache", "--remove", "../train.txt"], "has no entry"),
    ],
)
def test_a_mistake_is_one_message(run, capsys, arguments, message):
    with pytest.raises(SystemExit) as stop:
        run(*arguments)
    said = f"{stop.value.code} {capsys.readouterr().err}"
    assert stop.value.code and message in said and said.count("\n") < 8


@pytest.mark.parametrize("command", COMMANDS)
def test_help(command, capsys):
    with pytest.raises(SystemExit) as stop:
        main([command, "--help"])
    assert (
        stop.value.code == 0
        and "--" + {"cache": "clear", "average": "output"}.get(command, "c") in capsys.readouterr().out
    )
