"""Logs the learning rate, and how fast training goes."""

import time
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer


class Pace(Callback):
    """Logs `lr` and `tokens_per_second`: the scored targets of all devices, without the time of validations."""

    def __init__(self) -> None:
        self._since: float | None = None
        self._seconds, self._tokens, self._rate = 0.0, 0, 0.0

    def on_train_batch_start(self, trainer: Trainer, *_: Any) -> None:
        self._since = self._since or time.perf_counter()
        self._rate = trainer.optimizers[0].param_groups[0]["lr"] if trainer.optimizers else 0.0

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, *_: Any
    ) -> None:
        now, every = time.perf_counter(), trainer.log_every_n_steps  # type: ignore[attr-defined]
        self._seconds, self._since = self._seconds + now - (self._since or now), now
        self._tokens += getattr(batch, "total_targets", 0)
        if every and (
            trainer.global_step % every == 0 or trainer.is_last_batch or trainer.global_step == trainer.max_steps
        ):
            pl_module.log_dict({"lr": float(self._rate), "tokens_per_second": self._tokens / (self._seconds or 1)})
            self._seconds, self._tokens = 0.0, 0

    def on_validation_start(self, *_: Any) -> None:
        self._since = None

    def on_train_epoch_end(self, *_: Any) -> None:
        self._since = None
