"""What the loaders yield. Tensors are batch first, and ids are int64."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from ..basics.arrays import Array
from .transformers_models import (
    WeightedLabels,
    abilities_of,
    causal_arguments,
    check_loss_of,
    check_the_next_model,
    stop_waiting,
)

UNSCORED = -100


class Batch(ABC):
    total_targets: int
    """The scored targets of this step, over all devices."""
    weight: float
    """Turns this batch's summed loss into its part of the mean over all devices and accumulated batches."""
    corpus: Tensor | None
    """`[B]`, if the corpora have names: each row's, numbered in the order given, or -1 for a filler row."""

    @property
    @abstractmethod
    def mask(self) -> Tensor:
        """`[B, T]`, true at the scored steps."""

    @abstractmethod
    def filler_rows(self) -> Array:
        """`[B]`, for a batch on the CPU."""

    def to(self, device: torch.device | str, **_: Any) -> Self:
        """The batch on `device`. To a CUDA device it is copied from pinned memory, without waiting."""
        device = torch.device(device)
        if all(tensor.device == device for tensor in self._tensors().values()):
            return self
        moved = copy(self)
        vars(moved).update({name: _moved(tensor, device) for name, tensor in self._tensors().items()})
        return moved

    @property
    def host(self) -> Self:
        """The batch on the CPU. Reading it waits for a GPU only if one of its tensors was changed there."""
        if not (away := {name: tensor for name, tensor in self._tensors().items() if not tensor.is_cpu}):
            return self
        host = copy(self)
        vars(host).update({name: _on_cpu(tensor) for name, tensor in away.items()})
        return host

    @classmethod
    def of_rows(cls, batches: Sequence[Self], rows: Tensor) -> Self:
        """Some of the rows of training batches of one width."""
        chosen = copy(batches[0])
        for name in chosen._tensors():
            vars(chosen)[name] = torch.cat([vars(batch)[name] for batch in batches])[rows]
        return chosen

    def __iter__(self) -> Iterator[Tensor]:
        """Its tensors. From these alone, Lightning's `log` finds the number of rows without a warning."""
        return iter(self._tensors().values())

    def _tensors(self) -> dict[str, Tensor]:
        return {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}


def _moved(tensor: Tensor, device: torch.device) -> Tensor:
    """The copy remembers its original, which so survives the rebuilding of a batch, as by FSDP."""
    if not tensor.is_cpu:
        return tensor.to(device)
    pin = device.type == "cuda"
    with torch.inference_mode(False):  # tensors of inference mode don't count their changes
        original = tensor.clone() if tensor.is_inference() else tensor
        moved = (original.pin_memory() if pin else original).to(device, non_blocking=pin)
    if moved is not original:
        vars(moved)["original"] = original, (original._version, moved._version)
    return moved


def _on_cpu(tensor: Tensor) -> Tensor:
    original, versions = vars(tensor).get("original", (tensor, None))
    return (original if versions and versions == (original._version, tensor._version) else tensor).cpu()


