"""Writes a follower's point into a checkpoint, and brings a Trainer back to it."""

from dataclasses import replace
from typing import Any, Self

from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import GradientAccumulationScheduler, ProgressBar, Timer
from lightning.pytorch.utilities import rank_zero_warn
from torch import Tensor

from . import lightning_loop, rank_state, schedules
from .feed import Feed
from .follower import Follower, Snapshot
from .migrations import read_resume
from .ranks import from_every_rank, placement_under
from .state import FORMAT_KEY, RESUME_KEY, Mark, Point, Resume, Stage, stored


def write_resume(
    checkpoint: dict[str, Any], trainer: Trainer, follower: Follower, feed: Feed | None, *, with_other_ranks: bool
) -> None:
    """Every rank must call this, if `with_other_ranks`. After a crash they may never get here."""

    def gathered(own: Any) -> list[Any]:
        return from_every_rank(own) if with_other_ranks and trainer.world_size > 1 else [own]

    def whole(mark: Mark) -> Mark:
        metrics = {name: value.detach().cpu() for name, value in mark.metrics.items() if isinstance(value, Tensor)}
        ranks = gathered(rank_state.storable(mark.ranks[0])) if mark.ranks else []
        return Mark(mark.point if feed else None, ranks, metrics, mark.early_stopping)

    mark, rates = follower.snapshot()
    gradients, last_update = [], None
    if mark.point and mark.point.accumulating:
        if follower.gradients_are_whole and (with_other_ranks or trainer.world_size == 1):
            gradients = gathered(rank_state.gradients_to_save(trainer))
        last_update = whole(follower.last_update.mark) if follower.last_update and feed else None
    resume = Resume(trainer.world_size, placement_under(trainer).devices, whole(mark), gradients, last_update)
    checkpoint[RESUME_KEY] = stored(**vars(resume))
    if feed:
        if _is_bare(trainer, feed):
            checkpoint[type(feed.owner).__qualname__] = feed.state_dict()
        if rates:
            rates.write_into(checkpoint)
        if follower.uncounted_step:
            lightning_loop.count_update(checkpoint, follower.uncounted_step)


def load_data_state(checkpoint: dict[str, Any], trainer: Trainer, feed: Feed) -> dict[str, Any] | None:
    """The DataModule's part of a checkpoint. Lightning has loaded it only for a DataModule of the same class name."""
    name = type(feed.owner).__qualname__
    if name in checkpoint and not _is_bare(trainer, feed):
        return dict(checkpoint[name])
    for state in checkpoint.values():
        if isinstance(state, dict) and FORMAT_KEY in state and "position" in state:
            feed.load_state_dict(state)
            return state
    for state in lightning_loop.loader_states(checkpoint) if trainer.state.fn == "fit" else ():
        if FORMAT_KEY in state:
            feed.load_position(state)
    return None


def _is_bare(trainer: Trainer, feed: Feed) -> bool:
    """Whether the Trainer was given loaders rather than their DataModule."""
    return getattr(trainer, "datamodule", None) is not feed.owner


