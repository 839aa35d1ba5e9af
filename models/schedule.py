"""The learning rate's schedule."""

import math
from typing import Any

from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR


class RiseAndFall(LambdaLR):
    """Rises linearly, stays level, then falls to zero over the last `decay` of `total` steps, which may be infinite."""

    def __init__(self, optimizer: Optimizer, total: float, warmup_steps: int, decay: float) -> None:
        rising = max(min(warmup_steps, total / 5), 1)
        falling = max(min(decay * total, total - rising), 1) if math.isfinite(total) else 1
        super().__init__(optimizer, lambda step: max(min((step + 1) / rising, 1, (total - step) / falling), 0))

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """A run that is resumed to go on for longer takes its rate from the longer schedule at once."""
        super().load_state_dict(state_dict)
        for group, rate, factor in zip(self.optimizer.param_groups, self.base_lrs, self.lr_lambdas, strict=True):
            group["lr"] = rate * factor(self.last_epoch)
