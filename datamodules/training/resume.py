"""The callback that makes a resumed run the unbroken run."""

from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import GradientAccumulationScheduler

from . import lightning_loop
from .checkpoints import Resuming, load_data_state, write_resume
from .feed import Feed
from .follower import Follower
from .loaders import Loader
from .ranks import average_gradients_repeatably
from .run import Position
from .signals import DeferredSignals
from .state import RESUME_KEY, Point, Stage, stored


class ExactResume(Callback):
    """Saves what Lightning leaves out of a checkpoint, and starts the loop again just where it was.

    A seqfeed DataModule adds it to its Trainer. With other data, it restores only what each rank has of its own.
    """

    def __init__(self) -> None:
        self._feed: Feed | None = None
        self._follower: Follower | None = None
        self._signals: DeferredSignals | None = None
        self._resuming: Resuming | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(ExactResume())

    @classmethod
    def attach(cls, trainer: Trainer) -> None:
        """Have one, first among the callbacks, so that it has seen each moment before another saves it."""
        callbacks = trainer.callbacks  # type: ignore[attr-defined]
        own = next((each for each in callbacks if isinstance(each, cls)), None) or cls()
        others = [each for each in callbacks if not isinstance(each, ExactResume)]
        # This one saves nothing, and refuses to start once a resumed epoch's accumulation has been set.
        ahead = [each for each in others if isinstance(each, GradientAccumulationScheduler)]
        trainer.callbacks = [*ahead, own, *(each for each in others if each not in ahead)]  # type: ignore[attr-defined]

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self.attach(trainer)
        if stage != "fit" or self not in trainer.callbacks:  # type: ignore[attr-defined]
            return
        self._follower = self._resuming = self._signals = None
        feed = getattr(lightning_loop.training_source(trainer), "feed", None)
        self._feed = feed if isinstance(feed, Feed) else None
        if feed := self._feed:
            feed.trainer, feed.before_training_batch, feed.loaded_position = trainer, self._batch_fetched, None
            if trainer.global_step == 0 or not feed.position.run:
                feed.position = Position(epoch=trainer.current_epoch)
            feed.check_ranks_agree("train", "val")

    def on_load_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        if trainer.state.fn == "fit":
            self._resuming = Resuming.prepare(checkpoint, trainer, self._feed)
            if self._resuming and trainer.strategy.restore_checkpoint_after_setup:
                self._resuming.allow_last_validation()
        elif feed := _feed_of(trainer):
            load_data_state(checkpoint, trainer, feed)

    def on_save_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        if self._follower:
            together = not trainer.interrupted or bool(self._signals and self._signals.are_stopping_together)
            write_resume(checkpoint, trainer, self._follower, self._feed, with_other_ranks=together)
        elif self._resuming:  # the run hasn't started, or had nothing left to do
            checkpoint[RESUME_KEY] = stored(**vars(self._resuming.resume))

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._resuming:
            self._resuming.allow_last_validation()

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        average_gradients_repeatably(trainer)
        self._signals = DeferredSignals(trainer)
        if self._feed:
            self._feed.begin_training()
            self._feed.loaded_position = None
        start = Point(Stage.BETWEEN_EPOCHS, trainer.current_epoch, 0, lightning_loop.batches_begun(trainer))
        self._follower = Follower(trainer, start)
        if self._resuming:
            self._resuming.restore(self._follower)

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._following().epoch_starts()
        if self._feed:
            self._feed.position = self._feed.position.upcoming()

    def on_train_batch_start(self, trainer: Trainer, *_: Any) -> None:
        self._following(has_fetched=True).batch_starts(self._feed.position.step if self._feed else 0)
        self._deliver_signals()

    def on_before_backward(self, *_: Any) -> None:
        if self._follower:
            self._follower.gradients_are_whole = False

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        self._following().batch_ends(is_last=self._count_batch(trainer))

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if _is_within_training(trainer):
            self._following().validation_starts()
        elif trainer.state.fn == "validate":
            _check_ranks(trainer, "val")

    def on_validation_batch_start(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        loaders = given.values() if isinstance(given := trainer.val_dataloaders, dict) else [given]
        # Other loaders may give the ranks unequal numbers of batches.
        if _is_within_training(trainer) and all(isinstance(each, Loader) for each in loaders):
            self._deliver_signals()

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if _is_within_training(trainer):
            self._following().validation_ends()

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        follower = self._following()
        stopped = trainer.should_stop or 0 <= trainer.max_steps <= trainer.global_step
        # A model can end an epoch early by returning -1 as a batch starts.
        finished = follower.point.is_last_batch or follower.is_inside_a_step or not stopped
        follower.epoch_ends(is_finished=finished)
        if self._feed:
            self._feed.position.finished = finished
            lightning_loop.end_restart(trainer)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._following().run_ends()
        if self._signals:
            self._signals.release()

    def on_exception(self, trainer: Trainer, *_: Any) -> None:
        if (follower := self._follower) and trainer.state.fn == "fit":
            if follower.has_updated_in_this_step:
                follower.step_fails_after_its_update(is_last=self._count_batch(trainer))
            follower.run_ends()

    def on_test_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        _check_ranks(trainer, "test")

    def on_predict_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        _check_ranks(trainer, "predict")

    def _following(self, *, has_fetched: bool = False) -> Follower:
        """The follower, at a moment when the loop has really begun."""
        assert self._follower is not None
        if self._resuming:
            self._resuming.go_on(has_fetched=has_fetched)
            self._resuming = None
        return self._follower

    def _batch_fetched(self) -> None:
        if self._resuming:
            self._resuming.restore_random()
        if self._follower:
            self._follower.batch_fetched()

    def _count_batch(self, trainer: Trainer) -> bool:
        """Move the position on, and tell whether that was the epoch's last batch."""
        if not self._feed:
            return trainer.is_last_batch
        position = self._feed.position
        position.step += 1
        position.finished = trainer.is_last_batch or position.step >= trainer.num_training_batches
        return position.finished

    def _deliver_signals(self) -> None:
        if self._signals:
            self._signals.deliver()


def _is_within_training(trainer: Trainer) -> bool:
    return trainer.state.fn == "fit" and not trainer.sanity_checking


def _feed_of(trainer: Trainer) -> Feed | None:
    feed = getattr(getattr(trainer, "datamodule", None), "feed", None)
    return feed if isinstance(feed, Feed) else None


def _check_ranks(trainer: Trainer, split: str) -> None:
    if feed := _feed_of(trainer):
        feed.check_ranks_agree(split)
