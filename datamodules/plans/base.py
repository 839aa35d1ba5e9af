"""What every plan is."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

from ..basics.arrays import Array
from ..basics.shuffling import key_of, permutation, stratified


@dataclass(frozen=True)
class Batching:
    """`rows` counts all devices together, and is None under a token budget alone. No `seed` means no shuffling."""

    rows: int | None
    seed: int | None = None
    drop_last: bool = False
    stratified_from: int | None = None
    """From this epoch on, every stretch of steps has about the mean number of tokens, as a mixture needs."""

    def key(self, epoch: int, purpose: str) -> int | None:
        """The key of one of an epoch's shuffles. The words given as `purpose` decide the order, like the seed."""
        return None if self.seed is None else key_of(self.seed, epoch, purpose)

    def is_stratified(self, epoch: int) -> bool:
        return self.stratified_from is not None and epoch >= self.stratified_from

    def order(self, sizes: Array, epoch: int, purpose: str) -> Array:
        """An epoch's order for rows or batches with these numbers of tokens."""
        key = self.key(epoch, purpose)
        return stratified(sizes, key) if self.is_stratified(epoch) else permutation(len(sizes), key)

    def steps_for(self, count: int, each_step: int) -> int:
        return count // each_step if self.drop_last else -(-count // each_step)


class Plan(ABC):
    """The batches of one split. Any step of any epoch can be asked for without the steps before it."""

    steps: int
    """The same in every epoch."""
    has_independent_steps = False
    """Whether a model may get some of the steps without those between."""
    is_endless = False
    """Whether its epochs are stretches of one endless order. It then knows an epoch by the number of earlier steps."""
    spare_rows = 0
    """How many rows of an epoch's last step are always filler."""

    def parts(self, epoch: int, steps: Array) -> Iterator[tuple["Plan", Array]]:
        """The plans that hold some consecutive steps, each with its own numbers for them."""
        yield self, steps

    @abstractmethod
    def targets(self, epoch: int, steps: Array) -> Array:
        """The number of scored targets in each of some consecutive steps."""

    @abstractmethod
    def tokens(self) -> int:
        """The positions of an epoch that aren't padding."""

    @abstractmethod
    def padding(self) -> float:
        """The share of an epoch's positions that is padding."""

    @abstractmethod
    def left_out(self) -> dict[str, int]:
        """How much an epoch leaves out, by reason."""
