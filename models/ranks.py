"""Averages gradients over ranks."""

from typing import Any

import torch
from torch import Tensor, distributed


def mean_in_float64(group: Any, bucket: distributed.GradBucket) -> torch.futures.Future[Tensor]:  # type: ignore[name-defined]
    """A DDP hook whose result doesn't depend on the layout of the buckets, which DDP changes after its first step."""
    gradients = bucket.buffer()
    work = distributed.all_reduce(gradients.double(), group=group, async_op=True)
    ranks = distributed.get_world_size(group)
    mean: torch.futures.Future[Tensor] = work.get_future().then(lambda done: gradients.copy_(done.value()[0] / ranks))
    return mean
