"""The continuous cache of Grave, Joulin and Usunier (2017). It has no weights, and plays no part in training."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

_STEPS_AT_ONCE = 256


class History(NamedTuple):
    """The latest steps of each lane. Each tensor begins with `[B, steps]`."""

    directions: Tensor
    """The hidden states, at length 1."""
    inputs: Tensor
    reset: Tensor


class Pointer(NamedTuple):
    """A token is likelier if, a little earlier in the text, it followed a hidden state like the present one."""

    size: int
    share: float
    sharpness: float

    def extended(self, history: History | None, hidden: Tensor, inputs: Tensor, reset: Tensor) -> History:
        new = History(functional.normalize(hidden.float(), dim=2), inputs, reset)
        if history is None or len(history.inputs) != len(inputs):
            return new
        return History(
            *(torch.cat([old[:, -self.size :].to(own.device), own], 1) for old, own in zip(history, new, strict=True))
        )

    def mixed(self, history: History, log_probs: Tensor, targets: Tensor | None = None) -> Tensor:
        """For the history's last steps, whose `log_probs` are `[B, T, V]`, or `[B, T]` of the `targets` alone."""
        steps, mixed = log_probs.shape[1], []
        for first in range(0, steps, _STEPS_AT_ONCE):
            own = slice(first, min(first + _STEPS_AT_ONCE, steps))
            stop = history.inputs.shape[1] - steps + own.stop
            weights, tokens = self._attention(
                History(*(each[:, :stop][:, -self.size - _STEPS_AT_ONCE :] for each in history)), own.stop - first
            )
            shares = self.share * weights.sum(2)  # 0 where nothing came before
            if targets is None:
                pointed = torch.zeros_like(log_probs[:, own]).scatter_add_(2, tokens.expand_as(weights), weights)
                shares = shares[..., None]
            else:
                pointed = (weights * (tokens == targets[:, own, None])).sum(2)
            mixed.append(torch.logaddexp(log_probs[:, own] + (1 - shares).log(), (self.share * pointed).log()))
        return torch.cat(mixed, 1)

    def _attention(self, history: History, steps: int) -> tuple[Tensor, Tensor]:
        """`[B, steps, earlier]`: the weight of each earlier step. And `[B, 1, earlier]`: the token that followed it."""
        places, sequences = torch.arange(history.inputs.shape[1], device=history.inputs.device), history.reset.cumsum(1)
        distances = places[-steps:, None] - places[:-1]
        is_seen = (distances > 0) & (distances <= self.size) & (sequences[:, -steps:, None] == sequences[:, None, :-1])
        likeness = history.directions[:, -steps:] @ history.directions[:, :-1].mT
        weights = (self.sharpness * likeness).masked_fill(~is_seen, -torch.inf).softmax(2).nan_to_num()
        return weights, history.inputs[:, None, 1:]
