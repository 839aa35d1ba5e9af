"""Resumed runs against unbroken ones, on one device."""

import shutil
import time
import warnings
from datetime import timedelta

import pytest
import torch
from lightning.pytorch import Callback, LightningModule, seed_everything
from lightning.pytorch.callbacks import ModelCheckpoint
from support import (
    CHATS,
    KINDS,
    MIXTURES,
    Recorder,
    Saver,
    data_of,
    lines,
    model_for,
    same_weights,
    sentences,
    trainer_with,
    write,
    write_corpus,
)
from users_model import At, UsersModel, ask_to_stop

from seqfeed.datamodules import DataError, StreamDataModule
from seqfeed.models import ExactResume, LanguageModel


@pytest.fixture(autouse=True)
def corpus(own_folder):
    write_corpus(count=45, held_out=3)


def fit(kind, *callbacks, moment=None, ckpt_path=None, make_model=model_for, **options):
    run, data = Recorder(), data_of(kind)
    run.model, run.saver = make_model(data), Saver(moment, run)
    if ckpt_path:
        torch.manual_seed(99)
    run.trainer = trainer_with(run, run.saver, *callbacks, **options)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        run.trainer.fit(run.model, data, ckpt_path=ckpt_path, weights_only=True)
    run.differences = " ".join(str(each.message) for each in caught if "will differ" in str(each.message))
    return run


def check_every_checkpoint(kind, moment, every=1, **options):
    unbroken = fit(kind, moment=moment, **options)
    assert len(unbroken.saver.saved) > 1
    for seen, path in list(unbroken.saver.saved.items())[::every]:
        resumed = fit(kind, ckpt_path=path, **options)
        assert resumed.batches == unbroken.batches[seen:], seen
        assert resumed.losses == unbroken.losses[seen:], seen
        assert same_weights(resumed.model, unbroken.model), seen
        assert resumed.trainer.current_epoch == unbroken.trainer.current_epoch or not resumed.batches, seen
        assert resumed.validations == unbroken.validations[unbroken.saver.validated[seen] :], seen
        assert not resumed.differences, seen


@pytest.mark.parametrize("kind", KINDS + CHATS + MIXTURES)
def test_every_datamodule_resumes_from_a_step(kind):
    check_every_checkpoint(kind, "step", every=3, max_epochs=2, limit_val_batches=0)


@pytest.mark.parametrize("moment", ["step", "validation", "epoch"])
@pytest.mark.parametrize(
    "options",
    [
        {"max_epochs": 3},
        {"max_steps": 14},
        {"max_epochs": 2, "val_check_interval": 2},
        {"max_epochs": 2, "accumulate_grad_batches": 4, "val_check_interval": 3},
        {"max_epochs": 3, "limit_train_batches": 4},
        {"max_epochs": 2, "reload_dataloaders_every_n_epochs": 1},
        {"max_steps": 14, "val_check_interval": 5, "check_val_every_n_epoch": None},
    ],
    ids=str,
)
def test_any_moment_under_any_trainer_options(moment, options):
    check_every_checkpoint("packed", moment, **options)


class Plain(LightningModule):
    """A user's model, which knows nothing of seqfeed."""

    def __init__(self, data):
        super().__init__()
        torch.manual_seed(0)
        self.table = torch.nn.Embedding(data.vocab_size, data.vocab_size)

    def training_step(self, batch, batch_idx):
        return torch.nn.functional.cross_entropy(self.table(batch.inputs).transpose(1, 2), batch.targets)

    def validation_step(self, batch, batch_idx):
        self.log("val_loss", self.training_step(batch, batch_idx), batch_size=1)

    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), 0.1)
        cycle = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1.0, self.trainer.estimated_stepping_batches)
        schedule = {"scheduler": cycle, "interval": "step"}
        return {"optimizer": optimizer, "lr_scheduler": schedule}


@pytest.mark.parametrize("moment", ["step", "epoch"])
def test_any_model_resumes_with_no_callback(moment):
    check_every_checkpoint("chunk", moment, make_model=Plain, max_epochs=2)


@pytest.mark.parametrize("options", [{"every_n_train_steps": 3}, {}, {"save_on_train_epoch_end": False}], ids=str)
def test_lightnings_own_checkpoints(options, tmp_path):
    def checkpoints():
        return ModelCheckpoint("saved", "{step}", save_top_k=-1, auto_insert_metric_name=False, **options)

    unbroken = fit("stream", checkpoints(), enable_checkpointing=True, max_epochs=3)
    paths = list((tmp_path / "saved").iterdir())
    assert len(paths) >= 3
    for path in paths:
        resumed = fit("stream", checkpoints(), enable_checkpointing=True, max_epochs=3, ckpt_path=path)
        assert resumed.batches == unbroken.batches[int(path.stem) :] and same_weights(resumed.model, unbroken.model)


