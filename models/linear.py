"""Linear layers by the CPU's fastest library, for scoring and decoding.

torch multiplies float32 with MKL, which leaves the AVX-512 of AMD's processors unused. There oneDNN takes half as long.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial

import torch
from torch import Tensor, nn
from torch.nn import functional

_FEWEST_WEIGHTS = 1 << 16  # with fewer, calling oneDNN costs more than it saves
_SIGNIFICANT_BITS = 3


@cache
def _prefers_onednn() -> bool:
    cpu = torch.cpu.get_capabilities()
    return "AMD" in cpu.get("cpu_name", "") and bool(cpu.get("avx512_f")) and torch.backends.mkldnn.is_available()


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Like `functional.linear`."""
    if (
        weight.is_cpu
        and weight.numel() >= _FEWEST_WEIGHTS
        and _prefers_onednn()
        and type(weight) in (Tensor, nn.Parameter)
        and inputs.dtype == weight.dtype == torch.float32
        and not (torch.is_grad_enabled() or torch.is_autocast_enabled("cpu"))
    ):
        return _by_onednn(inputs, weight, bias)
    return functional.linear(inputs, weight, bias)


def _by_onednn(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """It keeps a kernel in memory for each shape that it meets, so the rows are padded to one of a few counts."""
    rows = inputs.reshape(-1, weight.shape[1])
    count = len(rows)
    if spare := -count % (1 << max(count.bit_length() - _SIGNIFICANT_BITS, 0)):
        rows = functional.pad(rows, (0, 0, 0, spare))
    outputs: Tensor = torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")
    return outputs[:count].view(*inputs.shape[:-1], len(weight))


@contextmanager
def fastest_linear_layers(model: nn.Module, device: torch.device) -> Iterator[None]:
    """For a while, the model's plain linear layers call `linear`. So it serves the models of transformers too."""
    modules = model.modules() if device.type == "cpu" and _prefers_onednn() else ()
    layers = [each for each in modules if type(each) is nn.Linear and "forward" not in vars(each)]
    for layer in layers:
        vars(layer)["forward"] = partial(_forward, layer)
    try:
        yield
    finally:
        for layer in layers:
            vars(layer).pop("forward", None)


def _forward(layer: nn.Linear, input: Tensor) -> Tensor:
    return linear(input, layer.weight, layer.bias)
