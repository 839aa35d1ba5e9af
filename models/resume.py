"""What Lightning leaves out of a checkpoint: each rank's random state, carried state and unfinished gradients."""

from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.utilities import rank_zero_warn
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from seqfeed.datamodules.toolkit import STATE_FORMAT, check_format, from_every_rank

from .ranks import mean_in_float64
from .state import StateCarrier

_KEY = "seqfeed_resume"


class ExactResume(Callback):
    """Makes a resumed run take the steps of the unbroken one. seqfeed's models add it by themselves."""

    restores_gradients = True

    def __init__(self) -> None:
        self._loaded: dict[str, Any] | None = None
        self._carriers: dict[str, StateCarrier] = {}
        self._before_step: dict[str, Any] | None = None
        self._step_at_start = 0
        self._accumulating = self._in_backward = False

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        # First, so that it has seen each step end before another callback saves.
        others = [callback for callback in trainer.callbacks if callback is not self]  # type: ignore[attr-defined]
        trainer.callbacks = [self, *others]  # type: ignore[attr-defined]
        self._carriers = {name: part for name, part in pl_module.named_modules() if isinstance(part, StateCarrier)}
        if stage == "fit":
            self._loaded = self._before_step = None

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # Two numbers add up alike in either order; three may not.
        if (
            isinstance(trainer.model, DistributedDataParallel)
            and pl_module.device.type == "cpu"
            and trainer.world_size > 2
        ):
            trainer.model.register_comm_hook(trainer.model.process_group, mean_in_float64)

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        if self._loaded is not None:
            self._restore(self._loaded, trainer, pl_module)
            self._loaded = None
        self._before_step, self._step_at_start = self._current(pl_module), trainer.global_step

    def on_before_backward(self, *_: Any) -> None:
        self._in_backward = True

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        self._before_step, self._in_backward = None, False
        self._accumulating = pl_module.automatic_optimization and trainer.global_step == self._step_at_start

    def on_save_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        if self._loaded is not None:  # no step was taken since
            checkpoint[_KEY] = self._loaded
            return
        own = dict(self._before_step or self._current(pl_module))
        own["carried"] = {name: [part.cpu() for part in state] for name, state in own["carried"].items()}
        if self._accumulating and not self._in_backward:
            own["gradients"] = {name: p.grad.cpu() for name, p in pl_module.named_parameters() if p.grad is not None}
        checkpoint[_KEY] = {
            "seqfeed_format": STATE_FORMAT,
            "devices": trainer.world_size,
            "accumulating": self._accumulating,
            # After an exception, the other ranks may never get here.
            "ranks": [own] if trainer.interrupted else from_every_rank(own),
        }

    def on_load_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        if trainer.state.fn == "fit" and _KEY in checkpoint:
            check_format(checkpoint[_KEY])
            self._loaded = checkpoint[_KEY]

    def _current(self, model: LightningModule) -> dict[str, Any]:
        random = {"cpu": torch.get_rng_state()}
        if model.device.type != "cpu":
            random[model.device.type] = torch.get_device_module(model.device).get_rng_state(model.device)
        carried = {name: carrier.training_state for name, carrier in self._carriers.items() if carrier.training_state}
        return {"random": random, "carried": carried}

    def _restore(self, saved: dict[str, Any], trainer: Trainer, model: LightningModule) -> None:
        ranks, rank, devices = saved["ranks"], trainer.global_rank, trainer.world_size
        own, whole = ranks[rank % len(ranks)], len(ranks) == saved["devices"]
        torch.set_rng_state(own["random"]["cpu"])
        if model.device.type != "cpu" and model.device.type in own["random"]:
            torch.get_device_module(model.device).set_rng_state(own["random"][model.device.type], model.device)
        for name, carrier in self._carriers.items():
            parts = zip(*(each["carried"].get(name, ()) for each in ranks), strict=True)
            lanes = (_all_lanes(list(part), saved["devices"]) for part in parts)
            carrier.training_state = tuple(part.tensor_split(devices, 1)[rank] for part in lanes) or None
        if whole and "gradients" in own:
            # DDP will average the ranks' gradients, so on other devices each can start from their mean.
            holders = [own] if len(ranks) == devices else ranks
            for name, parameter in model.named_parameters():
                if gradients := [each["gradients"][name] for each in holders if name in each["gradients"]]:
                    parameter.grad = (torch.stack(gradients).sum(0) / len(holders)).to(parameter.device)
        elif saved["accumulating"]:
            _warn("the gradients accumulated since the last update are lost")
        if not whole:
            _warn("only rank 0's random state and carried state were saved")


def _all_lanes(parts: list[Tensor], devices: int) -> Tensor:
    """The lanes of ranks that saved nothing start from zeros."""
    return torch.cat(parts + [torch.zeros_like(parts[0])] * (devices - len(parts)), 1)


def _warn(loss: str) -> None:
    rank_zero_warn(f"This resumed run will differ from an unbroken one: it was saved on an exception, so {loss}.")
