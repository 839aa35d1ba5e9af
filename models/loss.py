"""Cross-entropy: weighted so that devices and accumulated batches add up, and fused with the output layer."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from seqfeed.datamodules import LMBatch, PairBatch

from .linear import linear

_FEWEST_ROWS = 512  # with fewer, adding up the weights' gradient costs more than the products


def weighted_loss(logits: Tensor, batch: LMBatch | PairBatch, label_smoothing: float = 0.0) -> Tensor:
    """The loss to return from `training_step`, for logits `[B, T, V]`.

    Its gradient is that of the mean over the scored targets of all devices and accumulated batches.
    """
    flat = logits.flatten(0, 1).float(), batch.targets.flatten()
    return functional.cross_entropy(*flat, reduction="sum", label_smoothing=label_smoothing) * batch.weight


def linear_losses(hidden: Tensor, weight: Tensor, bias: Tensor, targets: Tensor) -> Tensor:
    """Each row's cross-entropy of `linear(hidden, weight, bias)`."""
    losses = hidden.new_empty(len(hidden), dtype=torch.float32)
    for rows in _row_chunks(hidden, weight):
        logits = linear(hidden[rows], weight, bias).float()
        losses[rows] = functional.cross_entropy(logits, targets[rows], reduction="none")
    return losses


def summed_linear_loss(hidden: Tensor, weight: Tensor, bias: Tensor, targets: Tensor, smoothing: float) -> Tensor:
    """The sum of `linear_losses`, label-smoothed, for training. It never holds all the logits."""
    device = hidden.device.type
    # float16 would round small probabilities to zero.
    in_bfloat16 = torch.is_autocast_enabled(device) and torch.get_autocast_dtype(device) == torch.bfloat16
    with torch.autocast(device, enabled=False):
        dtype = torch.bfloat16 if in_bfloat16 else weight.dtype
        loss: Tensor = _SummedLinearLoss.apply(hidden, weight, bias, targets, smoothing, dtype)  # type: ignore[no-untyped-call]
    return loss


def _row_chunks(hidden: Tensor, weight: Tensor) -> Iterator[slice]:
    logits_at_once = 1 << (21 if hidden.is_cpu else 27)
    size = max(logits_at_once // len(weight), _FEWEST_ROWS)
    return (slice(start, start + size) for start in range(0, len(hidden), size))


class _SummedLinearLoss(torch.autograd.Function):
    """Takes the gradients on the way forward, while each chunk's probabilities are at hand."""

    @staticmethod
    def forward(
        ctx: Any, hidden: Tensor, weight: Tensor, bias: Tensor, targets: Tensor, smoothing: float, dtype: torch.dtype
    ) -> Tensor:
        gradients = torch.empty_like(hidden), torch.zeros_like(weight), torch.zeros_like(bias)
        loss = hidden.new_zeros((), dtype=torch.promote_types(dtype, torch.float32))
        hidden, weight, bias = hidden.to(dtype), weight.to(dtype), bias.to(dtype)
        for rows in _row_chunks(hidden, weight):
            logits, wanted = torch.addmm(bias, hidden[rows], weight.T), targets[rows, None]
            errors = logits.softmax(1)
            chosen = errors.gather(1, wanted).to(loss.dtype)
            loss -= chosen.clamp(min=torch.finfo(dtype).tiny).log().sum()
            errors.scatter_(1, wanted, (chosen - (1 - smoothing)).to(dtype))
            if smoothing:
                loss += smoothing * (logits.gather(1, wanted) - logits.mean(1, keepdim=True)).sum(dtype=loss.dtype)
                errors -= smoothing / len(weight)
            gradients[0][rows] = errors @ weight
            gradients[1].add_(errors.T @ hidden[rows])
            gradients[2].add_(errors.sum(0))
        ctx.save_for_backward(*gradients)
        return loss

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        return *(gradient * scale for gradient in ctx.saved_tensors), None, None, None
