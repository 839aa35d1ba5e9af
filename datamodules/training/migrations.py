"""Reads the stored state of every released format as that of the current one."""

from dataclasses import replace
from typing import Any

from lightning.pytorch import Trainer

from ..basics.errors import DataError
from . import lightning_loop
from .run import FORMAT1_DATA, Position, Run
from .state import FORMAT_KEY, RESUME_KEY, STATE_FORMAT, Mark, Point, RankState, Resume, Stage


def check_format(state: dict[str, Any]) -> int:
    if (version := int(state[FORMAT_KEY])) > STATE_FORMAT:
        raise DataError(f"This checkpoint has format {version}, from a newer seqfeed. Upgrade seqfeed.")
    return version


def read_position(state: dict[str, Any]) -> Position:
    """From the state of a DataModule or of its training loader."""
    if check_format(state) == 1:
        return _format1_position(state["position"])
    return Position.from_plain(state["position"])


def read_resume(checkpoint: dict[str, Any], data_state: dict[str, Any] | None, trainer: Trainer) -> Resume | None:
    """`data_state` is the DataModule's part of the checkpoint, when the loop is to be mended."""
    saved = checkpoint.get(RESUME_KEY)
    if saved and check_format(saved) > 1:
        return Resume.from_plain(saved)
    position = data_state["position"] if data_state and check_format(data_state) == 1 else {}
    return (
        _format1_resume(checkpoint, position, trainer) if saved or position.get("trainer_epoch") is not None else None
    )


def _format1_position(position: dict[str, Any]) -> Position:
    run = None
    if options := dict(position["run"]):
        plan, data, rows = (options.pop(key) for key in ("layout", "data", "batch_size x devices"))
        shuffle, seed, drop_last = (options.pop(key) for key in ("shuffle", "seed", "drop_last"))
        options["devices"] = options.pop("the number of devices", None)
        run = Run(plan, FORMAT1_DATA + data, rows, shuffle, seed, drop_last, options, split={"is_format1": True})
    return Position(position["epoch"], position["step"], position["finished"], run)


def _format1_resume(checkpoint: dict[str, Any], position: dict[str, Any], trainer: Trainer) -> Resume:
    """Format 1 had the ranks' state only with the callback, and named the moment in the DataModule's position."""
    saved = checkpoint.get(RESUME_KEY) or {"devices": trainer.world_size, "ranks": []}
    ranks = [RankState(number, rank["random"], rank["carried"]) for number, rank in enumerate(saved["ranks"])]
    gradients = [rank["gradients"] for rank in saved["ranks"] if "gradients" in rank]
    latest, last_update = Mark(None, ranks), None
    if position.get("trainer_epoch") is not None:
        point = _format1_point(checkpoint, position, trainer)
        latest = _with_scores_to_come(Mark(point, ranks), point, checkpoint, trainer)
        if point.accumulating:  # the random and carried state of that moment weren't kept
            back = point.batches % trainer.accumulate_grad_batches
            earlier = Point(Stage.BATCH_DONE, point.epoch, point.batches - back, point.total_batches - back)
            last_update = Mark(earlier, [])
    return Resume(saved["devices"], saved["devices"], latest, gradients, last_update)


def _format1_point(checkpoint: dict[str, Any], position: dict[str, Any], trainer: Trainer) -> Point:
    moment, progress = position["moment"], checkpoint["loops"]["fit_loop"]["epoch_loop.batch_progress"]
    begun, finished = progress["total"]["ready"], position["finished"]
    point = Point(Stage.BATCH_DONE, position["trainer_epoch"], position["step"], begun, finished)
    point = replace(point, accumulating=position["gradients_pending"] and not finished)
    if moment == "after a step":
        return replace(point, stage=Stage.STEPPED, validation_due=position["validation_due"])
    if moment == "at an epoch's end" and finished:
        return replace(point, stage=Stage.EPOCH_ENDED)
    if moment == "after fit" and finished:
        return Point(Stage.BETWEEN_EPOCHS, point.epoch + 1, 0, begun)
    if not moment.startswith("inside a step"):
        return point
    if moment == "inside a step" and progress["current"]["processed"] < progress["current"]["ready"]:
        return replace(point, total_batches=begun - 1)
    # The step was taken, though the position didn't count it.
    batches, is_last = point.batches + 1, progress["is_last_batch"]
    accumulating = bool(batches % trainer.accumulate_grad_batches) and not is_last
    scheduled = any(state.get("last_epoch") == checkpoint["global_step"] for state in checkpoint["lr_schedulers"])
    stage = Stage.STEPPED if scheduled else Stage.UPDATED
    return Point(stage, point.epoch, batches, begun, is_last, validation_due=True, accumulating=accumulating)


def _with_scores_to_come(mark: Mark, point: Point, checkpoint: dict[str, Any], trainer: Trainer) -> Mark:
    """Format 1 stored no scores. Where one has yet to be acted on, the validation that gave it is run again."""
    if not point.is_last_batch or point.validation_due or point.stage is Stage.UPDATED:
        return mark
    ended, states = point.stage is Stage.EPOCH_ENDED, checkpoint.get("callbacks", {})
    stoppers = [each for each in trainer.early_stopping_callbacks if each.state_key in states]
    have_checked = [each for each in stoppers if ended or not lightning_loop.checks_at_epoch_end(each)]
    has_plateau = any("num_bad_epochs" in state for state in checkpoint.get("lr_schedulers", ()))
    if not has_plateau and have_checked == stoppers:
        return mark
    # Seeing the same score again counts as one more wait.
    early_stopping = {each.state_key: {"wait_count": states[each.state_key]["wait_count"] - 1} for each in have_checked}
    return Mark(replace(point, stage=Stage.STEPPED, validation_due=True), mark.ranks, early_stopping=early_stopping)
