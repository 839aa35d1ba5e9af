"""What it takes for a model of transformers to give a batch's exact loss.

Those models take arguments that they don't know without a word. So each is tried once on a few tokens, to see whether
it keeps packed records apart, and whether its loss takes targets that are shifted already.
"""

from collections.abc import Callable
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.modules.module import register_module_forward_pre_hook

from ..basics.errors import DataError

_RECORD_LENGTH = 6


class Abilities(NamedTuple):
    keeps_records_apart: bool
    takes_shifted_targets: bool


_TRIED: WeakKeyDictionary[nn.Module, dict[object, Abilities]] = WeakKeyDictionary()
_WAITING: list[Any] = []


def causal_arguments(inputs: Tensor, targets: Tensor, weight: float, positions: Tensor | None = None) -> dict[str, Any]:
    """With a cache, a model ignores that the `positions` begin anew. Without `labels` it gives no loss."""
    arguments = {"input_ids": inputs, "labels": targets, "shift_labels": targets, "use_cache": False}
    return arguments | {"num_items_in_batch": 1 / weight} | ({} if positions is None else {"position_ids": positions})


def abilities_of(model: Any) -> Abilities:
    found, attention = _TRIED.setdefault(model, {}), getattr(model.config, "_attn_implementation", None)
    if attention not in found:
        modes = {module: module.training for module in model.modules()}
        try:
            with torch.no_grad(), torch.autocast(model.device.type, enabled=False):
                found[attention] = _tried(model.eval())
        finally:
            for module, mode in modes.items():
                module.training = mode
    return found[attention]


def check_loss_of(model: Any) -> None:
    if not abilities_of(model).takes_shifted_targets:
        raise DataError(
            f"The loss of {type(model).__name__} ignores `shift_labels` or `num_items_in_batch`, so it would be wrong. "
            "Take the loss yourself, with weighted_loss(logits, batch) on batches of one record a row."
        )


def check_the_next_model(*, is_packed: bool) -> None:
    """Arguments can't tell which model they are passed to, so this waits for the next one that is called."""

    def check(module: nn.Module, _: object) -> None:
        if not hasattr(module, "can_generate"):
            return
        stop_waiting()
        model: Any = module
        if model.can_generate() and not model.config.is_encoder_decoder:
            check_loss_of(model)
            if is_packed and not abilities_of(model).keeps_records_apart:
                raise DataError(
                    f"{type(model).__name__} would read the records of a packed row as one text. "
                    "Call batch.for_transformers(model), which then gives each record a row of its own."
                )

    stop_waiting()
    _WAITING.append(register_module_forward_pre_hook(check))


def stop_waiting() -> None:
    while _WAITING:
        _WAITING.pop().remove()


def _tried(model: Any) -> Abilities:
    size, length = model.get_input_embeddings().weight.shape[0], _RECORD_LENGTH
    first, other, second = ((torch.arange(3 * length, device=model.device) * 37 + 11) % min(size, 499)).view(3, 1, -1)
    alone = model(**causal_arguments(second, first, 1.0))
    expected = functional.cross_entropy(alone.logits[0].float(), first[0], reduction="sum")
    positions = torch.arange(2 * length, device=model.device)[None] % length

    def after(record: Tensor, **options: Any) -> Tensor:
        logits: Tensor = model(input_ids=torch.cat([record, second], 1), use_cache=False, **options).logits[:, length:]
        return logits

    def distance(one: Tensor, another: Tensor) -> float:
        return float((one.float() - another.float()).abs().mean())

    try:
        packed, leak = after(first, position_ids=positions), distance(after(first), alone.logits)
        tolerance = 1e-4 if packed.dtype.itemsize >= 4 else 2e-2
        is_apart = distance(packed, after(other, position_ids=positions)) <= tolerance * leak
        is_apart &= distance(packed, alone.logits) <= 0.2 * leak
    except (TypeError, ValueError):  # it takes no positions
        is_apart = False
    return Abilities(is_apart, bool(torch.isclose(alone.loss.float(), expected, rtol=0.02)))


class WeightedLabels(Tensor):
    """Labels whose cross-entropy is a weighted sum. T5 and BART take a plain mean, and have no argument for another."""

    weight: float

    @classmethod
    def of(cls, labels: Tensor, weight: float) -> "WeightedLabels":
        weighted = labels.as_subclass(cls)
        weighted.weight = weight
        return weighted

    @classmethod
    def __torch_function__(cls, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        own = next((each for each in (*args, *(kwargs or {}).values()) if isinstance(each, cls)), None)
        with torch._C.DisableTorchFunctionSubclass():
            if own is not None and function is functional.cross_entropy and kwargs["reduction"] == "mean":
                return function(args[0].float(), *args[1:], **kwargs | {"reduction": "sum"}) * own.weight
            result = function(*args, **kwargs or {})
            is_labels = own is not None and type(result) is Tensor and result.dtype == own.dtype
        return cls.of(result, own.weight) if own is not None and is_labels else result