class Failure(Callback):
    def __init__(self, hook, batch):
        setattr(self, hook, self.fail)
        self.hook, self.left = hook, batch

    def on_fit_start(self, trainer, model):
        if self.hook == "forward":
            model.projection.register_forward_hook(self.fail)

    def fail(self, *_):
        self.left -= 1
        if not self.left:
            raise RuntimeError("on purpose")

    def on_exception(self, trainer, *_):
        trainer.save_checkpoint("failed.ckpt")


@pytest.mark.parametrize("batch", [3, 4])
@pytest.mark.parametrize("hook", ["on_train_batch_start", "forward", "on_after_backward"])
def test_an_exception_inside_a_step_goes_back_to_the_last_whole_gradients(hook, batch):
    options = {"max_epochs": 2, "accumulate_grad_batches": 2}
    with pytest.raises(RuntimeError, match="on purpose"):
        fit("stream", Failure(hook, batch), **options)
    unbroken, resumed = fit("stream", **options), fit("stream", ckpt_path="failed.ckpt", **options)
    spoiled = (hook, batch) == ("on_after_backward", 4)
    assert resumed.batches == unbroken.batches[batch - 1 - spoiled :]
    assert same_weights(resumed.model, unbroken.model) and not resumed.differences


@pytest.mark.parametrize("moment", ["step", "epoch", "by hand"])
@pytest.mark.parametrize("stop", [{"max_steps": 3}, {"max_steps": 6}, {"max_epochs": 1}], ids=str)
@pytest.mark.parametrize(
    "goal",
    [{"max_epochs": 3}, {"max_steps": 18}, {"max_steps": 18, "max_epochs": 3}, {"max_steps": 9, "max_epochs": 3}],
    ids=str,
)
def test_a_stopped_run_goes_on_exactly(moment, stop, goal):
    level = {"make_model": lambda data: model_for(data, decay=0.0, warmup_steps=1)}
    unbroken, stopped = fit("stream", **goal, **level), fit("stream", moment=moment, **stop, **level)
    seen = len(stopped.batches)
    if moment == "by hand":
        stopped.trainer.save_checkpoint(f"{seen}.ckpt")
    resumed = fit("stream", ckpt_path=f"{seen}.ckpt", **goal, **level)
    assert resumed.steps == unbroken.steps[seen:] and not resumed.differences
    assert resumed.trainer.current_epoch == unbroken.trainer.current_epoch
    assert resumed.batches == unbroken.batches[seen:] and same_weights(resumed.model, unbroken.model)


def users_model(data):
    return UsersModel(data.vocab_size, "two")


def seeded_fit(*given, **options):
    seed_everything(1 + bool(options.get("ckpt_path")), verbose=False)
    return fit(*given, make_model=users_model, **options)


@pytest.mark.parametrize("listed", [0, 1, 2])
@pytest.mark.parametrize("moment", ["step", "epoch"])
def test_a_users_model_needs_no_callback_and_takes_no_harm_from_it(moment, listed):
    options = {"max_epochs": 2, "accumulate_grad_batches": 4}
    unbroken = seeded_fit("stream", moment=moment, **options)
    seen, path = next(iter(unbroken.saver.saved.items()))
    resumed = seeded_fit("stream", *(ExactResume() for _ in range(listed)), ckpt_path=path, **options)
    assert resumed.steps == unbroken.steps[seen:] and same_weights(resumed.model, unbroken.model)


def test_gradients_are_saved_only_while_they_are_needed_and_small(monkeypatch):
    options = {"max_epochs": 1, "accumulate_grad_batches": 4}
    seeded_fit("stream", moment="step", **options)
    assert [bool(torch.load(f"{n}.ckpt")["seqfeed_resume"]["gradients"]) for n in (3, 4, 5)] == [True, False, True]
    monkeypatch.setattr("seqfeed.datamodules.training.rank_state.MAX_GRADIENT_BYTES", 100)
    unbroken = seeded_fit("stream", moment="step", **options)
    assert not any(torch.load("5.ckpt")["seqfeed_resume"]["gradients"])
    resumed = seeded_fit("stream", ckpt_path="5.ckpt", **options)
    assert resumed.steps == unbroken.steps[4:] and same_weights(resumed.model, unbroken.model)


def test_a_time_limit_gives_each_job_that_it_stopped_a_new_allowance():
    unbroken, steps, path = seeded_fit("stream", max_epochs=2), [], None
    for _ in unbroken.steps:
        clock = At("on_train_batch_start", 1, lambda _: time.sleep(0.11))
        saving = {"enable_checkpointing": True, "max_time": timedelta(seconds=0.1), "ckpt_path": path}
        job = seeded_fit("stream", clock, max_epochs=2, **saving)
        steps, path = steps + job.steps, job.trainer.checkpoint_callback.best_model_path
    assert steps == unbroken.steps and same_weights(job.model, unbroken.model)


class Manual(UsersModel):
    """It accumulates by itself, and lowers its rate by hand at each epoch's end."""

    def __init__(self, data):
        super().__init__(data.vocab_size, "by epoch")
        self.automatic_optimization = False

    def training_step(self, batch, batch_idx):
        self.manual_backward(loss := super().training_step(batch))
        if batch_idx % 2:
            self.optimizers().step()
            self.optimizers().zero_grad()
        return loss

    def on_train_epoch_end(self):
        self.lr_schedulers().step()


