"""What every reference model shares: its optimizer, its exact scores, and the vocabulary that travels with it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar, Self

import torch
from lightning.pytorch import Callback, LightningModule
from lightning.pytorch.plugins import MixedPrecision
from torch import Tensor
from torchmetrics import Metric

from seqfeed.datamodules import DataError, TextDataModule, Tokenizer
from seqfeed.datamodules.toolkit import (
    ExactResume,
    check_format,
    same_ids,
    stored,
    tokenizer_from_state,
    updates_after_a_change,
)

from .linear import fastest_linear_layers
from .metrics import TokenScores
from .output import OutputLayer
from .pace import Pace
from .schedule import RiseAndFall

MODEL_KEY = "seqfeed_model"
_FUSING_DEVICES = ("cpu", "cuda", "mps", "xpu")


class TextModel(LightningModule, ABC):
    """Maps a batch to log-probabilities `[B, T, V]`."""

    size_options: ClassVar[tuple[str, ...]]
    """The options that hold the vocabulary sizes, which are also the DataModule's names for them."""
    scores_logged: ClassVar[tuple[str, ...]] = ("loss", "perplexity", "bpc", "bpb")
    """The first picks the best checkpoint, unless another is asked for."""
    output: OutputLayer

    def __init__(
        self, *, lr: float = 3e-3, weight_decay: float = 0.1, warmup_steps: int = 100, decay: float = 1.0
    ) -> None:
        """Options of AdamW and its schedule.

        Args:
            lr: The highest learning rate.
            weight_decay: Applies to matrices only.
            warmup_steps: The rate rises over this many steps, or over a fifth of the run if that is fewer.
            decay: The rate falls to zero over this last share of the run. 0 keeps it level.
        """
        super().__init__()
        self.save_hyperparameters(ignore="pretrained")
        self._metrics: list[Metric] = []
        self._metrics_by_loader: list[list[Metric]] = []
        self._loader_names: list[object] = []
        self._tokenizers: list[Tokenizer] = []
        self._data_format: dict[str, Any] = {}
        self._matrices: set[int] = set()
        # ddp_spawn hands back a state dict alone, so the vocabulary rides in its metadata too.
        self.register_state_dict_post_hook(_add_vocabulary)  # type: ignore[no-untyped-call]
        self.register_load_state_dict_pre_hook(_take_vocabulary)  # type: ignore[no-untyped-call]

    @classmethod
    def described_by(cls, checkpoint: dict[str, Any], options: dict[str, Any]) -> Self:
        """A model of the checkpoint's shape, without its weights."""
        return cls(**options)

    @abstractmethod
    def hidden_states(self, batch: Any) -> Tensor:
        """`[B, T, D]`: what the output layer reads."""

    @abstractmethod
    def _format_of(self, data: Any) -> dict[str, Any]:
        """What it takes, beside the vocabulary, to present new text the way training did."""

    @property
    def tokenizers(self) -> list[Tokenizer]:
        if not self._tokenizers:
            raise DataError("This model has no vocabulary yet. Fit it on a seqfeed DataModule, or load a checkpoint.")
        return self._tokenizers

    def forward(self, batch: Any) -> Tensor:
        log_probs: Tensor = self.output(self.hidden_states(batch))
        return log_probs

    def losses(self, batch: Any) -> Tensor:
        """`[B, T]`: each target's cross-entropy, or zero. Never under autocast, so that scores compare."""
        with self._computing_scores():
            return self._losses(batch)

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        loss = self._summed_loss(batch)
        mean = loss.detach() / max(int(batch.host.mask.sum()), 1)
        self.log("train_loss", mean, prog_bar=mean.is_cpu)  # showing it would make every step wait for a GPU
        return loss * float(batch.weight)

    def validation_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> Any:
        """Gives each target's loss, or a translator's translations."""
        outcomes = self._outcomes(batch)
        for metrics in self._metrics, *self._metrics_by_loader[dataloader_idx : dataloader_idx + 1]:
            for metric, outcome in zip(metrics, outcomes, strict=True):
                metric.update(outcome, batch)
        return outcomes[-1]

    def test_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> Any:
        return self.validation_step(batch, batch_idx, dataloader_idx)

    def on_validation_epoch_end(self) -> None:
        self._log_scores("val")

    def on_test_epoch_end(self) -> None:
        self._log_scores("test")

    def on_train_start(self) -> None:
        self._meet(data := self._data_of(self.trainer.train_dataloader), training=True)
        if isinstance(data, TextDataModule) and (total := updates_after_a_change(self.trainer, data.feed.position)):
            for config in self.trainer.lr_scheduler_configs:
                if isinstance(config.scheduler, RiseAndFall):
                    config.scheduler.end_at(total)

    def on_validation_start(self) -> None:
        self._start_scoring(self.trainer.val_dataloaders)

    def on_test_start(self) -> None:
        self._start_scoring(self.trainer.test_dataloaders)

    def on_predict_start(self) -> None:
        self._meet(self._data_of(self.trainer.predict_dataloaders))

    def configure_callbacks(self) -> list[Callback]:
        present = self.trainer.callbacks  # type: ignore[attr-defined]
        return [kind() for kind in (ExactResume, Pace) if not any(isinstance(each, kind) for each in present)]

    def setup(self, stage: str) -> None:
        self._matrices = {id(each) for each in self.parameters() if each.ndim > 1}  # FSDP is about to flatten them

    def configure_optimizers(self) -> Any:
        options, total = self.hparams, self.trainer.estimated_stepping_batches
        matrices = [each for each in self.parameters() if id(each) in self._matrices or each.ndim > 1]
        others = [each for each in self.parameters() if id(each) not in map(id, matrices)]
        groups: list[dict[str, Any]] = [
            {"params": matrices, "weight_decay": options["weight_decay"]},
            {"params": others, "weight_decay": 0.0},
        ]
        # Under a float16 scaler, a fused optimizer's gradients are still scaled when they would be clipped.
        # None, unlike False, leaves torch free to update all the tensors at once.
        fused = (self.device.type in _FUSING_DEVICES and self.trainer.precision != "16-mixed") or None
        # In float16, the usual epsilon and the squares of small gradients are both zero.
        epsilon = 1e-4 if self.trainer.precision == "16-true" else 1e-8
        optimizer = torch.optim.AdamW(groups, options["lr"], betas=(0.9, 0.99), eps=epsilon, fused=fused)
        schedule = RiseAndFall(optimizer, total, options["warmup_steps"], options["decay"])
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def configure_gradient_clipping(
        self, optimizer: Any, gradient_clip_val: float | None = None, gradient_clip_algorithm: str | None = None
    ) -> None:
        """Lightning refuses to clip by norm under FSDP, and for a fused optimizer under bfloat16 too."""
        wrapped, plugin = self.trainer.model, self.trainer.precision_plugin
        under_bfloat16 = isinstance(plugin, MixedPrecision) and plugin.precision == "bf16-mixed"
        if gradient_clip_val and gradient_clip_algorithm != "value" and hasattr(wrapped, "clip_grad_norm_"):
            wrapped.clip_grad_norm_(gradient_clip_val)  # type: ignore[operator, union-attr]
        elif not (gradient_clip_val and under_bfloat16):
            super().configure_gradient_clipping(optimizer, gradient_clip_val, gradient_clip_algorithm)
        elif gradient_clip_algorithm == "value":
            torch.nn.utils.clip_grad_value_(self.parameters(), gradient_clip_val)
        else:
            torch.nn.utils.clip_grad_norm_(self.parameters(), gradient_clip_val)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if not self._tokenizers:
            self._meet(getattr(self.trainer, "datamodule", None))
        checkpoint[MODEL_KEY] = self._description()

    def _description(self) -> dict[str, Any]:
        description = {"class": f"{type(self).__module__}.{type(self).__qualname__}", "data_format": self._data_format}
        return stored(vocabularies=[tokenizer.state_dict() for tokenizer in self._tokenizers], **description)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if saved := checkpoint.get(MODEL_KEY):
            check_format(saved)
            tokenizers = [tokenizer_from_state(state) for state in saved["vocabularies"]]
            if tokenizers and (len(tokenizers) != len(self.size_options) or self._misfit(tokenizers)):
                raise _other_vocabulary("This checkpoint")
            self._tokenizers, self._data_format = tokenizers, saved["data_format"]

    @contextmanager
    def _computing_scores(self) -> Iterator[None]:
        with torch.autocast(self.device.type, enabled=False), fastest_linear_layers(self, self.device):
            yield

    @contextmanager
    def _inferring(self) -> Iterator[None]:
        was_training = self.training
        try:
            with torch.no_grad(), self._computing_scores():
                self.eval()
                yield
        finally:
            self.train(was_training)

    def _losses(self, batch: Any) -> Tensor:
        return self.output.losses(self.hidden_states(batch), batch)

    def _summed_loss(self, batch: Any) -> Tensor:
        return self.output.summed_loss(self.hidden_states(batch), batch, self.hparams.get("label_smoothing", 0.0))

    def _misfit(self, tokenizers: list[Tokenizer]) -> str | None:
        """Why the weights can't belong to these vocabularies, with the remedy."""
        for name, tokenizer in zip(self.size_options, tokenizers, strict=True):
            if (size := self.hparams[name]) != tokenizer.vocab_size:
                return f"`{name}` is {size:,}, but the data has {tokenizer.vocab_size:,} ids. Pass dm.{name}."
        return None

    def _data_of(self, loader: object) -> object:
        """A strategy may have wrapped the loader, but passes its `dataset` on."""
        return getattr(getattr(loader, "dataset", None), "datamodule", None)

    def _meet(self, data: object, *, training: bool = False) -> None:
        """Take the data's vocabulary, or refuse it if the weights belong to another."""
        if not isinstance(data, TextDataModule):
            return
        check_suits(type(self), type(data))
        if self._tokenizers and not same_ids(self._tokenizers, data.tokenizers):
            raise _other_vocabulary("This model")
        if misfit := self._misfit(data.tokenizers):
            raise DataError(misfit)
        # Training may bring a new chat template or new tags, with the same ids.
        self._tokenizers = data.tokenizers if training else self._tokenizers or data.tokenizers
        if training or not self._data_format:
            self._data_format = self._format_of(data)

    def _new_metrics(self) -> list[Metric]:
        return [TokenScores(self._tokenizers[-1] if self._tokenizers else None)]

    def _outcomes(self, batch: Any) -> list[Any]:
        """What each of those is updated with."""
        return [self.losses(batch)]

    def _start_scoring(self, loaders: Any) -> None:
        """Each of several loaders is scored apart, and all of them together."""
        named = loaders if isinstance(loaders, dict) else dict(enumerate(loaders)) if isinstance(loaders, list) else {}
        for data in dict.fromkeys(map(self._data_of, named.values() or [loaders])):
            self._meet(data)
        self._loader_names = list(named)
        self._metrics, *self._metrics_by_loader = (
            [metric.to(self.device) for metric in self._new_metrics()] for _ in range(1 + len(named))
        )

    def _log_scores(self, split: str) -> None:
        suffixes = ["", *(f"/{name}" for name in self._loader_names)]
        for suffix, metrics in zip(suffixes, [self._metrics, *self._metrics_by_loader], strict=True):
            for name, score in (each for metric in metrics for each in metric.compute().items()):
                self.log(f"{split}_{name}{suffix}", score, prog_bar=name + suffix in ("loss", "bleu"), sync_dist=True)


def _add_vocabulary(model: TextModel, state: dict[str, Any], prefix: str, metadata: dict[str, Any]) -> None:
    metadata[MODEL_KEY] = model._description()


def _take_vocabulary(model: TextModel, state: dict[str, Any], prefix: str, metadata: dict[str, Any], *_: Any) -> None:
    if not model._tokenizers:
        model.on_load_checkpoint(metadata)


def check_suits(model: type[TextModel], data: type[TextDataModule]) -> None:
    if not hasattr(data, model.size_options[0]):
        suited = "Chunk, Stream, Packed or Chat" if len(model.size_options) == 1 else "Parallel, Binned or HDF5"
        raise DataError(f"{model.__name__} can't read the batches of {data.__name__}. Use the {suited}DataModule.")


def _other_vocabulary(holder: str) -> DataError:
    return DataError(
        f"{holder} was trained with another vocabulary than this data has. Pass the same data and tokenizer options; "
        "or, to use its weights on other data, pass its checkpoint as `vocab`."
    )
