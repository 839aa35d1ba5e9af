"""Draws tokens from a model's distribution."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from seqfeed.datamodules import DataError
from seqfeed.datamodules.toolkit import check_count

_USUAL_NUCLEUS = 512


@dataclass(frozen=True)
class Sampling:
    """A way to sample tokens. Its random numbers go on from one use to the next.

    Args:
        temperature: Lower is safer; 0 always takes the likeliest token.
        top_k: Sample from this many likeliest tokens only.
        top_p: Sample from the fewest likeliest tokens that hold this share of the probability.
        seed: Makes the samples repeatable.
    """

    temperature: float = 1.0
    top_k: int | None = None
    top_p: float | None = None
    seed: int | None = None

    def __post_init__(self) -> None:
        check_count(top_k=self.top_k)
        if self.temperature < 0 or not (self.top_p is None or 0 < self.top_p <= 1):
            raise DataError(
                f"`temperature` ({self.temperature}) can't be negative, and `top_p` ({self.top_p}) lies in (0, 1]."
            )

    def draw(self, log_probs: Tensor) -> Tensor:
        """A token for each row of `[rows, V]`. They are drawn on the CPU, so that a seed means the same anywhere."""
        if self.temperature == 0:
            return log_probs.argmax(1)
        probabilities, tokens = self._candidates(log_probs)
        cumulative = probabilities.cumsum(1)
        total = cumulative[:, -1:]
        if self.top_p:
            last = (cumulative < self.top_p).sum(1, keepdim=True).clamp(max=cumulative.shape[1] - 1)
            total = cumulative.gather(1, last)
        points = torch.rand(len(total), 1, dtype=torch.float64, generator=self._generator) * total
        places = torch.searchsorted(cumulative, points, right=True)
        return (places if tokens is None else tokens.cpu().gather(1, places))[:, 0].to(log_probs.device)

    def _candidates(self, log_probs: Tensor) -> tuple[Tensor, Tensor | None]:
        """Their probabilities, and if they are sorted with the likeliest first, their tokens."""
        size, tokens = log_probs.shape[1], None
        if self.top_k:
            log_probs, tokens = log_probs.topk(min(self.top_k, size))
        probabilities = (log_probs.cpu().double() / self.temperature).softmax(1)
        if self.top_k or not self.top_p:
            return probabilities, tokens
        # Sorting a whole vocabulary is slow, and seldom needed.
        count = _USUAL_NUCLEUS
        while (likeliest := probabilities.topk(min(count, size))).values.sum(1).min() < self.top_p and count < size:
            count *= 16
        return likeliest.values, likeliest.indices

    @cached_property
    def _generator(self) -> torch.Generator | None:
        return None if self.seed is None else torch.Generator().manual_seed(self.seed)
