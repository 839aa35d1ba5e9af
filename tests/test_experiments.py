"""The whole experiment from the command line: selecting, stopping, averaging, fine-tuning, scoring and decoding."""

import json
import math
import os
import shlex
import signal
from pathlib import Path

import pytest
import sacrebleu
import torch
from lightning.pytorch import Callback
from lightning.pytorch.loggers import CSVLogger
from support import data_of, lines, model_for, sentences, trainer_with, write
from test_commands import CHARS, LAST, PAIRS, SAVED, same_checkpoints

from seqfeed.cli import main
from seqfeed.datamodules import DataError, PackedDataModule, ParallelDataModule, StreamDataModule, Texts
from seqfeed.models import BestCheckpoints, LastCheckpoint, Patience, Sampling, average_checkpoints, load_model

FOLDER = "lightning_logs/version_{}/checkpoints"
OVERFIT = [*CHARS, "--model.lr=0.05", "--model.decay=0", "--model.hidden_size=64", "--data.val=val.txt"]


def steps_in(version):
    return {path.name: torch.load(path)["global_step"] for path in Path(FOLDER.format(version)).iterdir()}


def refusal(run, *arguments):
    with pytest.raises(SystemExit) as stop:
        run(*arguments)
    return str(stop.value)


class Scripted(Callback):
    """Logs a given score at each validation."""

    def __init__(self, scores):
        self.scores = scores

    def on_validation_epoch_end(self, trainer, module):
        module.log("accuracy", float(self.scores[trainer.current_epoch]))


def fit_scripted(folder, scores, *callbacks, path=None, **data_options):
    data = data_of("chunk", **data_options)
    options = {"max_epochs": len(scores), "limit_train_batches": 1, "enable_checkpointing": True}
    trainer = trainer_with(Scripted(scores), *callbacks, LastCheckpoint(), default_root_dir=folder, **options)
    trainer.fit(model_for(data), data, ckpt_path=path)
    return {path.name: torch.load(path)["global_step"] for path in Path(folder, "checkpoints").iterdir()}


@pytest.mark.usefixtures("run")
@pytest.mark.parametrize("folder", ["first", "second"])
def test_the_kept_checkpoints_are_the_best_of_the_whole_run(folder):
    scores = [5, 9, 7, 1, 8, 2]
    kept = fit_scripted("first", scores[:4], BestCheckpoints("accuracy", 2))
    assert kept == {"best.ckpt": 2, "best-step=2.ckpt": 2, "best-step=3.ckpt": 3, "last.ckpt": 4}
    kept = fit_scripted(folder, scores, BestCheckpoints("accuracy", 2), path="first/checkpoints/last.ckpt")
    assert kept == {"best.ckpt": 2, "best-step=2.ckpt": 2, "best-step=5.ckpt": 5, "last.ckpt": 6}
    alone = fit_scripted("third", [*scores, 3], BestCheckpoints("accuracy"), path=f"{folder}/checkpoints/last.ckpt")
    assert alone == {"best.ckpt": 2, "last.ckpt": 7}
    assert len(average_checkpoints(folder, "mean.ckpt")) == 2
    mean, *two = (torch.load(path)["state_dict"] for path in ["mean.ckpt", *Path(folder).rglob("best-*")])
    torch.testing.assert_close(mean, {name: (two[0][name] + two[1][name]) / 2 for name in mean})


@pytest.mark.usefixtures("run")
def test_patience_counts_on_after_a_resume_and_can_be_raised():
    scores = [5, 9, 7, 1, 8, 2, 3, 4]
    fit_scripted("a", scores[:3], Patience(3, "accuracy"), BestCheckpoints("accuracy"))
    for folder, earlier, patience, last in ("b", "a", 3, 5), ("c", "b", 5, 7):
        callbacks = Patience(patience, "accuracy"), BestCheckpoints("accuracy")
        assert fit_scripted(folder, scores, *callbacks, path=f"{earlier}/checkpoints/last.ckpt")["last.ckpt"] == last


@pytest.mark.usefixtures("run")
def test_patience_and_the_best_start_afresh_on_other_validation_data():
    scores = [5, 9, 7, 1, 2, 3, 1, 1, 1]
    fit_scripted("a", scores[:3], Patience(2, "accuracy"), BestCheckpoints("accuracy"))
    callbacks = Patience(2, "accuracy"), BestCheckpoints("accuracy")
    kept = fit_scripted("b", scores, *callbacks, path="a/checkpoints/last.ckpt", val="val.target.txt")
    assert kept == {"best.ckpt": 6, "last.ckpt": 8}


