"""A model as a user would write it, and the ways in which its runs were stopped under format 1."""

import random

import numpy as np
import torch
from lightning.pytorch import Callback, LightningModule
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from torch.optim import lr_scheduler

from seqfeed.models import StateCarrier, weighted_loss


def plateau(optimizer, monitor="val_loss", **config):
    scheduler = lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.7, patience=0, threshold=0.02)
    return {"scheduler": scheduler, "monitor": monitor, **config}


SCHEDULES = {
    "none": lambda optimizer: [],
    "by step": lambda optimizer: [{"scheduler": lr_scheduler.ExponentialLR(optimizer, 0.97), "interval": "step"}],
    "by epoch": lambda optimizer: [lr_scheduler.StepLR(optimizer, 1, 0.7)],
    "cycle": lambda optimizer: [{"scheduler": lr_scheduler.OneCycleLR(optimizer, 0.5, 60), "interval": "step"}],
    "plateau": lambda optimizer: [plateau(optimizer, strict=False)],
    "plateau by step": lambda optimizer: [plateau(optimizer, strict=False, interval="step")],
    "plateau of training": lambda optimizer: [plateau(optimizer, "train_loss")],
    "two": lambda optimizer: SCHEDULES["by step"](optimizer) + SCHEDULES["plateau"](optimizer),
}


class UsersModel(LightningModule):
    """It adds no callback. If `noisy`, it carries state, and draws from every generator at every kind of moment."""

    def __init__(self, vocab_size, schedule="none", noisy=True):
        super().__init__()
        self.schedule, self.noisy = schedule, noisy
        self.embedding, self.head = torch.nn.Embedding(vocab_size, 4), torch.nn.Linear(4, vocab_size)
        self.rnn, self.carry = torch.nn.GRU(4, 4, batch_first=True), StateCarrier()
        with torch.no_grad():
            for weights in self.parameters():
                weights.copy_(torch.arange(weights.numel()).sin().view_as(weights) / 2)

    def forward(self, batch):
        if not self.noisy:
            return self.head(self.embedding(batch.inputs))
        hidden = torch.nn.functional.dropout(self.embedding(batch.inputs), 0.3, self.training)
        return self.head(self.carry(self.rnn, hidden, batch))

    def noise(self):
        return (random.random() + np.random.random() + float(torch.rand(()))) / 10 if self.noisy else 0

    def on_after_batch_transfer(self, batch, dataloader_idx):
        self.noise()
        return batch

    def training_step(self, batch):
        loss = weighted_loss(self(batch), batch) * (1 + self.noise())
        self.log("train_loss", loss, on_step=False, on_epoch=True)
        return loss

    def validation_step(self, batch):
        self.log("val_loss", weighted_loss(self(batch), batch))

    def on_train_epoch_start(self):
        self.noise()

    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), 0.5, momentum=0.5)
        return [optimizer], SCHEDULES[self.schedule](optimizer)


class At(Callback):
    """Calls `action(trainer)` when a hook is reached for the n-th time, outside the sanity check."""

    def __init__(self, hook, count, action):
        self.left, self.action = count, action
        setattr(self, hook, self.reached)

    def reached(self, trainer, *_):
        self.left -= not trainer.sanity_checking
        if self.left == 0 and not trainer.sanity_checking:
            self.action(trainer)


def ask_to_stop(trainer):
    trainer.should_stop = True


def save(trainer):
    trainer.save_checkpoint("saved.ckpt")


class OnPurpose(RuntimeError):
    pass


def fail(trainer):
    raise OnPurpose


def patience():
    return EarlyStopping("val_loss", min_delta=0.05, patience=2)


def default_checkpoint():
    checkpoint = ModelCheckpoint(filename="saved")
    checkpoint.dirpath = "."  # given as an option, it would be stored as an absolute path
    return checkpoint


EPOCHS, BOTH = {"max_epochs": 3}, {"max_epochs": 3, "max_steps": 100}
# Each has the Trainer's options, a schedule, the callbacks of every run, and those that stop or save the first.
STOPS = {
    "asked-to-stop": (EPOCHS, "by epoch", [], lambda: [At("on_train_batch_end", 8, ask_to_stop), default_checkpoint()]),
    "epochs-and-steps": (BOTH, "by step", [], lambda: [At("on_train_epoch_end", 1, save)]),
    "after-fit": (BOTH, "plateau", [], lambda: [At("on_train_epoch_end", 2, ask_to_stop), At("on_fit_end", 1, save)]),
    "validation-due": (EPOCHS, "plateau", [], lambda: [At("on_train_batch_end", 12, save)]),
    "plateau": (
        {"max_epochs": 9},
        "plateau",
        [patience],
        lambda: [At("on_train_epoch_end", 2, ask_to_stop), default_checkpoint()],
    ),
    "patience": ({"max_epochs": 9}, "none", [patience], lambda: [At("on_validation_end", 2, save)]),
    "accumulating": (
        EPOCHS | {"accumulate_grad_batches": 4},
        "by step",
        [],
        lambda: [At("on_train_batch_end", 9, save)],
    ),
    "inside-a-step": (EPOCHS, "by step", [], lambda: [At("on_after_backward", 9, fail), At("on_exception", 1, save)]),
    "after-an-update": (EPOCHS, "by step", [], lambda: [FailingSchedule(9), At("on_exception", 1, save)]),
}


class FailingSchedule(Callback):
    def __init__(self, step):
        self.step = step

    def setup(self, trainer, model, stage):
        usual = model.lr_scheduler_step
        model.lr_scheduler_step = lambda *given: fail(trainer) if trainer.global_step == self.step else usual(*given)
