"""Keeps a run's latest checkpoint."""

import os
import shlex
import sys
from typing import Any

from lightning.fabric.utilities.cloud_io import get_filesystem
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.utilities.exceptions import SIGTERMException

_STEPS_BETWEEN_SAVES = 2000


class LastCheckpoint(Checkpoint):
    """Keeps `last.ckpt` beside the best one, also when Ctrl-C or SIGTERM stops the run.

    `ModelCheckpoint(save_last=True)` waits for a better score. `remedy` is shown after such a stop, with the {path}.
    """

    def __init__(self, remedy: str = "To go on, pass ckpt_path={path} to fit.") -> None:
        self._remedy, self._path = remedy, ""
        self._saved_step = -1
        self._is_current = False

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        folders = (getattr(each, "dirpath", None) for each in trainer.checkpoint_callbacks)
        self._path = os.path.join(next(filter(None, folders), None) or f"{trainer.log_dir}/checkpoints", "last.ckpt")

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        if self._path and trainer.state.fn == "fit" and isinstance(exception, KeyboardInterrupt | SIGTERMException):
            self._save(trainer)
            if trainer.is_global_zero:
                remedy = self._remedy.replace("{path}", shlex.quote(self._path))
                print(f"\nStopped at step {trainer.global_step:,}, which is saved. {remedy}", file=sys.stderr)

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        step, self._is_current = trainer.global_step, False
        if step > 0 and step % _STEPS_BETWEEN_SAVES == 0 and step != self._saved_step:
            self._save(trainer)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.state.fn == "fit" and not trainer.sanity_checking:
            self._save(trainer)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not self._is_current:
            self._save(trainer)

    def _save(self, trainer: Trainer) -> None:
        """Under another name first, so that a kill while writing leaves the one before."""
        if trainer.fast_dev_run:  # type: ignore[attr-defined]
            return
        self._saved_step, self._is_current = trainer.global_step, True
        path = self._path
        trainer.save_checkpoint(f"{path}.partial", weights_only=False)
        # AsyncCheckpointIO has only queued the writing, for its one thread.
        queue = getattr(trainer.strategy.checkpoint_io, "_executor", None)
        if trainer.is_global_zero and queue:
            queue.submit(_put_in_place, path)
        elif trainer.is_global_zero:
            _put_in_place(path)
        trainer.strategy.barrier()  # else another rank could begin the next shards before these have moved


def _put_in_place(path: str) -> None:
    files = get_filesystem(path)
    if files.isdir(path):  # a sharded strategy's, which can't be replaced in one move
        files.mv(path, f"{path}.old", recursive=True)
    files.mv(f"{path}.partial", path, recursive=files.isdir(f"{path}.partial"))
    if files.exists(f"{path}.old"):
        files.rm(f"{path}.old", recursive=True)