def test_a_config_that_the_checkpoint_overrides_is_told(run, capsys):
    run("fit", *CHARS, "--trainer.max_epochs=1", "--model.lr=0.02")
    config = Path("lightning_logs/version_0/config.yaml").read_text()
    for lr, flags, count in (0.02, [], 0), (0.5, [], 1), (0.5, ["--model.lr=0.1"], 0):
        main(["fit", "--config", write("a.yaml", config.replace("lr: 0.02", f"lr: {lr}")), "--ckpt_path", LAST, *flags])
        notices = [line for line in capsys.readouterr().err.splitlines() if "overrides" in line]
        assert notices == ["The checkpoint's lr, 0.02, overrides the config's 0.5. Pass --model.lr to set it."] * count


@pytest.mark.posix
def test_a_config_beside_a_checkpoint_may_come_through_a_pipe(run):
    run("fit", *CHARS, "--trainer.max_epochs=1")
    reading, writing = os.pipe()
    with open(writing, "wb") as pipe:
        pipe.write(Path("lightning_logs/version_0/config.yaml").read_bytes())
    assert "val_loss" in run("validate", "--ckpt_path", LAST, "--config", f"/dev/fd/{reading}")
    os.close(reading)


def test_the_flags_survive_a_resume_and_a_finished_run_says_so(run):
    run("fit", *OVERFIT, "--trainer.max_epochs=3", "--best=bpc", "--keep=2", "--patience=4")
    run("fit", "--ckpt_path=.", "--trainer.max_epochs=200")
    steps = steps_in(1)
    assert len(steps) == 4 and steps["last.ckpt"] == steps["best.ckpt"] + 4 * steps_in(0)["last.ckpt"] // 3
    assert "had finished" in run("fit", "--ckpt_path=.")
    assert "val_bpc" in run("validate", "--config=lightning_logs/version_0/config.yaml", "--ckpt_path=.")


def test_a_checkpoint_callback_of_the_users_leaves_the_last_checkpoint(run):
    own = ["--trainer.callbacks=ModelCheckpoint", "--trainer.callbacks.save_top_k=-1"]
    run("fit", *CHARS, *own, "--trainer.max_epochs=2")
    assert len(steps_in(0)) == 3 and "last.ckpt" in steps_in(0)
    assert run("average", ".", "--output=mean.ckpt").count("epoch=") == 2
    assert "would be lost" in refusal(run, "average", ".", f"--output={LAST}")


@pytest.mark.parametrize("stop", ["max_steps=3", "max_time=00:00:00:01", "max_epochs=1"])
def test_a_run_that_ends_between_validations_is_scored(run, stop):
    output = run(
        "fit", *CHARS, "--trainer.check_val_every_n_epoch=9000", "--trainer.max_epochs=8000", f"--trainer.{stop}"
    )
    assert "val_loss" in output and steps_in(0)["best.ckpt"] == steps_in(0)["last.ckpt"] > 0


@pytest.mark.posix
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_the_run_and_prints_the_command_that_resumes_it(run, number, monkeypatch, capsys):
    from seqfeed.models import CharRNN

    def interrupt(model, *_):
        if model.global_step == 3:
            os.kill(os.getpid(), number)

    options = [*CHARS, "--model.dropout=0.2", "--trainer.max_epochs=1"]
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # a job in the background ignores it
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(CharRNN, "on_train_batch_end", interrupt)
        run("fit", *options)
    signal.signal(signal.SIGINT, handler)
    command = shlex.split(capsys.readouterr().err.partition("To go on:\n")[2].partition("\n")[0])
    assert steps_in(0) == {"last.ckpt": 3}
    run(*command[command.index("fit") :])
    run("fit", *options)
    same_checkpoints(SAVED.format(1, "last"), SAVED.format(2, "last"))


