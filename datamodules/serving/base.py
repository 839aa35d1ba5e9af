"""What every server is, and the weights that make losses add up."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import dataclass
from itertools import islice
from typing import Self

import numpy as np

from ..corpus.corpus import Corpus
from ..corpus.part import Part
from ..plans.base import Batching, Plan
from .batches import Batch
from .dealing import Placement


@dataclass(frozen=True)
class Request:
    """What a split's batches are wanted for."""

    batching: Batching
    devices: int
    training: bool = False
    predicting: bool = False


class Server(ABC):
    """Makes a plan's batches for any rank."""

    _corpus: Corpus

    def __init__(self, plan: Plan, skipped: dict[str, int] | None = None) -> None:
        """`skipped` counts the records that never reached the plan, by reason."""
        self.plan, self._skipped = plan, skipped or {}

    @abstractmethod
    def batches(self, epoch: int, first: int, placement: Placement) -> Iterator[Batch]:
        """One rank's batches, from step `first` to the end of the epoch."""

    def reading(self, corpus: Corpus) -> Self:
        """The same server, for another corpus that is laid out alike."""
        other = copy(self)
        other._corpus = corpus
        return other

    def left_out(self) -> dict[str, int]:
        return {reason: count for reason, count in (self._skipped | self.plan.left_out()).items() if count}

    def weighted(self, epoch: int, steps: range, placement: Placement, accumulated: int = 1) -> Iterator[Batch]:
        """Lightning averages gradients over devices and accumulated batches. Weights undo that and divide once."""
        scale, total = placement.devices * accumulated, 0
        for step, batch in enumerate(islice(self.batches(epoch, steps.start, placement), len(steps)), steps.start):
            if accumulated == 1:
                total = batch.total_targets
            elif step == steps.start or step % accumulated == 0:
                begin = step - step % accumulated
                total = int(self.plan.targets(epoch, np.arange(begin, min(begin + accumulated, steps.stop))).sum())
            batch.weight = scale / (total or 1)
            yield batch


MakeServer = Callable[[Part, Request], Server]
