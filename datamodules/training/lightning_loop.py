"""All use of Lightning's private parts, which is why its minor version is pinned.

Lightning guesses from a checkpoint's counters where it was saved, and loses an epoch, a validation or a scheduler's
step where it guesses wrong. Here the counters are written from a `Point`, in the few patterns that it reads rightly.
"""

from typing import Any

from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import EarlyStopping
from torch import Tensor

from .state import Point, Stage

_COUNTS = ("ready", "started", "processed", "completed")


def mend_counters(checkpoint: dict[str, Any], point: Point, *, automatic_optimization: bool) -> None:
    loop = checkpoint["loops"]["fit_loop"]
    inside = point.is_inside_an_epoch
    epoch = point.epoch + (point.stage is Stage.EPOCH_ENDED)
    epochs = {"ready": epoch + inside, "started": epoch + inside, "processed": epoch, "completed": epoch}
    loop["epoch_progress"] = {"total": epochs, "current": epochs}
    loop["epoch_loop.batch_progress"] = {
        "total": dict.fromkeys(_COUNTS, point.total_batches),
        "current": dict.fromkeys(_COUNTS, point.batches if inside else 0),
        "is_last_batch": inside and point.is_last_batch,
    }
    # A validation that looks begun is run from its start.
    begun = int(point.validation_due)
    loop["epoch_loop.val_loop.batch_progress"] = {
        "total": {"ready": begun, "started": begun, "processed": 0, "completed": 0},
        "current": dict.fromkeys(_COUNTS, 0),
        "is_last_batch": False,
    }
    # The loggers' step. Inside an epoch, Lightning adds that of the last batch itself.
    logged = checkpoint["global_step"] if automatic_optimization else point.total_batches
    adds_one = inside and not (automatic_optimization and point.accumulating)
    loop["epoch_loop.state_dict"]["_batches_that_stepped"] = logged - adds_one
    loop["state_dict"].pop("combined_loader", None)


def count_update(checkpoint: dict[str, Any], global_step: int) -> None:
    """For an exception that came between the optimizer's update and Lightning's counting it."""
    loop = checkpoint["loops"]["fit_loop"]
    steps = loop["epoch_loop.automatic_optimization.optim_progress"]["optimizer"]["step"]
    if steps["total"]["completed"] == global_step - 1:
        checkpoint["global_step"] = steps["total"]["completed"] = global_step


def start_from(trainer: Trainer, point: Point, *, validate: bool) -> None:
    """Takes back what Lightning concluded from the mended counters, where that would repeat a scheduler's step."""
    fit_loop = trainer.fit_loop
    if not point.is_inside_an_epoch:
        for loop in fit_loop, fit_loop.epoch_loop, fit_loop.epoch_loop.val_loop:
            loop.on_iteration_done()
    elif not validate:
        fit_loop.epoch_loop.reset_restart_stage()
        fit_loop.epoch_loop.val_loop.reset_restart_stage()


def end_restart(trainer: Trainer) -> None:
    """Else Lightning skips ReduceLROnPlateau at the end of the epoch that it resumed in."""
    trainer.fit_loop.on_iteration_done()


def is_validation_scheduled(trainer: Trainer) -> bool:
    """Whether one follows the last batch in a run that nothing has asked to stop."""
    epoch_loop, asked = trainer.fit_loop.epoch_loop, trainer.should_stop
    if epoch_loop.val_loop._combined_loader is not None and epoch_loop.val_loop.skip:
        return False
    trainer.should_stop = False
    scheduled = epoch_loop._should_check_val_fx(trainer.fit_loop._data_fetcher)  # type: ignore[arg-type]
    trainer.should_stop = asked
    return scheduled


def set_max_steps(trainer: Trainer, steps: int) -> None:
    trainer.fit_loop.epoch_loop.max_steps = steps


def batches_begun(trainer: Trainer) -> int:
    """In all epochs together."""
    return trainer.fit_loop.total_batch_idx + 1


def scheduler_steps(trainer: Trainer) -> int:
    return trainer.fit_loop.epoch_loop.scheduler_progress.total.completed


def training_source(trainer: Trainer) -> object:
    """The DataModule, model or loader that `fit` was given."""
    return trainer.fit_loop._data_source.instance


def requeue_signal(trainer: Trainer) -> int | None:
    """The signal on which Lightning saves a checkpoint and has SLURM queue the job again."""
    environment = trainer._accelerator_connector.cluster_environment
    return getattr(environment, "requeue_signal", None) if getattr(environment, "auto_requeue", False) else None


def loader_states(checkpoint: dict[str, Any]) -> list[dict[str, Any]]:
    return list(checkpoint["loops"]["fit_loop"]["state_dict"].get("combined_loader", ()))


def latest_metrics(trainer: Trainer) -> dict[str, Any]:
    """`trainer.callback_metrics`, without the computing and the exchanges between ranks that reading it can start."""
    return trainer._logger_connector._callback_metrics


def checks_at_epoch_end(callback: EarlyStopping) -> bool:
    return bool(callback._check_on_train_epoch_end)


def epoch_sums(trainer: Trainer) -> dict[str, list[Tensor]]:
    """The sum and the count behind each mean that training logs for the epoch, by the name that it is logged under."""
    return {name: [metric.value, metric.cumulated_batch_size] for name, metric in _epoch_means(trainer).items()}


def add_epoch_sums(trainer: Trainer, sums: dict[str, list[Tensor]]) -> None:
    """Takes out of `sums` those that Lightning has begun to keep, and adds them to its own."""
    for name, metric in _epoch_means(trainer).items():
        if name in sums:
            value, count = (part.to(metric.value.device) for part in sums.pop(name))
            metric.value, metric.cumulated_batch_size = metric.value + value, metric.cumulated_batch_size + count


def _epoch_means(trainer: Trainer) -> dict[str, Any]:
    return {
        metric.meta.forked_name(on_step=False): metric
        for _, metric in trainer.fit_loop.epoch_loop._results.valid_items()
        if metric.is_tensor and metric.meta.on_epoch and metric.meta.is_mean_reduction
    }
