"""The learning rate's schedule."""

import math
from collections.abc import Callable
from typing import Any

from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR


class RiseAndFall(LambdaLR):
    """Rises linearly, stays level, then falls to zero over the last `decay` of `total` steps, which may be infinite."""

    def __init__(self, optimizer: Optimizer, total: float, warmup_steps: int, decay: float) -> None:
        self._shape = warmup_steps, decay
        self._weight_decays = [group["weight_decay"] for group in optimizer.param_groups]
        super().__init__(optimizer, _factor(total, *self._shape))

    def end_at(self, total: float) -> None:
        self.lr_lambdas = [_factor(total, *self._shape)] * len(self.lr_lambdas)
        self._set_rates()

    def state_dict(self) -> dict[str, Any]:
        return {name: value for name, value in super().state_dict().items() if name not in ("_shape", "_weight_decays")}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Only the step is taken. A run that is resumed with other options, or for longer, follows those at once."""
        super().load_state_dict(state_dict | {"base_lrs": self.base_lrs})
        for group, weight_decay in zip(self.optimizer.param_groups, self._weight_decays, strict=True):
            group["weight_decay"] = weight_decay
        self._set_rates()

    def _set_rates(self) -> None:
        for group, rate, factor in zip(self.optimizer.param_groups, self.base_lrs, self.lr_lambdas, strict=True):
            group["lr"] = rate * factor(self.last_epoch)


def _factor(total: float, warmup_steps: int, decay: float) -> Callable[[int], float]:
    rising = max(min(warmup_steps, total / 5), 1)
    falling = max(min(decay * total, total - rising), 1) if math.isfinite(total) else 1
    return lambda step: max(min((step + 1) / rising, 1, (total - step) / falling), 0)
