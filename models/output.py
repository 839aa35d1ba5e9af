"""The output layer: a full or an adaptive softmax, with weights of its own or an embedding's."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from seqfeed.datamodules import LMBatch, PairBatch

from .devices import copies_without_waiting
from .linear import linear
from .loss import linear_losses, summed_linear_loss


class OutputLayer(nn.Module):
    """With `cutoffs`, ids from the first cutoff on lie in clusters that are scored only where they hold the target."""

    def __init__(self, weight: Tensor, cutoffs: Sequence[int] = ()) -> None:
        super().__init__()
        vocab_size, width = weight.shape
        self._bounds = [0, *sorted({cutoff for cutoff in cutoffs if 0 < cutoff < vocab_size}), vocab_size]
        self.weight, self.bias = weight, nn.Parameter(torch.zeros(vocab_size))
        self.clusters = nn.Linear(width, len(self._bounds) - 2) if len(self._bounds) > 2 else None

    def forward(self, hidden: Tensor) -> Tensor:
        """Log-probabilities of the whole vocabulary."""
        head, *tails = (linear(hidden, *layer).float().log_softmax(-1) for layer in self._softmaxes())
        if not tails:
            return head
        frequent = self._bounds[1]
        return torch.cat([head[..., :frequent], *(t + head[..., frequent + n, None] for n, t in enumerate(tails))], -1)

    def summed_loss(self, hidden: Tensor, batch: LMBatch | PairBatch, smoothing: float = 0.0) -> Tensor:
        flat = hidden.flatten(0, 1)
        losses = []
        for rows, weight, bias, targets in self._decisions(batch):
            chosen = flat if len(rows) == len(flat) else flat.index_select(0, rows)
            losses.append(summed_linear_loss(chosen, weight, bias, targets, smoothing))
        return sum(losses[1:], losses[0])

    def losses(self, hidden: Tensor, batch: LMBatch | PairBatch) -> Tensor:
        """`[B, T]`, zero where nothing is scored."""
        flat = hidden.flatten(0, 1)
        losses = flat.new_zeros(len(flat), dtype=torch.float32)
        for rows, *rest in self._decisions(batch):
            losses[rows] += linear_losses(flat[rows], *rest)
        return losses.view_as(batch.targets)

    def _softmaxes(self) -> list[tuple[Tensor, Tensor]]:
        if self.clusters is None:
            return [(self.weight, self.bias)]
        sizes = [stop - start for start, stop in pairwise(self._bounds)]
        (weight, bias), *tails = zip(self.weight.split(sizes), self.bias.split(sizes), strict=True)
        return [(torch.cat([weight, self.clusters.weight]), torch.cat([bias, self.clusters.bias])), *tails]

    def _decisions(self, batch: LMBatch | PairBatch) -> Iterator[tuple[Tensor, Tensor, Tensor, Tensor]]:
        """For each softmax: the rows it scores, its weight and bias, and their targets. Chosen on the CPU."""
        targets = batch.host.targets.flatten()
        cluster = torch.bucketize(targets, torch.tensor(self._bounds), right=True) - 1  # -1 where unscored
        for number, (weight, bias) in enumerate(self._softmaxes()):
            if number:
                chosen, wanted = cluster == number, targets - self._bounds[number]
            else:
                chosen, wanted = cluster >= 0, torch.where(cluster > 0, self._bounds[1] + cluster - 1, targets)
            rows = chosen.nonzero()[:, 0]
            rows, wanted = torch.stack([rows, wanted[rows]]).to(
                weight.device, non_blocking=copies_without_waiting(weight.device)
            )
            yield rows, weight, bias, wanted
