"""Follows a Trainer through its public hooks, so that a DataModule knows which batches were really used."""

from typing import TYPE_CHECKING, Any

from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.utilities import rank_zero_warn

from .position import Position

if TYPE_CHECKING:
    from ..base import TextDataModule


class PositionTracker(Callback):
    """A DataModule puts this first among its Trainer's callbacks, so it has spoken before any checkpoint is saved.

    Loaders only read the position. Looking at a batch, or failing inside a step, therefore skips nothing.
    """

    def __init__(self, data: "TextDataModule") -> None:
        self.data = data
        self._step_at_start = 0

    def attach(self, trainer: Trainer) -> None:
        others = [callback for callback in trainer.callbacks if not isinstance(callback, PositionTracker)]  # type: ignore[attr-defined]
        trainer.callbacks = [self, *others]  # type: ignore[attr-defined]

    def _position(self, trainer: Trainer) -> Position:
        # The Trainer may have moved on to other data.
        return self.data.position if getattr(trainer, "datamodule", None) is self.data else Position()

    def on_load_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        """Lightning hands a DataModule's state only to a class of the same name."""
        if getattr(trainer, "datamodule", None) is self.data and type(self.data).__qualname__ not in checkpoint:
            for state in checkpoint.values():
                if isinstance(state, dict) and "seqfeed_format" in state and "position" in state:
                    self.data.load_state_dict(state)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.ckpt_path is not None:
            for difference in differences_from_unbroken_run(self._position(trainer), trainer):
                rank_zero_warn(f"This resumed run will differ from an unbroken one: {difference}")

    def on_train_batch_start(self, trainer: Trainer, *_: Any) -> None:
        position = self._position(trainer)
        position.epoch, position.step = position.upcoming()
        position.finished = position.validation_due = False
        position.trainer_epoch, position.moment = trainer.current_epoch, "inside a step"
        self._step_at_start = trainer.global_step

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *args: Any) -> None:
        position, batch_idx = self._position(trainer), args[-1]
        position.step += 1
        position.finished = trainer.is_last_batch or position.step >= trainer.num_training_batches
        position.run, position.moment = self.data.current_run, "after a step"
        position.gradients_pending = pl_module.automatic_optimization and trainer.global_step == self._step_at_start
        every = trainer.check_val_every_n_epoch
        batches = batch_idx + 1 + (0 if every else trainer.current_epoch * trainer.num_training_batches)
        position.validation_due = bool(
            trainer.enable_validation
            and self.data.has_split("val")
            and (trainer.current_epoch + 1) % (every or 1) == 0
            and trainer.val_check_batch
            and batches % trainer.val_check_batch == 0
        )

    def on_exception(self, trainer: Trainer, *_: Any) -> None:
        position = self._position(trainer)
        if position.moment == "inside a step" and trainer.global_step != self._step_at_start:
            position.moment = "inside a step, after its update"

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.state.fn == "validate":
            self._check_ranks(trainer, "val")

    def on_test_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._check_ranks(trainer, "test")

    def on_predict_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._check_ranks(trainer, "predict")

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.state.fn == "fit" and not trainer.sanity_checking:
            self._position(trainer).validation_due = False

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        position = self._position(trainer)
        stopped = trainer.should_stop or 0 <= trainer.max_steps <= trainer.global_step
        # A model can end an epoch early by returning -1.
        position.finished = position.finished or (not stopped and position.trainer_epoch == trainer.current_epoch)
        position.moment = "at an epoch's end"

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._position(trainer).moment = "after fit"

    def _check_ranks(self, trainer: Trainer, split: str) -> None:
        if getattr(trainer, "datamodule", None) is self.data:
            self.data.check_ranks_agree(split)


def differences_from_unbroken_run(position: Position, trainer: Trainer) -> list[str]:
    """What Lightning loses on resuming from this position, and its public interfaces give no way to mend."""
    differences = []
    epoch_closed = position.moment in ("at an epoch's end", "after fit")
    by_steps, by_epochs = trainer.max_steps != -1, trainer.max_epochs != -1
    if epoch_closed and (by_steps or not position.finished):
        last_but_one = ((trainer.max_epochs or 0) - 1) * -(
            -trainer.num_training_batches // trainer.accumulate_grad_batches
        )
        if by_epochs and not (by_steps and trainer.max_steps <= last_but_one):
            differences.append(
                "Lightning counts the checkpoint's epoch once too often, so `max_epochs` ends the run an epoch early. "
                "Raise it by one. To avoid this, save with `every_n_train_steps` or `save_on_train_epoch_end=False`."
            )
        elif position.moment == "after fit":
            differences.append("it was saved after `fit` returned, so Lightning's epoch numbers are one too high.")
    if position.validation_due:
        differences.append("a validation was due right after the checkpoint was saved, and Lightning skips it.")
    if any(config.reduce_on_plateau for config in trainer.lr_scheduler_configs):
        differences.append("ReduceLROnPlateau is updated after a checkpoint is saved, so it can miss one update.")
    if position.moment == "inside a step, after its update":
        differences.append("it was interrupted just after an update, and Lightning trains on that batch again.")
    restored = any(getattr(callback, "restores_gradients", False) for callback in trainer.callbacks)  # type: ignore[attr-defined]
    if position.gradients_pending and not restored:
        differences.append(
            "the gradients accumulated since the last update aren't in the checkpoint. "
            "The callback seqfeed.models.ExactResume saves them."
        )
    return differences