@pytest.mark.parametrize("batch", [3, 4, 6])
def test_manual_optimization_and_a_stop_that_ends_an_epoch_early(batch):
    def run(*callbacks, **options):
        seed_everything(0, verbose=False)
        return fit("stream", *callbacks, make_model=Manual, max_epochs=2, **options)

    unbroken = run()
    run(At("on_train_batch_end", batch, ask_to_stop)).trainer.save_checkpoint("a.ckpt")
    resumed = run(ckpt_path="a.ckpt")
    # The stop's validation clears the gradients of an odd batch, which is then taken again.
    assert resumed.steps == unbroken.steps[batch - batch % 2 :] and same_weights(resumed.model, unbroken.model)


class Impatient(UsersModel):
    def on_train_batch_start(self, batch, batch_idx):
        return -1 if batch_idx == 3 else None


def test_an_epoch_that_the_model_ends_early_stays_ended():
    options = {"make_model": lambda data: Impatient(data.vocab_size, noisy=False), "max_epochs": 3}
    unbroken = fit("chunk", moment="epoch", **options)
    resumed = fit("chunk", ckpt_path="3.ckpt", **options)
    assert resumed.steps == unbroken.steps[4:] and same_weights(resumed.model, unbroken.model)


def test_loaders_without_their_datamodule_resume_under_a_reference_model():
    runs = []
    for path in None, "4.ckpt":
        run, data = Recorder(), data_of("packed")
        run.model = model_for(data)
        trainer_with(run, Saver(not path and "step", run), max_epochs=2).fit(
            run.model, data.train_dataloader(), ckpt_path=path
        )
        runs.append(run)
    assert runs[1].steps == runs[0].steps[4:] and same_weights(runs[0].model, runs[1].model)


def test_with_other_data_the_callback_restores_the_random_state():
    draws = []
    for path in None, "2.ckpt":
        run, batches = Recorder(), list(data_of("chunk").train_dataloader())[:1] * 4
        seed_everything(len(draws), verbose=False)
        trainer = trainer_with(run, ExactResume(), Saver(not path and "step", run), max_steps=4)
        model = UsersModel(16)
        model.on_after_batch_transfer = lambda batch, _: batch
        trainer.fit(model, torch.utils.data.DataLoader(batches, None), ckpt_path=path)
        draws.append(run.losses)
    assert draws[1] == draws[0][2:]


@pytest.fixture
def checkpoint():
    fit("stream", moment="step", max_steps=3)
    return "3.ckpt"


def resume(data, path):
    recorder = Recorder()
    trainer_with(recorder, max_steps=5).fit(LanguageModel.load_from_checkpoint(path), data, ckpt_path=path)
    return recorder.batches


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"batch_size": 3}, "batch_size x devices was 6"),
        ({"seq_len": 9}, "seq_len was 8"),
        ({"max_vocab": 9}, "another vocabulary"),
    ],
)
def test_other_options_are_refused(checkpoint, change, reason):
    with pytest.raises(DataError, match=reason):
        resume(data_of("stream", **change), checkpoint)


def test_other_data_or_another_layout_is_refused(checkpoint):
    with pytest.raises(DataError, match="layout was 'lanes'"):
        resume(data_of("chunk"), checkpoint)
    with open("train.txt") as file:
        write("train.txt", lines(reversed(file.read().splitlines())))
    with pytest.raises(DataError, match="other data"):
        resume(data_of("stream"), checkpoint)


def test_moved_files_resume(checkpoint):
    expected = resume(data_of("stream"), checkpoint)
    write_corpus("elsewhere", count=45, held_out=3)
    shutil.rmtree("cache")
    assert resume(data_of("stream", "elsewhere"), checkpoint) == expected


def test_a_checkpoint_is_tested_and_fine_tuned_on_new_text(checkpoint):
    path, model = (
        write("new.txt", lines(sentences(40, seed=7)) + "novel words"),
        LanguageModel.load_from_checkpoint(checkpoint),
    )
    (adopted,) = trainer_with().test(model, StreamDataModule(test=path), ckpt_path=checkpoint, verbose=False)
    assert [adopted] == trainer_with().test(model, StreamDataModule(test=path, vocab=checkpoint), verbose=False)
    trainer_with(max_epochs=5).fit(model, StreamDataModule(path, vocab=checkpoint, batch_size=2, seq_len=8))
    (tuned,) = trainer_with().test(model, StreamDataModule(test=path, vocab=checkpoint), verbose=False)
    assert tuned["test_loss"] < adopted["test_loss"]


@pytest.mark.parametrize("key", ["StreamDataModule", "seqfeed_model", "seqfeed_resume"])
def test_state_from_a_later_release_is_refused(checkpoint, key):
    content = torch.load(checkpoint, weights_only=True)
    content[key]["seqfeed_format"] += 1
    torch.save(content, checkpoint)
    with pytest.raises(DataError, match="Upgrade seqfeed"):
        resume(data_of("stream"), checkpoint)
