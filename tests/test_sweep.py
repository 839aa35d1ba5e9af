"""Runs that are stopped at random, in every way and several times over, against the unbroken run.

`pytest tests/test_sweep.py --sweep 3000` tries more of them.
"""

import os
import random
import signal
import time
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

import pytest
import torch
from lightning.pytorch import Callback, seed_everything
from lightning.pytorch.callbacks import GradientAccumulationScheduler, ModelCheckpoint
from lightning.pytorch.loggers import Logger
from lightning.pytorch.plugins.environments import SLURMEnvironment
from support import Recorder, data_of, trainer_with, write, write_corpus
from users_model import SCHEDULES, At, OnPurpose, UsersModel, ask_to_stop, fail, patience

pytestmark = pytest.mark.skipif(not hasattr(signal, "SIGUSR1"), reason="needs POSIX signals")

IN_A_STEP = ["on_train_batch_start", "on_before_backward", "on_after_backward", "on_before_optimizer_step"]
HOOKS = [*IN_A_STEP, "on_train_batch_end", "on_train_epoch_start", "on_validation_batch_end", "after the update"]
ENDS = [{"max_epochs": 4}, {"max_steps": 12}, {"max_epochs": 4, "max_steps": 100}, {"max_epochs": 5, "max_steps": 9}]
VALIDATIONS = [
    {},
    {},
    {"val_check_interval": 2},
    {"val_check_interval": 0.5},
    {"check_val_every_n_epoch": 2},
    {"val_check_interval": 4, "check_val_every_n_epoch": None},
    {"limit_val_batches": 0},
]
OTHERS = [{"limit_train_batches": 4}, {"reload_dataloaders_every_n_epochs": 1}, {"gradient_clip_val": 0.1}]
CHECKPOINTS = [{}, {}, {"save_on_train_epoch_end": False}, {"every_n_train_steps": 2}]


def pytest_generate_tests(metafunc):
    metafunc.parametrize("seed", range(metafunc.config.getoption("--sweep")))


class Killed(BaseException):
    """The process is gone, and saves nothing more."""


class Steps(Logger):
    """Notes the step under which each training batch's figures are logged."""

    name, version = "steps", 0

    def __init__(self):
        super().__init__()
        self.logged = {}

    def log_hyperparams(self, *_):
        pass

    def log_metrics(self, metrics, step):
        if "update" in metrics:
            self.logged[metrics["update"]] = step


class Model(UsersModel):
    def training_step(self, batch):
        self.log("update", float(self.global_step))
        return super().training_step(batch)

    def optimizer_step(self, *given):
        super().optimizer_step(*given)
        for callback in self.trainer.callbacks:
            getattr(callback, "after the update", lambda _: None)(self.trainer)


class Job(Recorder):
    """Saves on an exception, and notes how many batches its latest checkpoint holds, where that is certain."""

    saved_batches, has_crashed = None, False

    def on_save_checkpoint(self, trainer, *_):
        self.saved_batches = None if self.has_crashed else len(self.batches)

    def on_exception(self, trainer, model, error):
        self.has_crashed = isinstance(error, OnPurpose)
        if not isinstance(error, Killed):
            trainer.save_checkpoint("run/exception.ckpt")


def kill(trainer):
    raise Killed


