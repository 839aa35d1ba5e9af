"""Finds a process's place among the others, and exchanges values between them."""

import atexit
import time
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar

import torch
from lightning.pytorch import Trainer
from torch import Tensor, distributed
from torch.nn.parallel import DistributedDataParallel

from ..basics.errors import DataError
from ..serving.dealing import Placement

T = TypeVar("T")


def placement_under(trainer: Trainer | None) -> Placement:
    """Processes that share one model in parts have the same placement."""
    if trainer is not None:
        sharding = trainer.distributed_sampler_kwargs or {}
        return Placement(sharding.get("rank", trainer.global_rank), sharding.get("num_replicas", trainer.world_size))
    return Placement(distributed.get_rank(), distributed.get_world_size()) if is_distributed() else Placement(0, 1)


def is_distributed() -> bool:
    return distributed.is_available() and distributed.is_initialized()


def from_every_rank(value: T) -> list[T]:
    """Every rank's value, in rank order. Every rank must call this."""
    if not is_distributed():
        return [value]
    _pause_at_exit()
    values: list[Any] = [None] * distributed.get_world_size()
    distributed.all_gather_object(values, value)
    return values


def from_every_data_rank(value: T, trainer: Trainer) -> list[T]:
    """Like `from_every_rank`, with one value for all the processes that got the same rows."""
    return list(dict(from_every_rank((placement_under(trainer).rank, value))).values())


def check_ranks_hold(held: dict[str, object]) -> None:
    """Refuse ranks that differ in any of these. Every rank must call this."""
    everyones = from_every_rank(held)
    for rank, theirs in enumerate(everyones):
        if different := [name for name in everyones[0] | theirs if everyones[0].get(name) != theirs.get(name)]:
            raise DataError(
                f"Rank {rank} holds different data from rank 0: the {different[0]} differs. "
                "Give every node the same files and options."
            )


def average_gradients_repeatably(trainer: Trainer) -> None:
    """DDP rearranges its buckets after a run's first step, and three numbers may add up otherwise in another order."""
    model = trainer.model
    if (
        isinstance(model, DistributedDataParallel)
        and trainer.strategy.root_device.type == "cpu"
        and trainer.world_size > 2
    ):
        with suppress(RuntimeError):  # the model has a hook of its own
            model.register_comm_hook(model.process_group, _mean_in_float64)


def _mean_in_float64(group: Any, bucket: distributed.GradBucket) -> torch.futures.Future[Tensor]:  # type: ignore[name-defined]
    gradients = bucket.buffer()
    work = distributed.all_reduce(gradients.double(), group=group, async_op=True)
    ranks = distributed.get_world_size(group)
    mean: torch.futures.Future[Tensor] = work.get_future().then(lambda done: gradients.copy_(done.value()[0] / ranks))
    return mean


@cache
def _pause_at_exit() -> None:
    """gloo's threads free an exchange's tensors after it returns, and abort the process if Python is gone by then.

    Neither a barrier nor destroying the process group waits for them.
    """
    atexit.register(time.sleep, 0.2)
