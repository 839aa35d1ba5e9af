"""Hands out one device's share of a plan. Sharding, resuming and loss weights are written here, once."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from lightning.pytorch import Trainer
from torch.utils.data import DataLoader, IterableDataset

from ..serving.batches import Batch
from .position import STATE_FORMAT, check_format

if TYPE_CHECKING:
    from ..base import TextDataModule


class Loader(IterableDataset[Batch]):
    """The same batches at every pass. It is no `DataLoader`, so Lightning adds no sampler that repeats examples."""

    def __init__(self, datamodule: "TextDataModule", split: str) -> None:
        self.datamodule, self.split = datamodule, split

    def __len__(self) -> int:
        return self.datamodule.server(self.split).plan.steps

    def __iter__(self) -> Iterator[Batch]:
        return self._weighted(0, 0, len(self))

    def _weighted(self, epoch: int, first: int, stop: int, accumulated: int = 1) -> Iterator[Batch]:
        server, placement = self.datamodule.server(self.split), self.datamodule.placement()
        return server.weighted(epoch, range(first, stop), placement, accumulated)


class TrainingLoader(Loader):
    """Each pass goes on from the DataModule's position, which is read at the first batch rather than at `iter`."""

    def __iter__(self) -> Iterator[Batch]:
        trainer = self.datamodule.fitting_trainer()
        yield from self._in_plain_loop() if trainer is None else self._under(trainer)

    def _under(self, trainer: Trainer) -> Iterator[Batch]:
        position = self.datamodule.position
        if isinstance(trainer.train_dataloader, Loader) and trainer.train_dataloader is not self:
            return self._weighted(position.epoch, 0, len(self))  # a callback's own look at the data
        if position.finished and position.trainer_epoch == trainer.current_epoch:
            return iter(())  # resumed after an epoch's last batch, before Lightning has closed that epoch
        epoch, first = position.upcoming()
        stop = int(min(len(self), trainer.num_training_batches))
        overfitting = getattr(trainer, "overfit_batches", 0)
        return self._weighted(0 if overfitting else epoch, first, stop, trainer.accumulate_grad_batches)

    def _in_plain_loop(self) -> Iterator[Batch]:
        self.datamodule.check_ranks_agree("train")
        position, steps = self.datamodule.position, len(self)
        # A pass that was broken off ends its epoch. Only a loaded position goes on from the middle.
        position.finished = position.finished or position.moment == "in a loop"
        position.epoch, position.step = position.upcoming()
        position.finished, position.moment, position.run = False, "in a loop", self.datamodule.current_run
        for batch in self._weighted(position.epoch, position.step, steps):
            position.step += 1
            position.finished = position.step == steps
            yield batch

    def state_dict(self) -> dict[str, Any]:
        return {"seqfeed_format": STATE_FORMAT, "position": asdict(self.datamodule.position)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        check_format(state)
        self.datamodule.restore_position(state["position"])


class StandaloneLoader(DataLoader[Batch]):
    """A loader as a `DataLoader`, which Fabric insists on."""

    def __init__(self, loader: Loader) -> None:
        super().__init__(loader, batch_size=None)
        self._loader = loader
        self.datamodule = loader.datamodule

    def __iter__(self) -> Iterator[Batch]:  # type: ignore[override]
        return iter(self._loader)

    def __len__(self) -> int:
        return len(self._loader)

    def state_dict(self) -> dict[str, Any]:
        return self._loader.state_dict() if isinstance(self._loader, TrainingLoader) else {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if isinstance(self._loader, TrainingLoader):
            self._loader.load_state_dict(state)