def test_new_options_of_a_resumed_model_take_effect_or_are_refused(run):
    run("fit", *CHARS, "--trainer.max_epochs=1")
    run("fit", "--ckpt_path", LAST, "--trainer.max_epochs=2", "--model.lr=0", "--model.weight_decay=0.5")
    same_checkpoints(LAST, SAVED.format(1, "last"))
    assert torch.load(SAVED.format(1, "last"))["optimizer_states"][0]["param_groups"][0]["weight_decay"] == 0.5
    assert "don't fit this model" in refusal(run, "fit", "--ckpt_path", LAST, "--model.hidden_size=8")
    assert "trained on" in refusal(run, "test", "--ckpt_path", LAST, "--data.split=[0.5,0.25,0.25]")


@pytest.mark.usefixtures("run")
@pytest.mark.parametrize("options", [{"split": (0.5, 0.25, 0.25)}, {"split_seed": 1}], ids=str)
def test_a_checkpoint_is_not_scored_on_its_training_text_by_another_split(options):
    data, trainer = PackedDataModule("train.txt"), trainer_with(max_steps=1)
    trainer.fit(model := model_for(data), data)
    trainer.save_checkpoint("a.ckpt")
    with pytest.raises(DataError, match="would score text that the checkpoint was trained on"):
        trainer_with().test(model, PackedDataModule("train.txt", **options), ckpt_path="a.ckpt")
    assert trainer_with().test(model, PackedDataModule("val.txt", **options), ckpt_path="a.ckpt", verbose=False)


@pytest.mark.parametrize(
    "config", [[], ["--config=char_rnn", "--trainer.enable_progress_bar=false"]], ids=["alone", "config"]
)
def test_a_new_run_starts_from_weights_and_then_stands_alone(run, config):
    run("fit", *CHARS, "--data.val=val.txt", "--trainer.max_epochs=2")
    write("new.txt", lines(["w1 w2 w3 unseen"] * 60))
    options = [
        *config,
        "--data.train=new.txt",
        "--data.batch_size=2",
        "--trainer.max_epochs=1",
        "--trainer.default_root_dir=new",
    ]
    run("fit", "--init_from", LAST, *options, "--model.lr=0")
    same_checkpoints(LAST, f"new/{LAST}")
    saved = torch.load(f"new/{LAST}")
    assert saved["epoch"] == 0 and saved["seqfeed_config"]["data"]["init_args"].get("val") is None
    os.rename("lightning_logs", "gone")
    run("fit", "--ckpt_path=new", "--trainer.max_epochs=5", "--model.lr=0.05")
    assert "test_loss" in run("test", "--ckpt_path=new")
    assert run("generate", "--ckpt_path=new", "--prompt=w1 w2", "--max_tokens=3", "--temperature=0") == "w1 w2 w3\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--best=bleu"], "CharRNN logs no val_bleu"),
        (["--best=beauty"], "should rise or fall"),
        (["--keep=0"], "`keep` must be"),
        (["--patience=2", "--data.split=[1,0,0]"], "no validation"),
        (["--init_from=missing.ckpt"], "There is no checkpoint missing.ckpt"),
        (["--model.hiden_size=9"], "Did you mean --model.hidden_size?"),
        (["--data.seqlen=9"], "Did you mean --data.seq_len?"),
        (["--trainer.max_epoch5=9"], "Did you mean --trainer.max_epochs?"),
    ],
)
def test_a_mistake_names_its_cause(run, capsys, arguments, message):
    assert message in refusal(run, "fit", *CHARS, *arguments) + capsys.readouterr().err


def test_a_side_may_be_a_list_and_a_misspelt_one_is_named(run):
    sides = ["--data.train.source=[train.txt,val.txt]", "--data.train.target", "[train.target.txt,val.target.txt]"]
    assert "train.txt, val.txt, train.target.txt" in run("prepare", "--config=seq2seq", *sides)
    assert "Did you mean 'source'?" in refusal(run, "fit", "--config=seq2seq", "--data.train.src=a")


@pytest.mark.usefixtures("run")
def test_the_rate_and_the_speed_are_logged():
    data = data_of("chunk")
    trainer_with(max_epochs=1, logger=CSVLogger("logs"), log_every_n_steps=2).fit(model_for(data), data)
    header, *rows = (line.split(",") for line in Path("logs/lightning_logs/version_0/metrics.csv").read_text().split())
    logged = [
        [float(row[header.index(name)]) for name in ("lr", "tokens_per_second")]
        for row in rows
        if row[header.index("lr")]
    ]
    assert (
        len(logged) == len(data.train_dataloader()) // 2
        and 0.01 >= logged[0][0] > logged[-1][0] > 0
        and all(speed > 0 for _, speed in logged)
    )


