"""Hand out one rank's batches."""

from collections.abc import Iterator
from itertools import repeat
from typing import Any, Self

from lightning.pytorch import Trainer
from torch.utils.data import DataLoader, DistributedSampler

from ..corpus.naming import UNNAMED
from ..serving.base import Server
from ..serving.batches import Batch
from ..serving.dealing import Placement
from ..serving.mixing import numbered
from .feed import Feed
from .state import stored


class Loader:
    """The same batches at every pass. It is no `DataLoader`, so Lightning adds no sampler that repeats examples."""

    def __init__(self, feed: Feed, split: str, name: str = UNNAMED) -> None:
        self.feed, self.split, self.name, self.datamodule = feed, split, name, feed.owner

    @property
    def dataset(self) -> Self:
        """The XLA strategy asks for it."""
        return self

    def __len__(self) -> int:
        return self._server().plan.steps

    def __iter__(self) -> Iterator[Batch]:
        count, used = len(self), self._number_used()
        if not (0 < used < count and self._server().plan.has_independent_steps):
            return self._batches(0, range(count))
        # The steps may be sorted by length, so the first few would be no fair sample.
        chosen = ((2 * number + 1) * count // (2 * used) for number in range(used))
        return (batch for step in chosen for batch in self._batches(0, range(step, step + 1)))

    def _number_used(self) -> int:
        """Under `limit_val_batches` or `limit_test_batches`. Otherwise 0."""
        trainer = self.feed.running_trainer
        if trainer is None or not (trainer.validating or trainer.testing):
            return 0
        limit = trainer.limit_test_batches if trainer.testing else trainer.limit_val_batches
        return limit if isinstance(limit, int) else int(limit * len(self))

    def _batches(self, epoch: int, steps: range, accumulated: int = 1) -> Iterator[Batch]:
        batches = self._server().weighted(epoch, steps, self.feed.placement, accumulated)
        if self.name == UNNAMED:
            return batches
        return map(numbered, batches, repeat(list(self.feed.splits.sets[self.split]).index(self.name)))

    def _server(self) -> Server:
        return self.feed.server(self.split, self.name)


class TrainingLoader(Loader):
    """Each pass goes on from the feed's position, which is read at the first batch rather than at `iter`."""

    def __init__(self, feed: Feed) -> None:
        super().__init__(feed, "train")

    def __iter__(self) -> Iterator[Batch]:
        trainer = self.feed.running_trainer
        followed = trainer is not None and trainer.state.fn == "fit" and self.feed.before_training_batch
        yield from self._under(trainer) if trainer and followed else self._in_plain_loop()

    def state_dict(self) -> dict[str, Any]:
        return stored(position=self.feed.position)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.feed.load_position(state)

    def _under(self, trainer: Trainer) -> Iterator[Batch]:
        """It only reads the position. Looking at a batch, or failing inside a step, therefore skips nothing."""
        feed, in_use = self.feed, trainer.train_dataloader
        is_unwrapped = isinstance(in_use, Loader | StandaloneLoader)
        if is_unwrapped and getattr(in_use, "dataset", None) is not self:
            yield from self._batches(feed.position.planned_epoch, range(len(self)))  # a callback's own look at the data
            return
        # A wrapper may fetch ahead, in a thread of its own.
        announce = feed.before_training_batch if is_unwrapped else None
        if feed.position.finished:  # resumed after an epoch's last batch, before Lightning has closed that epoch
            return
        epoch = 0 if getattr(trainer, "overfit_batches", 0) else feed.position.planned_epoch
        steps = range(feed.position.step, int(min(len(self), trainer.num_training_batches)))
        for batch in self._batches(epoch, steps, trainer.accumulate_grad_batches):
            if announce:
                announce()
            yield batch

    def _in_plain_loop(self) -> Iterator[Batch]:
        """A pass that is broken off ends its epoch. But one batch taken from a loaded position is only a look."""
        feed = self.feed
        if feed.loaded_position:
            feed.position = feed.loaded_position.upcoming()
        else:
            feed.position.finished = feed.position.step > 0
            feed.position = feed.position.upcoming()
        feed.begin_training()
        position, steps = feed.position, range(feed.position.step, len(self))
        for batch in self._batches(position.planned_epoch, steps):
            position.step += 1
            position.finished = position.step == steps.stop
            yield batch
            feed.loaded_position = None


class StandaloneLoader(DataLoader[Batch]):
    """A loader as a `DataLoader`, which Fabric insists on.

    Fabric makes it anew with a `DistributedSampler`, which serves only to say which rows are this process's.
    """

    def __init__(self, dataset: Any, sampler: Any = None, **_: Any) -> None:
        super().__init__(dataset, batch_size=None, sampler=sampler)
        self._loader: Loader = dataset
        self.feed = self._loader.feed
        if isinstance(sampler, DistributedSampler):
            self.feed.given_placement = Placement(sampler.rank, sampler.num_replicas)

    def __iter__(self) -> Iterator[Batch]:  # type: ignore[override]
        return iter(self._loader)

    def __len__(self) -> int:
        return len(self._loader)

    def state_dict(self) -> dict[str, Any]:
        return self._loader.state_dict() if isinstance(self._loader, TrainingLoader) else {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if isinstance(self._loader, TrainingLoader):
            self._loader.load_state_dict(state)
