"""A Transformer translator."""

from typing import Any

import torch
from torch import Tensor

from .attention import Cache, Memory, Transformer
from .layers import Embedding
from .output import OutputLayer
from .translator import Translator


class TransformerSeq2Seq(Translator):
    """An encoder and a decoder, with the target embedding as the output layer."""

    def __init__(
        self,
        source_vocab_size: int,
        target_vocab_size: int,
        *,
        hidden_size: int = 256,
        num_layers: int = 3,
        num_decoder_layers: int | None = None,
        num_heads: int = 4,
        feedforward_size: int | None = None,
        dropout: float = 0.1,
        **options: Any,
    ) -> None:
        """A Transformer translator.

        Args:
            source_vocab_size: The DataModule's.
            target_vocab_size: The DataModule's.
            hidden_size: The model's width.
            num_layers: The encoder's depth.
            num_decoder_layers: By default the same.
            num_heads: Attention heads in each layer.
            feedforward_size: By default twice the width.
            dropout: Applies to the embeddings and to what each sublayer adds.
        """
        super().__init__(**options)
        shape = num_heads, feedforward_size or 2 * hidden_size, dropout
        self.source_embedding = Embedding(source_vocab_size, hidden_size)
        self.target_embedding = Embedding(target_vocab_size, hidden_size)
        self.encoder = Transformer(hidden_size, num_layers, *shape)
        self.decoder = Transformer(hidden_size, num_decoder_layers or num_layers, *shape, reads_source=True)
        self.output = OutputLayer(self.target_embedding.weight)

    def encode(self, source: Tensor, lengths: Tensor) -> Memory:
        mask = torch.arange(source.shape[1], device=source.device) < lengths[:, None]
        return self.decoder.remember(self.encoder(self.source_embedding(source), mask[:, None, None]), mask)

    def decode(self, inputs: Tensor, memory: Memory, past: Cache | None = None) -> Tensor:
        hidden: Tensor = self.decoder(self.target_embedding(inputs), memory=memory, cache=past)
        return hidden

    def _empty_past(self) -> Cache:
        return Cache()
