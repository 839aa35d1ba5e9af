"""What a DataModule's loaders and the resuming callback share: each split's server, the seed and the position."""

import os
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from lightning.pytorch import Trainer

from ..basics.cache import digest_of
from ..basics.errors import check_count
from ..corpus.naming import UNNAMED
from ..corpus.splits import Splits
from ..plans import blocks
from ..serving.base import Server
from ..serving.dealing import Placement
from ..tokenizing.stored import tokenizer_from_state
from . import held_out
from .changing import Change
from .migrations import check_format, read_position
from .ranks import check_ranks_hold, from_every_rank, is_distributed, placement_under
from .run import FORMAT1_DATA, Course, Position, Run
from .servers import Owner, Servers
from .state import stored


class Feed:
    def __init__(self, owner: Owner, splits: Splits) -> None:
        self.owner, self.splits, self.servers = owner, splits, Servers(owner, splits)
        self.position = Position()
        self.loaded_position: Position | None = None
        """The position of a saved state, as it was saved, until training has gone on from it."""
        self.trainer: Trainer | None = None
        self.given_placement: Placement | None = None
        """What Fabric has said, which knows better than the process group."""
        self.before_training_batch: Callable[[], None] | None = None
        """Set by the callback that moves the position, for as long as it does."""

    @property
    def running_trainer(self) -> Trainer | None:
        return self.trainer if self.trainer is not None and self.trainer.state.status == "running" else None

    @property
    def placement(self) -> Placement:
        trainer = self.running_trainer
        return self.given_placement if self.given_placement and trainer is None else placement_under(trainer)

    @property
    def seed(self) -> int | None:
        """The option's; else that of the run under way; else `seed_everything`'s; else 0. None is no shuffling."""
        if not (self.owner.shuffle and self.owner.is_shuffled):
            return None
        if self.owner.seed is not None:
            return self.owner.seed
        run = self.position.run
        return run.seed if run and run.shuffle else int(os.environ.get("PL_GLOBAL_SEED", 0))

    @property
    def run(self) -> Run:
        """What the options ask for: on the course of the run under way, if they are still its own."""
        asked, kept = self._asked(), self.position.run
        if kept and not kept.differences(asked):
            return replace(asked, course=kept.course)
        return (
            replace(asked, course=Course(self.servers.mixture_for(asked))) if self.splits.is_named("train") else asked
        )

    def server(self, split: str, name: str = UNNAMED) -> Server:
        if split == "train":
            return self.servers.for_training(self.run)
        return self.servers.for_evaluation(split, name, self.placement.devices)

    def begin_training(self) -> None:
        """Fix the run that the position belongs to, or refuse if it isn't the saved one. Every rank must call this."""
        if self.loaded_position:
            self.go_on_from(self.position)
        run = self.run
        if self._has_peers():  # scripts often give `seed_everything` another seed on each rank
            first_seed = from_every_rank(run.seed)[0]
            run = replace(run, seed=first_seed) if self.owner.seed is None else run
        self._fix(run)
        self.check_ranks_agree("train")

    def go_on_from(self, position: Position) -> None:
        """Take a saved position as one of the run that the options now ask for, or refuse."""
        self.position = replace(position)
        if not (saved := position.run):
            return
        asked = self._asked()
        if saved.data.startswith(FORMAT1_DATA):
            for part in self.splits.parts("train").values():
                saved = (
                    replace(saved, data=part.fingerprint)
                    if saved.data == FORMAT1_DATA + part.format1_fingerprint
                    else saved
                )
        change = Change(self.position, saved, asked, self.servers, self.splits)
        self.position = change.new_position(is_allowed=self.owner.allow_changes)
        if self.position.run and self.position.run is not saved:
            self._fix(self.position.run)

    def check_ranks_agree(self, *splits: str) -> None:
        """Every rank must call this."""
        if self._has_peers():
            present = filter(self.splits.has, splits)
            held: dict[str, object] = {f"{name} data": self._fingerprint(name) for name in present}
            held["vocabulary"] = [tokenizer.fingerprint for tokenizer in self.splits.tokenizers]
            held["batch options"] = self.position.run if "train" in splits else self.owner.eval_batch_size
            check_ranks_hold(held)

    def state_dict(self) -> dict[str, Any]:
        return stored(vocabularies=[each.state_dict() for each in self.splits.tokenizers], position=self.position)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Training goes on from the saved position. Anything else takes only the vocabulary."""
        check_format(state)
        trainer = self.running_trainer
        resuming = self.splits.has("train") and (trainer is None or trainer.state.fn == "fit")
        self.splits.use_vocabularies(list(map(tokenizer_from_state, state["vocabularies"])), resuming=resuming)
        if resuming:
            self.load_position(state)
        else:
            held_out.use_splits_of(run := read_position(state).run, self.splits)
            if trainer is not None and trainer.state.fn in ("validate", "test"):
                held_out.check_none_was_trained_on(run, self.splits, "test" if trainer.state.fn == "test" else "val")

    def load_position(self, state: dict[str, Any]) -> None:
        self.loaded_position = read_position(state)
        self.position, run = replace(self.loaded_position), self.loaded_position.run
        held_out.use_splits_of(run, self.splits)
        # Outside a Trainer, the other devices may be yet to come. `begin_training` checks in any case.
        if self.running_trainer is not None or (run and run.devices in (None, self.placement.devices)):
            self.go_on_from(self.loaded_position)

    def _asked(self) -> Run:
        owner, trainer, kept = self.owner, self.running_trainer, self.position.run
        check_count(batch_size=owner.batch_size)
        return Run(
            plan=owner.plan_name,
            data=self._fingerprint("train"),
            rows=owner.batch_size and owner.batch_size * self.placement.devices,
            shuffle=owner.shuffle and owner.is_shuffled,
            seed=self.seed,
            drop_last=owner.drop_last,
            options=owner.plan_options() | owner.weighting.options,
            devices=self.placement.devices,
            block_size=kept.block_size if kept else blocks.BLOCK_RECORDS,
            accumulated=trainer.accumulate_grad_batches if trainer else None,
        )

    def _fix(self, run: Run) -> None:
        steps = self.servers.for_training(run).plan.steps
        self.position.run = replace(run, split=held_out.described(self.splits), steps=steps)

    def _fingerprint(self, split: str) -> str:
        each = {name: part.fingerprint for name, part in self.splits.parts(split).items()}
        return each.get(UNNAMED) or digest_of(each)

    def _has_peers(self) -> bool:
        trainer = self.running_trainer
        return is_distributed() and (trainer is None or trainer.world_size > 1)
