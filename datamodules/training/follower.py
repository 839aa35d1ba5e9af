"""Follows Lightning's loop, to know at any moment from which point a checkpoint must go on."""

from dataclasses import replace
from typing import Any, NamedTuple

from lightning.pytorch import Trainer
from torch.optim import Optimizer

from . import lightning_loop
from .rank_state import CarriesState, random_state
from .ranks import placement_under
from .schedules import Rates, early_stopping_state
from .state import Mark, Point, RankState, Stage


class Snapshot(NamedTuple):
    mark: Mark
    """With this rank's state alone."""
    rates: Rates | None = None
    """None when the current ones are right."""


class Follower:
    """Between steps, a run goes on from where it stands. At other moments it goes back to a snapshot:

    - inside a step or a validation, to its start;
    - once asked to stop, to before the validation and the end of the epoch that the stop itself brings about.
    """

    def __init__(self, trainer: Trainer, point: Point) -> None:
        self._trainer, self.point = trainer, point
        modules = trainer.lightning_module.named_modules()
        self.carriers = {name: module for name, module in modules if isinstance(module, CarriesState)}
        self.unclaimed_sums: dict[str, Any] = {}
        """Sums from before the resume that Lightning hasn't begun to keep again."""
        self.last_update: Snapshot | None = None
        """The start of the first batch whose gradients are still unused."""
        self.gradients_are_whole = True
        self.uncounted_step: int | None = None
        self.is_stopping = False
        self._go_back_to: Snapshot | None = None
        self._before_hooks: Snapshot | None = None
        self._random_at_fetch: dict[str, Any] | None = None
        self._step_at_start: int | None = None
        self._has_updated = False
        self._note_checks()
        optimizers = [each for each in trainer.optimizers if isinstance(each, Optimizer)]
        self._hooks = [optimizer.register_step_post_hook(self._note_update) for optimizer in optimizers]

    def snapshot(self) -> Snapshot:
        """What a checkpoint that is saved now goes on from."""
        return self._go_back_to or Snapshot(self._mark())

    def resume_at(self, point: Point) -> None:
        self._reach(point)

    def batch_fetched(self) -> None:
        """The hooks that move a batch to its device may draw random numbers before the step starts."""
        self._random_at_fetch = random_state(self._trainer.strategy.root_device)

    def epoch_starts(self) -> None:
        self._random_at_fetch = None
        self._reach(Point(Stage.BETWEEN_EPOCHS, self._trainer.current_epoch, 0, self.point.total_batches))
        self._freeze()

    def batch_starts(self, batches: int) -> None:
        """`batches` are those of the epoch that are done."""
        trainer, total = self._trainer, lightning_loop.batches_begun(self._trainer)
        accumulating = self.point.accumulating
        self._reach(Point(Stage.BATCH_DONE, trainer.current_epoch, batches, total - 1, accumulating=accumulating))
        self._freeze(self._random_at_fetch)
        if not accumulating:
            self.last_update = self._go_back_to
        self._step_at_start, self._has_updated, self._random_at_fetch = trainer.global_step, False, None

    def batch_ends(self, *, is_last: bool, stage: Stage = Stage.STEPPED) -> None:
        trainer = self._trainer
        accumulating = not (self._has_updated or trainer.global_step != self._step_at_start or is_last)
        due, total = lightning_loop.is_validation_scheduled(trainer), lightning_loop.batches_begun(trainer)
        self._reach(Point(stage, trainer.current_epoch, self.point.batches + 1, total, is_last, due, accumulating))
        self._step_at_start, self.gradients_are_whole = None, True
        lightning_loop.add_epoch_sums(trainer, self.unclaimed_sums)

    @property
    def is_inside_a_step(self) -> bool:
        return self._step_at_start is not None

    @property
    def has_updated_in_this_step(self) -> bool:
        return self.is_inside_a_step and (self._has_updated or self._trainer.global_step != self._step_at_start)

    def step_fails_after_its_update(self, *, is_last: bool) -> None:
        """The batch counts as done. The schedulers may have got any distance, so they take their step again."""
        assert self._go_back_to is not None and self._step_at_start is not None
        rates, automatic = self._go_back_to.rates, self._trainer.lightning_module.automatic_optimization
        self.uncounted_step = self._step_at_start + 1 if automatic else None
        self.batch_ends(is_last=is_last, stage=Stage.UPDATED)
        self._go_back_to = Snapshot(self._mark(), rates if automatic else None)

    def validation_starts(self) -> None:
        self.is_stopping = self._trainer.should_stop and not self.point.validation_due
        self._freeze()

    def validation_ends(self) -> None:
        if not self.is_stopping:
            self._before_hooks = self._go_back_to
            self._reach(replace(self.point, stage=Stage.VALIDATED, validation_due=False))

    def epoch_ends(self, *, is_finished: bool) -> None:
        if self.is_stopping:
            return
        for name, (value, count) in self.unclaimed_sums.items():
            lightning_loop.latest_metrics(self._trainer)[name] = value / count
        total = lightning_loop.batches_begun(self._trainer)
        accumulating = self.point.accumulating and not is_finished
        self._reach(
            Point(Stage.BATCH_DONE, self.point.epoch, self.point.batches, total, is_finished, False, accumulating)
        )
        self._freeze()
        self._step_at_start, self.is_stopping = None, not is_finished
        if is_finished:
            self._before_hooks, self._go_back_to = self._go_back_to, None
            self.point, self.unclaimed_sums = replace(self.point, stage=Stage.EPOCH_ENDED), {}

    def run_ends(self) -> None:
        """From here on, nothing that the script does moves the point."""
        point, trainer = self.point, self._trainer
        if self._go_back_to is None:
            epoch_is_open = point.stage is Stage.EPOCH_ENDED and trainer.current_epoch == point.epoch
            if epoch_is_open or (point.stage is Stage.VALIDATED and trainer.validating):
                self._go_back_to = self._before_hooks  # one has failed, so those after it never ran
            elif point.stage is Stage.EPOCH_ENDED:
                self._reach(Point(Stage.BETWEEN_EPOCHS, point.epoch + 1, 0, point.total_batches))
            elif self._schedulers_have_moved():
                self._reach(replace(point, stage=Stage.BATCH_DONE))
        self._go_back_to = self.snapshot()
        for hook in self._hooks:
            hook.remove()

    def _reach(self, point: Point) -> None:
        self.point, self._go_back_to, self.is_stopping = point, None, False
        self._note_checks()

    def _note_checks(self) -> None:
        self._early_stopping = early_stopping_state(self._trainer)
        self._scheduler_steps = lightning_loop.scheduler_steps(self._trainer)

    def _schedulers_have_moved(self) -> bool:
        return lightning_loop.scheduler_steps(self._trainer) != self._scheduler_steps

    def _note_update(self, *_: Any) -> None:
        self._has_updated = True

    def _freeze(self, random: dict[str, Any] | None = None) -> None:
        self._go_back_to = Snapshot(self._mark(random), Rates.of(self._trainer))

    def _mark(self, random: dict[str, Any] | None = None) -> Mark:
        trainer = self._trainer
        own = RankState(
            placement_under(trainer).rank,
            random or random_state(trainer.strategy.root_device),
            {name: list(each.training_state) for name, each in self.carriers.items() if each.training_state},
            lightning_loop.epoch_sums(trainer) | self.unclaimed_sums,
        )
        return Mark(self.point, [own], dict(lightning_loop.latest_metrics(trainer)), self._early_stopping)