def met(model, data):
    trainer_with(limit_val_batches=1).validate(model, data, verbose=False)
    return model.eval()


@pytest.mark.usefixtures("run")
@pytest.mark.parametrize("options", [{}, {"cache_size": 5}, {"transformer": True}], ids=str)
@pytest.mark.parametrize("kind", ["packed", "stream"])
def test_each_line_is_scored_from_a_fresh_state(kind, options):
    data, texts = data_of(kind, seq_len=12), ["", *sentences(30)]
    model = met(model_for(data, **options), data)
    scores = model.score(texts)
    for text, score in list(zip(texts, scores, strict=True))[:8]:
        given = Texts([text or "w1"] if kind == "packed" else ["", text])
        alone = type(data)(test=given, vocab=data.tokenizer, eval_batch_size=1, seq_len=12)
        (batch,) = alone.test_dataloader()
        assert score.tokens == len(text.split()) + 1 and score.perplexity == math.exp(
            -score.log_probability / score.tokens
        )
        assert (kind, text) == ("packed", "") or score.log_probability == pytest.approx(
            -float(model.losses(batch).sum()), abs=1e-4
        )
    long = model.score([" ".join(texts)])[0]
    assert long.tokens == sum(score.tokens - 1 for score in scores) + 1 and 5 < long.perplexity < 50


def test_score_and_generate_write_what_python_gives(run):
    run("fit", *CHARS, "--trainer.max_epochs=1")
    model, texts = load_model(LAST), ["w1 w2", "", "other\tletters"]
    expected = [f"{each.log_probability:.4f}\t{each.tokens}\t{each.perplexity:.4f}" for each in model.score(texts)]
    assert run("score", "--ckpt_path=.", "--input", write("in.txt", "\r\n".join(texts))) == lines(expected)
    assert [int(line.split("\t")[1]) for line in expected] == [6, 1, 14]
    assert "Line 2 of in.txt has 100,002 tokens" in refusal(
        run, "score", "--ckpt_path=.", "--input", write("in.txt", "a\n" + "w" * 100_001)
    )
    samples = model.generate("w", 9, seed=1, num_samples=3)
    assert len(set(samples)) == 3
    written = run("generate", "--ckpt_path=.", "--prompt=w", "--max_tokens=9", "--seed=1", "--num_samples=3")
    assert written.replace("-----\n", "") == lines(samples)


def test_hypotheses_and_scores_are_written_in_order(run):
    run("fit", *PAIRS, "--data.test.source=val.txt", "--data.test.target=val.target.txt", "--data.eval_batch_size=3")
    assert "val_bleu" in str(torch.load(LAST)["callbacks"])
    run("test", "--ckpt_path=.", "--output=out/hypotheses.txt", "--json=out/scores.json")
    hypotheses, scores = Path("out/hypotheses.txt").read_text(), json.loads(Path("out/scores.json").read_text())
    assert hypotheses == run("translate", "--ckpt_path=.", "--input=val.txt")
    references = [Path("val.target.txt").read_text().splitlines()]
    for name, measure in ("bleu", sacrebleu.BLEU()), ("chrf", sacrebleu.CHRF()):
        assert scores[f"test_{name}"] == pytest.approx(measure.corpus_score(hypotheses.splitlines(), references).score)
        assert scores["signatures"][name] == str(measure.get_signature())
    pairs = list(zip(Path("val.txt").read_text().splitlines(), references[0], strict=True))
    scored = run("score", "--ckpt_path=.", "--input=val.txt", "--target=val.target.txt")
    assert scored == run("score", "--ckpt_path=.", "--input", write("pairs.tsv", lines(map("\t".join, pairs))))
    total, tokens, _ = torch.tensor([list(map(float, line.split())) for line in scored.splitlines()]).sum(0)
    assert -total / tokens == pytest.approx(scores["test_loss"], abs=1e-4)
    assert "Line 12 of val.txt is in only one" in refusal(
        run, "score", "--ckpt_path=.", "--input=val.txt", "--target=train.txt"
    )
    write("long.txt", "w1\n" + "w1 " * 1_000_000)
    assert "Line 2 of long.txt has 1,000,001 tokens" in refusal(
        run, "translate", "--ckpt_path=.", "--input=long.txt", "--output=val.txt"
    )
    assert len(Path("val.txt").read_text().splitlines()) == 11 and not Path("val.txt.partial").exists()