class Resuming:
    """The steps from a loaded checkpoint to a running loop, in the order in which they are called."""

    def __init__(self, trainer: Trainer, resume: Resume, mark: Mark, global_step: int) -> None:
        self._trainer, self.resume, self._mark, self._global_step = trainer, resume, mark, global_step
        self._max_steps = trainer.max_steps
        self._own = mark.ranks[trainer.global_rank % len(mark.ranks)] if mark.ranks else None
        self._random_is_restored = False

    @classmethod
    def prepare(cls, checkpoint: dict[str, Any], trainer: Trainer, feed: Feed | None) -> Self | None:
        """Choose the point, and mend the checkpoint before Lightning restores its loops from it."""
        data_state = load_data_state(checkpoint, trainer, feed) if feed else None
        if (resume := read_resume(checkpoint, data_state, trainer)) is None:
            return None
        mark = resume.latest
        if not (feed and data_state and mark.point):
            return cls(trainer, resume, replace(mark, point=None), checkpoint["global_step"])
        last_update = resume.last_update
        earlier = last_update and _in_new_steps(last_update, feed)
        resume = replace(resume, latest=_in_new_steps(mark, feed), last_update=earlier)
        if last_update and (_has_changed_course(feed) or not rank_state.has_usable_gradients(resume, trainer)):
            resume = replace(resume, latest=_in_new_steps(last_update, feed), gradients=[], last_update=None)
        mark = resume.latest
        assert mark.point is not None
        automatic = trainer.lightning_module.automatic_optimization
        lightning_loop.mend_counters(checkpoint, mark.point, automatic_optimization=automatic)
        _renew_spent_time_limit(checkpoint, trainer)
        return cls(trainer, resume, mark, checkpoint["global_step"])

    def allow_last_validation(self) -> None:
        """Lightning doesn't start a run that has taken its `max_steps`, though a validation may still be due."""
        if self._mark.point and self._mark.point.validation_due and self._global_step == self._max_steps:
            lightning_loop.set_max_steps(self._trainer, self._max_steps + 1)

    def restore(self, follower: Follower) -> None:
        trainer, mark, resume = self._trainer, self._mark, self.resume
        placement = placement_under(trainer)
        for name, carrier in follower.carriers.items():
            carrier.training_state = rank_state.carried_lanes(mark.ranks, name, resume.data_ranks, placement)
        if rank_state.has_usable_gradients(resume, trainer):
            rank_state.restore_gradients(resume.gradients, trainer)
        if 0 < len(mark.ranks) < resume.world_size:
            rank_zero_warn(
                "This resumed run will differ from an unbroken one: it was saved after a crash, so it has the random "
                "state and the carried state of one rank only."
            )
        self.restore_random()
        self._random_is_restored = False  # other callbacks are yet to start
        if mark.point:
            self._restore_loop(follower, mark.point)

    def restore_random(self) -> None:
        if self._own:
            rank_state.set_random_state(self._own.random, self._trainer.strategy.root_device)
        self._random_is_restored = True

    def go_on(self, *, has_fetched: bool) -> None:
        """The loop has reached its first batch, validation, or start or end of an epoch."""
        trainer, point = self._trainer, self._mark.point
        lightning_loop.set_max_steps(trainer, self._max_steps)
        if point and point.is_inside_an_epoch:
            self._start_epoch_for(ProgressBar)
        if not (has_fetched and self._random_is_restored):
            self.restore_random()

    def _restore_loop(self, follower: Follower, point: Point) -> None:
        trainer, mark = self._trainer, self._mark
        lightning_loop.latest_metrics(trainer).update(mark.metrics)
        will_validate = point.validation_due and lightning_loop.is_validation_scheduled(trainer)
        if not will_validate:
            lightning_loop.set_max_steps(trainer, self._max_steps)
        lightning_loop.start_from(trainer, point, validate=will_validate)
        schedules.catch_up(trainer, mark, point, will_validate=will_validate)
        if not point.is_inside_an_epoch:
            follower.resume_at(follower.point)
            return
        self._start_epoch_for(GradientAccumulationScheduler)
        follower.unclaimed_sums = dict(self._own.epoch_sums) if self._own else {}
        if earlier := self.resume.last_update:
            ranks = [earlier.ranks[trainer.global_rank % len(earlier.ranks)]] if earlier.ranks else []
            follower.last_update = Snapshot(replace(earlier, ranks=ranks))
        stage = Stage.STEPPED if will_validate else Stage.BATCH_DONE
        follower.resume_at(replace(point, stage=stage, validation_due=will_validate))

    def _start_epoch_for(self, kind: type) -> None:
        """These callbacks of Lightning's set themselves up in a hook that a resumed epoch doesn't get."""
        for callback in self._trainer.callbacks:  # type: ignore[attr-defined]
            if isinstance(callback, kind):
                callback.on_train_epoch_start(self._trainer, self._trainer.lightning_module)  # type: ignore[attr-defined]


def _in_new_steps(mark: Mark, feed: Feed) -> Mark:
    """Put the feed at the mark. That then counts the steps that the run now takes, which may be of another size."""
    saved, point = feed.loaded_position, mark.point
    assert saved is not None and point is not None
    if point.is_inside_an_epoch:
        saved = replace(saved, step=point.batches, finished=point.is_last_batch)
    feed.go_on_from(saved)
    before, now = ((each.run and each.run.rows) or 1 for each in (saved, feed.position))
    batches = feed.position.step if point.is_inside_an_epoch else point.batches
    return replace(mark, point=replace(point, batches=batches, total_batches=point.total_batches * before // now))


def _has_changed_course(feed: Feed) -> bool:
    before, now = (each and each.run and each.run.course.changes for each in (feed.loaded_position, feed.position))
    return before != now


def _renew_spent_time_limit(checkpoint: dict[str, Any], trainer: Trainer) -> None:
    """Lightning counts `max_time` over all of a run's jobs, so the job after one that it stopped would take no step."""
    states = checkpoint.get("callbacks", {})
    for timer in trainer.callbacks:  # type: ignore[attr-defined]
        if isinstance(timer, Timer) and timer.state_key in states:
            left = timer.time_remaining()
            if left is not None and states[timer.state_key]["time_elapsed"]["train"] >= left + timer.time_elapsed():
                del states[timer.state_key]
