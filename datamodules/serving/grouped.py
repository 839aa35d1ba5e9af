"""What the batches with one record in each row share: pairs, and chats that aren't packed."""

from collections.abc import Iterator

import numpy as np

from ..basics.arrays import Array
from ..plans.pairs import PairPlan
from .batches import UNSCORED
from .dealing import Hand, Placement, or_filler

_STEPS_AT_ONCE = 64


def hands_of(plan: PairPlan, epoch: int, first: int, placement: Placement) -> Iterator[tuple[list[Hand], list[int]]]:
    """For several steps at a time, a rank's records and the targets of all ranks.

    The ranks take turns at the records of a step's group; or, if a step has several groups, each takes one whole.
    """
    groups, per_step, (rank, devices) = plan.groups(epoch), plan.groups_per_step, placement

    def hand_at(step: int) -> Hand:
        group = groups.at(step * per_step)
        return or_filler(group[rank::devices] if per_step == 1 else groups.at(step * per_step + rank), group)

    for begin in range(first, plan.steps, _STEPS_AT_ONCE):
        steps = np.arange(begin, min(begin + _STEPS_AT_ONCE, plan.steps))
        yield list(map(hand_at, steps.tolist())), plan.targets(epoch, steps).tolist()


def inputs_and_targets(rows: Array, is_padding: Array, pad: int) -> tuple[Array, Array]:
    """From rows of ids that are one wider than `is_padding`."""
    inputs, targets = rows[:, :-1].astype(np.int64), rows[:, 1:].astype(np.int64)
    np.putmask(inputs, is_padding, pad)
    np.putmask(targets, is_padding, UNSCORED)
    return inputs, targets
