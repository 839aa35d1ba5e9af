"""What differs between a CPU, CUDA and other devices."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


def copies_without_waiting(device: torch.device) -> bool:
    """CUDA stages a copy from ordinary memory before it returns. MPS may read it after it has been freed."""
    return device.type == "cuda"


@contextmanager
def recurrent_precision(device: torch.device) -> Iterator[torch.dtype | None]:
    """Runs recurrent layers in float32 under bfloat16 autocast on CUDA, and gives the type for their inputs if so.

    There torch would run them in float16, where small gradients vanish as no scaler enlarges them.
    """
    if (
        device.type == "cuda"
        and torch.is_autocast_enabled("cuda")
        and torch.get_autocast_dtype("cuda") == torch.bfloat16
    ):
        with torch.autocast("cuda", enabled=False):
            yield torch.float32
    else:
        yield None