class Case:
    def __init__(self, seed):
        self.draw = draw = random.Random(seed)
        self.seed, self.kind = seed, draw.choice(["chunk", "stream", "packed"])
        self.schedule, self.checkpoint = draw.choice(list(SCHEDULES)), draw.choice(CHECKPOINTS)
        self.options = {**draw.choice(ENDS), **draw.choice(VALIDATIONS), "num_sanity_val_steps": draw.choice([0, 1])}
        self.options |= {name: value for each in OTHERS if draw.random() < 0.25 for name, value in each.items()}
        self.accumulation = draw.choice([1, 1, 2, 4, {0: 2, 1: 3}])
        validates_each_epoch = not {"check_val_every_n_epoch", "limit_val_batches"} & self.options.keys()
        self.story = []
        self.is_patient = validates_each_epoch and draw.random() < 0.3

    def fit(self, *callbacks, ckpt_path=None, **options):
        """One job. Each has generators in another state, as a new process would."""
        seed_everything(self.draw.randrange(1000) if ckpt_path else self.seed, verbose=False)
        run, data, options = Job(), data_of(self.kind), self.options | options
        callbacks = [*callbacks, run, ModelCheckpoint("run", **self.checkpoint)]
        callbacks += [stopper := patience()] * self.is_patient
        # Lightning asks it for a verdict when a stop ends a first epoch that no validation has seen.
        stopper.strict = bool(ckpt_path) and options.get("max_steps") == self.options.get("max_steps")
        if isinstance(self.accumulation, dict):
            callbacks.append(GradientAccumulationScheduler(self.accumulation))
        else:
            options["accumulate_grad_batches"] = self.accumulation
        run.model, run.logger = Model(data.vocab_size, self.schedule), Steps()
        options |= {"enable_checkpointing": True, "default_root_dir": "run", "log_every_n_steps": 1}
        run.trainer = trainer_with(*callbacks, logger=run.logger, **options)
        with suppress(Killed, SystemExit, OnPurpose):
            run.trainer.fit(run.model, data, ckpt_path=ckpt_path, weights_only=True)
        return run

    def stopped_fit(self, ckpt_path, done, monkeypatch):
        draw, options, callbacks = self.draw, {}, []
        way = draw.choice(["max_time", "should_stop", "max_steps", "SIGTERM", "SIGINT", "SLURM", "exception", "kill"])
        hook = draw.choice(HOOKS + ["on_validation_end", "on_train_epoch_end"] * (way != "should_stop"))
        count = draw.randint(1, 2 if "epoch" in hook or "validation" in hook else 7)
        actions = {
            "should_stop": ask_to_stop,
            "exception": fail,
            "kill": kill,
            "SIGTERM": lambda _: os.kill(os.getpid(), signal.SIGTERM),
            "SIGINT": lambda _: os.kill(os.getpid(), signal.SIGINT),
            "SLURM": lambda _: os.kill(os.getpid(), signal.SIGUSR1),
        }
        if way == "max_time":
            clock = time.monotonic
            options["max_time"] = timedelta(hours=1)
            callbacks.append(At(hook, count, lambda _: monkeypatch.setattr(time, "monotonic", lambda: clock() + 4000)))
        elif way == "max_steps":
            options["max_steps"] = min(done + count, self.options.get("max_steps", 100))
        else:
            callbacks.append(At(hook, count, actions[way]))
        if way == "SLURM":
            options["plugins"] = SLURMEnvironment()
            callbacks.append(KilledOnceRequeued())
        self.story.append((way, hook, count))
        run = self.fit(*callbacks, ckpt_path=ckpt_path, **options)
        if way in ("should_stop", "max_time", "max_steps") and draw.random() < 0.3:
            run.trainer.save_checkpoint("run/after.ckpt")
            self.story.append("saved after fit")
        return run


class KilledOnceRequeued(Callback):
    def on_train_batch_start(self, trainer, *_):
        if Path("requeued").exists():
            Path("requeued").unlink()
            raise Killed

    on_validation_batch_start = on_train_batch_start


@pytest.fixture
def stand_in_slurm(monkeypatch, tmp_path):
    os.chmod(write("bin/scontrol", "#!/bin/sh\ntouch requeued\n"), 0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    monkeypatch.setenv("SLURM_JOB_ID", "1")


def newest_checkpoint():
    return max(Path("run").glob("*.ckpt"), key=lambda path: path.stat().st_mtime_ns, default=None)


def test_a_run_stopped_at_random_is_the_unbroken_run(seed, monkeypatch, stand_in_slurm):
    write_corpus(count=45, held_out=3)
    case = Case(seed)
    unbroken, jobs, path = case.fit(), [], None
    for each in Path("run").glob("*.ckpt"):
        each.unlink()
    for _ in range(case.draw.randint(1, 4)):
        done = torch.load(path)["global_step"] if path else 0
        jobs.append(case.stopped_fit(path, done, monkeypatch))
        path = newest_checkpoint()
    jobs.append(case.fit(ckpt_path=path))
    about = f"{vars(case)}, taking {[(job.steps[0][:2], len(job.steps)) for job in jobs if job.steps]}"

    # Each job takes a stretch of the unbroken run's steps. One that lost work goes back, but none leaves a gap.
    reached, next_step = 0, 0
    for job in jobs:
        if job.steps:
            first = [step[:2] for step in unbroken.steps].index(job.steps[0][:2])
            assert first <= reached and job.steps == unbroken.steps[first : first + len(job.steps)], about
            assert next_step in (first, None), about
            next_step = None if job.saved_batches is None else first + job.saved_batches
            reached = max(reached, first + len(job.steps))
        assert job.logger.logged.items() <= unbroken.logger.logged.items(), about
    assert reached == len(unbroken.steps), about
    assert set(unbroken.validations) <= {validation for job in jobs for validation in job.validations}, about
    torch.testing.assert_close(jobs[-1].model.state_dict(), unbroken.model.state_dict(), atol=0, rtol=0, msg=about)
