"""What a plan is, and how rows are dealt to devices."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

from ..arrays import Array
from ..batches import Batch
from .order import key_of


@dataclass(frozen=True)
class Dealing:
    """`rows` (None under a token budget alone) counts all devices together. No `seed` means no shuffling."""

    rows: int | None
    devices: int = 1
    seed: int | None = None
    drop_last: bool = False
    indexed: bool = False
    """Whether batches are for prediction."""

    @property
    def rows_each(self) -> int:
        """Rows on each device, of which the last devices' may be filler."""
        return -(-(self.rows or 0) // self.devices)

    def share(self, rank: int) -> slice:
        return slice(rank * self.rows_each, (rank + 1) * self.rows_each)

    def key(self, epoch: int, purpose: str) -> int | None:
        return None if self.seed is None else key_of(self.seed, epoch, purpose)


class Plan(ABC):
    """The batches of one split. Any step of any epoch can be made without the steps before it."""

    dealing: Dealing
    steps: int
    """The same on every device and in every epoch."""

    @abstractmethod
    def batches(self, epoch: int, first: int, rank: int) -> Iterator[Batch]:
        """One device's batches, from step `first` to the end of the epoch."""

    @abstractmethod
    def targets(self, epoch: int, steps: Array) -> Array:
        """The scored targets of each of some consecutive steps, over all devices."""

    @abstractmethod
    def padding(self) -> float:
        """The share of an epoch's positions that is padding."""

    @abstractmethod
    def left_out(self) -> dict[str, int]:
        """How much of what an epoch leaves out, and why."""
