"""A small GPT."""

from typing import Any

import torch
from torch import Tensor

from seqfeed.datamodules import LMBatch

from .attention import Cache, Transformer
from .language import CausalModel
from .layers import Embedding
from .output import OutputLayer


class TransformerLM(CausalModel):
    """A causal Transformer that never attends across a reset. It carries nothing between windows."""

    def __init__(
        self,
        vocab_size: int,
        *,
        hidden_size: int = 128,
        num_layers: int = 4,
        num_heads: int = 4,
        feedforward_size: int | None = None,
        dropout: float = 0.0,
        **options: Any,
    ) -> None:
        """A causal Transformer.

        Args:
            vocab_size: The DataModule's.
            hidden_size: The model's width.
            num_layers: Its depth.
            num_heads: Attention heads in each layer.
            feedforward_size: By default four times the width.
            dropout: Applies to the embedding and to what each sublayer adds.
        """
        super().__init__(**options)
        self.embedding = Embedding(vocab_size, hidden_size)
        self.transformer = Transformer(hidden_size, num_layers, num_heads, feedforward_size or 4 * hidden_size, dropout)
        self.output = OutputLayer(self.embedding.weight)

    def hidden_states(self, batch: LMBatch) -> Tensor:
        mask = None
        if batch.host.reset[:, 1:].any():
            sequence = batch.reset.cumsum(1)
            mask = (sequence[:, None, :, None] == sequence[:, None, None, :]).tril()
        hidden: Tensor = self.transformer(self.embedding(batch.inputs), mask)
        return hidden

    def _read_on(self, rows: list[list[int]], memory: Cache | None) -> tuple[Tensor, Cache]:
        window, unread = self._data_format["window"], 1
        if memory is None:
            memory, unread = Cache(), window
        elif memory.length >= window:  # training never looked further back, so start again from the last half
            memory, unread = Cache(), -(-window // 2)
        inputs = torch.tensor([ids[-unread:] for ids in rows], device=self.device)
        return self.output(self.transformer(self.embedding(inputs), cache=memory)[:, -1]), memory

    def _memory_of(self, rows: Tensor, memory: Cache) -> Cache:
        return memory.select(rows)
