"""What each process has of its own: random generators, carried state and unfinished gradients."""

import random
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Trainer
from lightning.pytorch.strategies import DDPStrategy, SingleDeviceStrategy
from torch import Tensor, nn

from ..serving.dealing import Placement
from .state import RankState, Resume

# Each rank has gradients of its own. Beyond this for all together, it is cheaper to compute them again.
MAX_GRADIENT_BYTES = 1 << 28


class CarriesState(nn.Module):
    """A module whose `training_state`, a tuple of tensors `[layers, lanes, ...]`, is saved in checkpoints."""

    training_state: tuple[Tensor, ...] | None = None


def random_state(device: torch.device) -> dict[str, Any]:
    state = {"python": random.getstate(), "numpy": np.random.get_state(), "cpu": torch.get_rng_state()}
    if device.type != "cpu" and hasattr(module := getattr(torch, device.type, None), "get_rng_state"):
        state[device.type] = module.get_rng_state(device)  # type: ignore[union-attr]
    return state


def set_random_state(state: dict[str, Any], device: torch.device) -> None:
    torch.set_rng_state(state["cpu"].cpu())
    if device.type != "cpu" and device.type in state:
        getattr(torch, device.type).set_rng_state(state[device.type].cpu(), device)
    if "python" in state:
        version, words, spare = state["python"]
        random.setstate((version, tuple(words), spare))
        np.random.set_state(tuple(state["numpy"]))


def storable(state: RankState) -> RankState:
    """On the CPU, and without numpy's arrays, which `weights_only` refuses."""
    generators = dict(state.random)
    if isinstance(numpy := generators.get("numpy"), tuple) and isinstance(numpy[1], np.ndarray):
        generators["numpy"] = (numpy[0], numpy[1].tolist(), *numpy[2:])
    carried, sums = (
        {name: [part.cpu() for part in parts] for name, parts in tensors.items()}
        for tensors in (state.carried, state.epoch_sums)
    )
    return RankState(state.data_rank, generators, carried, sums)


def carried_lanes(
    ranks: list[RankState], name: str, data_ranks: int, placement: Placement
) -> tuple[Tensor, ...] | None:
    """This rank's part of all the saved lanes. The lanes of ranks that saved nothing start from zeros."""
    by_rank = {rank.data_rank: rank.carried[name] for rank in ranks if name in rank.carried}
    if not by_rank:
        return None
    zeros = list(map(torch.zeros_like, next(iter(by_rank.values()))))
    parts = zip(*(by_rank.get(rank, zeros) for rank in range(data_ranks)), strict=True)
    return tuple(torch.cat(lanes, 1).tensor_split(placement.devices, 1)[placement.rank] for lanes in parts)


def holds_whole_gradients(trainer: Trainer) -> bool:
    """Other strategies keep them in shards, or in buffers of their own."""
    strategy = trainer.strategy
    return isinstance(strategy, SingleDeviceStrategy | DDPStrategy) and not strategy.handles_gradient_accumulation


def gradients_to_save(trainer: Trainer) -> dict[str, Tensor]:
    """Nothing if they would take too much room. Every rank comes to the same answer."""
    parameters = {name: each for name, each in trainer.lightning_module.named_parameters() if each.requires_grad}
    if not holds_whole_gradients(trainer):
        return {}
    if trainer.world_size * sum(each.nbytes for each in parameters.values()) > MAX_GRADIENT_BYTES:
        return {}
    return {name: each.grad.to("cpu", copy=True) for name, each in parameters.items() if each.grad is not None}


def has_usable_gradients(resume: Resume, trainer: Trainer) -> bool:
    return len(resume.gradients) == resume.world_size and all(resume.gradients) and holds_whole_gradients(trainer)


def restore_gradients(gradients: list[dict[str, Tensor]], trainer: Trainer) -> None:
    # DDP will average the ranks' gradients, so on other devices each can start from their mean.
    holders = [gradients[trainer.global_rank]] if len(gradients) == trainer.world_size else gradients
    for name, parameter in trainer.lightning_module.named_parameters():
        if saved := [each[name] for each in holders if name in each]:
            parameter.grad = (sum(saved[1:], saved[0]) / len(holders)).to(parameter.device)
