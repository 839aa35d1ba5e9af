"""What a DataModule's loaders and the resuming callback share: each split's server, the seed and the position."""

import os
from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar, Protocol

from lightning.pytorch import Trainer

from ..basics.errors import check_count
from ..basics.threads import using_threads
from ..corpus.division import Boundaries
from ..corpus.part import Part
from ..corpus.splits import Splits
from ..plans import blocks
from ..plans.base import Batching
from ..serving.base import Request, Server
from ..serving.blocks import server_for
from ..serving.dealing import Placement
from ..tokenizing.stored import tokenizer_from_state
from .migrations import check_format, read_position
from .ranks import check_ranks_hold, from_every_rank, is_distributed, placement_under
from .state import FORMAT1_DATA, Position, Run, stored


class Owner(Protocol):
    """The DataModule. Its options are read at each use, as the Tuner changes them."""

    plan_name: ClassVar[str]
    is_shuffled: ClassVar[bool]
    batch_size: int | None
    eval_batch_size: int
    shuffle: bool
    seed: int | None
    drop_last: bool

    def make_server(self, part: Part, request: Request) -> Server: ...

    def plan_options(self) -> dict[str, Any]: ...


class Feed:
    def __init__(self, owner: Owner, splits: Splits) -> None:
        self.owner, self.splits = owner, splits
        self.position = Position()
        self.loaded_position: Position | None = None
        """The position of a saved state, until training has gone on from it."""
        self.trainer: Trainer | None = None
        self.given_placement: Placement | None = None
        """What Fabric has said, which knows better than the process group."""
        self.before_training_batch: Callable[[], None] | None = None
        """Set by the callback that moves the position, for as long as it does."""
        self._servers: dict[str, tuple[object, Part, Server]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_servers": {}}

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

    def server(self, split: str) -> Server:
        part, devices = self.splits.part(split), self.placement.devices
        if split == "train":
            request = Request(Batching(self._rows(), self.seed, self.owner.drop_last), devices, training=True)
        else:
            request = Request(Batching(self.owner.eval_batch_size), devices, predicting=split == "predict")
        owner, block_size = self.owner, self._block_size if split == "train" else blocks.BLOCK_RECORDS
        options = request, owner.plan_options(), block_size
        if (made := self._servers.get(split)) is None or made[0] != options or made[1] is not part:
            described = [type(owner).__qualname__, owner.plan_options()]
            with using_threads(self.splits.workers.count):
                server = server_for(part, request, owner.make_server, block_size, described)
            made = self._servers[split] = options, part, server
        return made[2]

    def begin_training(self) -> None:
        """Fix the run that the position belongs to, or refuse if it isn't the saved one. Every rank must call this."""
        if self.loaded_position:
            self._check_run()
        run = self._run()
        if self._has_peers():  # scripts often give `seed_everything` another seed on each rank
            first_seed = from_every_rank(run.seed)[0]
            run = replace(run, seed=first_seed) if self.owner.seed is None else run
        self.position.run = run
        self.check_ranks_agree("train")

    def check_ranks_agree(self, *splits: str) -> None:
        """Every rank must call this."""
        if self._has_peers():
            present = filter(self.splits.has, splits)
            held: dict[str, object] = {f"{name} data": self.splits.part(name).fingerprint for name in present}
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
            self._use_split_of(read_position(state).run)

    def load_position(self, state: dict[str, Any]) -> None:
        self.loaded_position = read_position(state)
        self.position, run = replace(self.loaded_position), self.loaded_position.run
        self._use_split_of(run)
        # Outside a Trainer, the other devices may be yet to come. `begin_training` checks in any case.
        if self.running_trainer is not None or (run and run.devices in (None, self.placement.devices)):
            self._check_run()

    @property
    def _block_size(self) -> int | None:
        return self.position.run.block_size if self.position.run else blocks.BLOCK_RECORDS

    def _use_split_of(self, run: Run | None) -> None:
        """With the run's boundaries, no record changes sides when the corpus grows."""
        own, saved = self.splits.split, (run and run.split) or {}
        if own.is_trivial or not saved:
            return
        if (tuple(saved.get("fractions", own.fractions)), saved.get("seed", own.seed)) == (own.fractions, own.seed):
            boundaries = saved.get("boundaries") and Boundaries(*map(tuple, saved["boundaries"]))
            self.splits.use_split(replace(own, boundaries=boundaries, is_format1=saved["is_format1"]))

    def _check_run(self) -> None:
        if saved := self.position.run:
            run = self._run()
            if saved.data.startswith(FORMAT1_DATA):
                run = replace(run, data=FORMAT1_DATA + self.splits.part("train").format1_fingerprint)
            saved.check_continued_by(run)

    def _run(self) -> Run:
        owner, part, split = self.owner, self.splits.part("train"), self.splits.split
        boundaries = getattr(part.prepared.division, "boundaries", None)
        return Run(
            plan=owner.plan_name,
            data=part.fingerprint,
            rows=self._rows(),
            shuffle=owner.shuffle and owner.is_shuffled,
            seed=self.seed,
            drop_last=owner.drop_last,
            options=owner.plan_options(),
            devices=self.placement.devices,
            block_size=self._block_size,
            split={
                "fractions": list(split.fractions),
                "seed": split.seed,
                "boundaries": boundaries and list(map(list, boundaries)),
                "is_format1": split.is_format1,
            },
        )

    def _rows(self) -> int | None:
        check_count(batch_size=self.owner.batch_size)
        return self.owner.batch_size and self.owner.batch_size * self.placement.devices

    def _has_peers(self) -> bool:
        trainer = self.running_trainer
        return is_distributed() and (trainer is None or trainer.world_size > 1)