@dataclass(eq=False)
class LMBatch(Batch):
    """A window of each row or lane."""

    inputs: Tensor
    """`[B, T]`; for vectors `[B, T, ...]`."""
    targets: Tensor
    """The token after each input, or -100 where nothing is scored."""
    reset: Tensor
    """`[B, T]`, true where a model must forget before reading that input."""
    total_targets: int
    scored: Tensor | None = None
    """The mask of a batch of vectors, whose targets can't hold -100."""
    index: Tensor | None = None
    """In prediction, `[B, T]`: each target's token number, or in packed lanes its record's. -1 where unscored."""
    weight: float = 1.0
    corpus: Tensor | None = None

    @property
    def mask(self) -> Tensor:
        return self.targets != UNSCORED if self.scored is None else self.scored

    def filler_rows(self) -> Array:
        return np.asarray(~self.mask.numpy().any(1))

    @property
    def position_ids(self) -> Tensor:
        """`[B, T]`, counting from 0 at each reset and at the window's start."""
        steps = torch.arange(self.reset.shape[1], device=self.reset.device)
        return steps - (steps * self.reset).cummax(1).values

    @property
    def cu_seqlens(self) -> Tensor:
        """For variable-length attention: where each sequence of the flattened batch begins, then its size. int32."""
        starts = self.host._sequence_starts()
        return torch.cat([starts, torch.tensor([self.reset.numel()])]).to(self.reset.device, torch.int32)

    @property
    def max_seqlen(self) -> int:
        """The longest of those sequences. A row's padding counts as the end of its last one."""
        return int(self.host.cu_seqlens.diff().max())

    def unpacked(self) -> "LMBatch":
        """The same targets, with a row for each sequence that has any."""
        host, device = self.host, self.reset.device
        starts, scored = host._sequence_starts(), host.mask.flatten().nonzero()[:, 0]
        ends = starts.scatter_reduce(0, torch.bucketize(scored, starts, right=True) - 1, scored + 1, "amax")
        kept = ends > starts if len(scored) else starts == 0
        starts, ends = starts[kept, None], ends[kept, None]
        places = starts + torch.arange(max(int((ends - starts).max()), 1))
        is_padding, places = (places >= ends).to(device), places.minimum(ends - 1).clamp(min=0).to(device)
        targets = self.targets.flatten()[places].masked_fill(is_padding, UNSCORED)
        reset = (torch.arange(places.shape[1], device=device) == 0).expand_as(places)
        return LMBatch(self.inputs.flatten()[places], targets, reset, self.total_targets, weight=self.weight)

    def for_transformers(self, model: Any = None) -> dict[str, Any]:
        """Arguments for a causal LM: `model(**batch.for_transformers()).loss` is the batch's part of the exact mean.

        A model that can't keep packed records apart is refused when it is called. Given here, it gets them unpacked.
        """
        batch, is_packed = self, bool(self.host.reset[:, 1:].any())
        if model is None:
            check_the_next_model(is_packed=is_packed)
        else:
            stop_waiting()
            check_loss_of(model)
            if is_packed and not abilities_of(model).keeps_records_apart:
                batch, is_packed = self.unpacked(), False
        return causal_arguments(batch.inputs, batch.targets, self.weight, self.position_ids if is_packed else None)

    def _sequence_starts(self) -> Tensor:
        return (self.position_ids.flatten() == 0).nonzero()[:, 0]

    def one_hot(self, vocab_size: int, dtype: torch.dtype = torch.float32) -> Tensor:
        """The inputs as `[B, T, vocab_size]`, made on their device."""
        rows = torch.zeros(*self.inputs.shape, vocab_size, dtype=dtype, device=self.inputs.device)
        return rows.scatter_(-1, self.inputs[..., None], 1)


class PerStep(NamedTuple):
    """A batch of pairs, time-major, as MIXER's loader gave it."""

    target: Tensor
    """`[T, B]`"""
    labels: Tensor
    """`[T, B]`"""
    source: Tensor
    """`[T, B, S]`: the source again at every step."""
    positions: Tensor
    """`[T, B, S]`: 0 to S - 1."""


@dataclass(eq=False)
class PairBatch(Batch):
    """Sources with their targets. In prediction there are no targets, and those tensors have no columns."""

    source: Tensor
    """`[B, S]`: the tokens, then EOS."""
    source_lengths: Tensor
    target_inputs: Tensor
    """`[B, T]`: BOS, then the tokens."""
    targets: Tensor
    """`[B, T]`: the tokens, then EOS, then -100."""
    index: Tensor
    """Each row's record number in its file, or -1 for a filler row."""
    total_targets: int
    references: list[str] | None = None
    """In evaluation, each row's target text, normalised as the tokenizer does it; for files of ids, as decoded."""
    weight: float = 1.0
    corpus: Tensor | None = None

    @property
    def mask(self) -> Tensor:
        return self.targets != UNSCORED

    def filler_rows(self) -> Array:
        return self.index.numpy() < 0

    @property
    def source_mask(self) -> Tensor:
        """`[B, S]`, false at padding."""
        return torch.arange(self.source.shape[1], device=self.source.device) < self.source_lengths[:, None]

    def for_transformers(self, model: Any = None) -> dict[str, Any]:
        """Arguments for T5, BART and their like: the loss that they give is the batch's part of the exact mean."""
        arguments: dict[str, Any] = {"input_ids": self.source, "attention_mask": self.source_mask.long()}
        if self.targets.shape[1]:
            arguments |= {"decoder_input_ids": self.target_inputs, "use_cache": False}
            arguments["labels"] = WeightedLabels.of(self.targets, self.weight)
        return arguments

    def per_step(self) -> PerStep:
        """The source and the positions are views, so call `contiguous` before writing to them."""
        source = self.source.expand(self.targets.shape[1], -1, -1)
        positions = torch.arange(source.shape[2], device=source.device).expand_as(source)
        return PerStep(self.target_inputs.T, self.targets.T, source, positions)
