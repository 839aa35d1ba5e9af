"""What acts on a run from outside its steps: learning-rate schedulers and early stopping."""

import math
from typing import Any, NamedTuple

from lightning.pytorch import Trainer
from lightning.pytorch.utilities import rank_zero_info
from torch import Tensor

from .run import Position
from .state import Mark, Point, Stage

_PROGRESS = ("wait_count", "best_score", "stopping_reason")


class Rates(NamedTuple):
    """The schedulers' state, and the settings that they change in each optimizer's groups."""

    schedulers: list[dict[str, Any]]
    groups: list[list[dict[str, Any]]]

    @classmethod
    def of(cls, trainer: Trainer) -> "Rates":
        return cls(
            [config.scheduler.state_dict() for config in trainer.lr_scheduler_configs],
            [[_settings(group) for group in getattr(each, "param_groups", ())] for each in trainer.optimizers],
        )

    def write_into(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["lr_schedulers"] = self.schedulers
        for state, groups in zip(checkpoint["optimizer_states"], self.groups, strict=False):
            for group, settings in zip(state.get("param_groups", ()), groups, strict=False):
                group.update(settings)


def _settings(group: dict[str, Any]) -> dict[str, Any]:
    return {
        name: each.clone() if isinstance(each, Tensor) else each for name, each in group.items() if name != "params"
    }


def updates_after_a_change(trainer: Trainer, position: Position) -> float | None:
    """How many a run takes in all, if it has changed course. Lightning takes the earlier epochs to be like the new."""
    if not (position.run and position.run.course.changes) or (trainer.max_epochs or -1) < 0:
        return None
    position, accumulated = position.upcoming(), trainer.accumulate_grad_batches
    epochs = (trainer.max_epochs or 0) - position.epoch
    left = epochs * -(-trainer.num_training_batches // accumulated) - position.step // accumulated
    return min(trainer.global_step + left, trainer.max_steps if trainer.max_steps >= 0 else math.inf)


def early_stopping_state(trainer: Trainer) -> dict[str, dict[str, Any]]:
    states = {callback.state_key: callback.state_dict() for callback in trainer.early_stopping_callbacks}
    return {key: {name: state[name] for name in _PROGRESS if name in state} for key, state in states.items()}


def catch_up(trainer: Trainer, mark: Mark, point: Point, *, will_validate: bool) -> None:
    """Do what the unbroken run did after the point, and Lightning won't."""
    _repeat_early_stopping(trainer, mark, point)
    model = trainer.lightning_module
    for config in trainer.lr_scheduler_configs if model.automatic_optimization else ():
        by_step = config.interval == "step"
        if not config.reduce_on_plateau:
            owed = point.stage is Stage.UPDATED and (by_step or point.is_last_batch)
        elif by_step:
            owed = point.stage in (Stage.UPDATED, Stage.STEPPED, Stage.VALIDATED) and not will_validate
        else:
            owed = point.stage is Stage.EPOCH_ENDED
        count = point.batches if by_step else point.epoch + 1
        if owed and count % config.frequency == 0 and not (by_step and point.accumulating):
            score = mark.metrics.get(config.monitor or "") if config.reduce_on_plateau else None
            if score is not None or not config.reduce_on_plateau:
                model.lr_scheduler_step(config.scheduler, score)


def _repeat_early_stopping(trainer: Trainer, mark: Mark, point: Point) -> None:
    """Whether it had checked before the checkpoint was saved depends on the callbacks' order, so it checks anew."""
    for callback in trainer.early_stopping_callbacks:
        if (state := mark.early_stopping.get(callback.state_key)) is None:
            continue
        callback.load_state_dict(callback.state_dict() | state)
        if callback.monitor in mark.metrics and point.stage is Stage.VALIDATED:
            callback.on_validation_end(trainer, trainer.lightning_module)
        elif callback.monitor in mark.metrics and point.stage is Stage.EPOCH_ENDED:
            callback.on_train_epoch_end(trainer, trainer.lightning_module)
        if callback.state_dict().get("stopping_reason"):
            trainer.should_stop = True
            rank_zero_info(f"Early stopping on {callback.monitor} ended this run. To go on, leave that callback out.")
