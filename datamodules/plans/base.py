"""What every plan is."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from ..basics.arrays import Array
from ..basics.shuffling import key_of


@dataclass(frozen=True)
class Batching:
    """`rows` counts all devices together, and is None under a token budget alone. No `seed` means no shuffling."""

    rows: int | None
    seed: int | None = None
    drop_last: bool = False

    def key(self, epoch: int, purpose: str) -> int | None:
        """The key of one of an epoch's shuffles. The words given as `purpose` decide the order, like the seed."""
        return None if self.seed is None else key_of(self.seed, epoch, purpose)

    def steps_for(self, count: int, each_step: int) -> int:
        return count // each_step if self.drop_last else -(-count // each_step)


class Plan(ABC):
    """The batches of one split. Any step of any epoch can be asked for without the steps before it."""

    steps: int
    """The same in every epoch."""
    has_independent_steps = False
    """Whether a model may get some of the steps without those between."""

    @abstractmethod
    def targets(self, epoch: int, steps: Array) -> Array:
        """The number of scored targets in each of some consecutive steps."""

    @abstractmethod
    def padding(self) -> float:
        """The share of an epoch's positions that is padding."""

    @abstractmethod
    def left_out(self) -> dict[str, int]:
        """How much an epoch leaves out, by reason."""
