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


class Embedding(nn.Embedding):
    """Weights small enough to serve as an output layer too, scaled up on the way in."""

    def reset_parameters(self) -> None:
        nn.init.normal_(self.weight, std=0.5 * self.embedding_dim**-0.5)

    def forward(self, input: Tensor) -> Tensor:
        scaled: Tensor = super().forward(input) * self.embedding_dim**0.5
        return scaled