@pytest.fixture(scope="module")
def translator(tmp_path_factory):
    data = ParallelDataModule("corpus:made-up-pairs", cache_dir=tmp_path_factory.mktemp("cache"))
    model = model_for(data, hidden_size=32, num_layers=1, dropout=0.0, beam_size=5, max_length_ratio=2.0)
    trainer_with(max_steps=50, limit_val_batches=0).fit(model, data)
    return model


@pytest.mark.parametrize("penalty", [0.0, 1.0])
def test_an_nbest_list_begins_with_the_translation_and_has_true_scores(translator, penalty):
    sources = ["1 2 3", "", "9 8 7 6 5 4", "5 5 1 0"]
    found = translator.hypotheses(sources, 4, length_penalty=penalty)
    assert [own[0].text for own in found] == translator.translate(sources, length_penalty=penalty)
    assert found.pop(1) == [("", -math.inf)] * 4
    for source, own in zip(filter(None, sources), found, strict=True):
        true = translator.score([(source, text) for text, _ in own])
        assert [score for _, score in own] == pytest.approx(
            [each.log_probability / each.tokens**penalty for each in true], abs=1e-4
        )
        assert len(set(own)) == 4 and own == sorted(own, key=lambda each: -each.score)


def test_samples_follow_the_models_probabilities(translator):
    (samples,) = translator.hypotheses(["1 2 3"], 3000, sampling=Sampling(seed=0), length_penalty=0.0)
    ((best,),) = translator.hypotheses(["1 2 3"], 1, length_penalty=0.0)
    expected, share = math.exp(best.score), sum(each.text == best.text for each in samples) / 3000
    assert abs(share - expected) < 4 * math.sqrt(expected / 3000) and share > 0
    assert translator.translate(["1 2 3", "4"], sampling=Sampling(0.0)) == translator.translate(["1 2 3", "4"], 1)
    assert translator.translate("1 2", sampling=Sampling(top_k=1)) == translator.translate("1 2", 1)


def test_the_cache_is_a_distribution_that_helps_on_text_that_repeats():
    text = lines(sentences(6) * 8)
    data = StreamDataModule(write("a.txt", text), val="a.txt", eval_batch_size=1, seq_len=7)
    plain, cached = (
        met(model_for(data, cache_size=size, cache_share=0.5, cache_sharpness=5000.0), data) for size in (0, 60)
    )
    log_probs = torch.cat([cached(batch)[0] for batch in data.val_dataloader()]).detach()
    torch.testing.assert_close(log_probs.exp().sum(1), torch.ones(len(log_probs)))
    losses = [
        torch.cat([model.losses(batch)[batch.mask] for batch in data.val_dataloader()]).detach()
        for model in (plain, cached)
    ]
    targets = torch.tensor(data.tokenizer.encode(text)[1:])
    torch.testing.assert_close(losses[1], -log_probs[torch.arange(len(targets)), targets])
    assert losses[1].mean() < 0.9 * losses[0].mean()
    at_once = StreamDataModule(val="a.txt", vocab=data.tokenizer, eval_batch_size=1, seq_len=400)
    torch.testing.assert_close(
        cached.losses(next(iter(at_once.val_dataloader())))[0, : len(targets)].detach(), losses[1]
    )
    assert cached.generate("w1", 40, seed=1) == plain.generate("w1", 40, seed=1)


@pytest.mark.usefixtures("run")
@pytest.mark.parametrize("kind", ["stream", "packed"])
@pytest.mark.parametrize("option", ["weight_dropout", "embedding_dropout", "locked_dropout"])
def test_each_dropout_acts_in_training_only(kind, option):
    data = data_of(kind)
    batch, locked = next(iter(data.train_dataloader())), option == "locked_dropout"
    plain, model = model_for(data, dropout=0.0), model_for(data, dropout=0.5 * locked, **{option: locked or 0.5})
    assert torch.equal(plain.eval().losses(batch), model.eval().losses(batch))
    (losses := model.train().losses(batch)).sum().backward()
    assert not torch.allclose(losses, plain.losses(batch)) and all(each.grad is not None for each in model.parameters())
    assert (0.4 < (model.rnn.weight_hh_l0.grad == 0).float().mean() < 0.6) == (option == "weight_dropout")
