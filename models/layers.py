"""Small layers that the models share."""

import torch
from torch import Tensor, nn

_LEVELS = 1 << 16


class Dropout(nn.Dropout):
    """On a CPU, where random numbers are the cost, one draw decides four elements."""

    def forward(self, input: Tensor) -> Tensor:
        dropped = round(self.p * _LEVELS)
        if not (self.training and input.is_cpu and 0 < dropped < _LEVELS):
            return super().forward(input)
        draws = torch.empty(-(-input.numel() // 4), dtype=torch.int64).random_(-(2**63), None).view(torch.int16)
        kept = draws[: input.numel()].clamp_(dropped - _LEVELS // 2 - 1, dropped - _LEVELS // 2)
        kept = kept.sub_(dropped - _LEVELS // 2 - 1).to(input.dtype)
        return input * kept.mul_(_LEVELS / (_LEVELS - dropped)).view(input.shape)


class LockedDropout(Dropout):
    """Drops the same features at every step of a window `[B, T, D]`, as Gal and Ghahramani (2016) do."""

    def forward(self, input: Tensor) -> Tensor:
        return input * super().forward(torch.ones_like(input[:, :1])) if self.training else input


class Embedding(nn.Embedding):
    """Weights small enough to serve as an output layer too. If `scaled`, they are enlarged on the way in.

    `dropout` is the share of the vocabulary whose vectors are zero in a step of training.
    """

    def __init__(self, vocab_size: int, width: int, *, scaled: bool = True, dropout: float = 0.0) -> None:
        super().__init__(vocab_size, width)
        self.scale, self.dropout = width**0.5 if scaled else 1.0, Dropout(dropout)

    def reset_parameters(self) -> None:
        nn.init.normal_(self.weight, std=0.5 * self.embedding_dim**-0.5)

    def forward(self, input: Tensor) -> Tensor:
        if not (self.training and self.dropout.p):
            return super().forward(input) * float(self.scale)
        scales: Tensor = self.dropout(self.weight.new_full((self.num_embeddings, 1), self.scale))
        return super().forward(input) * scales[input]
