"""Exchanges between processes."""

from typing import Any, TypeVar

import torch
from torch import Tensor, distributed

T = TypeVar("T")


def from_every_rank(value: T) -> list[T]:
    """Every rank's value, in rank order. Every rank must call this."""
    if not (distributed.is_available() and distributed.is_initialized()):
        return [value]
    values: list[Any] = [None] * distributed.get_world_size()
    distributed.all_gather_object(values, value)
    return values


def mean_in_float64(group: Any, bucket: distributed.GradBucket) -> torch.futures.Future[Tensor]:  # type: ignore[name-defined]
    """A DDP hook whose result doesn't depend on the layout of the buckets, which DDP changes after its first step."""
    gradients = bucket.buffer()
    work = distributed.all_reduce(gradients.double(), group=group, async_op=True)
    ranks = distributed.get_world_size(group)
    mean: torch.futures.Future[Tensor] = work.get_future().then(lambda done: gradients.copy_(done.value()[0] / ranks))
    return mean
