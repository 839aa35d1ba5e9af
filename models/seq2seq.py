"""A recurrent translator with attention."""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from seqfeed.datamodules import DataError
from seqfeed.datamodules.toolkit import check_count

from .attention import Memory, SourceAttention
from .layers import Dropout, Embedding
from .output import OutputLayer
from .resets import State, run_rnn, run_to_decode, state_of
from .translator import Translator


@dataclass
class _States:
    """Each decoder layer's hidden and cell state."""

    layers: dict[int, State] = field(default_factory=dict)

    def select(self, rows: Tensor) -> "_States":
        return _States({layer: state_of(rows, state) for layer, state in self.layers.items()})


class Seq2Seq(Translator):
    """A bidirectional LSTM encoder, and two decoder LSTMs with attention between them.

    Attention doesn't feed back into the first, so each runs over a whole sentence in one fused call.
    """

    def __init__(
        self,
        source_vocab_size: int,
        target_vocab_size: int,
        *,
        hidden_size: int = 256,
        num_layers: int = 1,
        num_heads: int = 4,
        dropout: float = 0.2,
        embedding_dropout: float = 0.0,
        **options: Any,
    ) -> None:
        """A recurrent translator with attention.

        Args:
            source_vocab_size: The DataModule's.
            target_vocab_size: The DataModule's.
            hidden_size: The width of the embeddings and of each LSTM.
            num_layers: The encoder's depth.
            num_heads: Attention heads.
            dropout: Applies between all layers.
            embedding_dropout: The share of each vocabulary whose vectors are zero in a step.
        """
        check_count(hidden_size=hidden_size, num_layers=num_layers, num_heads=num_heads)
        if hidden_size % num_heads:
            raise DataError(f"`hidden_size` ({hidden_size}) must be a multiple of `num_heads` ({num_heads}).")
        super().__init__(**options)
        size = hidden_size

        def lstms(*input_sizes: int) -> nn.ModuleList:
            return nn.ModuleList(nn.LSTM(input_size, size, batch_first=True) for input_size in input_sizes)

        self.source_embedding = Embedding(source_vocab_size, size, dropout=embedding_dropout)
        self.target_embedding = Embedding(target_vocab_size, size, dropout=embedding_dropout)
        self.forwards, self.backwards = (lstms(size, *[2 * size] * (num_layers - 1)) for _ in range(2))
        self.source_norm, self.query_norm = nn.LayerNorm(2 * size), nn.LayerNorm(size)
        self.attention = SourceAttention(size, 2 * size, size, num_heads)
        self.decoder = lstms(size, 2 * size)
        self.readout = nn.Sequential(nn.Linear(3 * size, size), nn.LayerNorm(size))
        self.dropout, self.output = Dropout(dropout), OutputLayer(self.target_embedding.weight)

    def encode(self, source: Tensor, lengths: Tensor) -> Memory:
        # Turning each sentence round within its own length keeps padding last for both directions, without packing.
        rows, steps = (torch.arange(size, device=source.device) for size in source.shape)
        mask = steps < lengths[:, None]
        mirror = (rows[:, None] * len(steps) + torch.where(mask, lengths[:, None] - 1 - steps, steps)).flatten()

        def turned(values: Tensor) -> Tensor:
            return values.flatten(0, 1).index_select(0, mirror).view(values.shape)

        encoded = self.source_embedding(source)
        for forwards, backwards in zip(self.forwards, self.backwards, strict=True):
            encoded = self.dropout(encoded)
            encoded = torch.cat([_outputs(forwards, encoded), turned(_outputs(backwards, turned(encoded)))], 2)
        return Memory([self.attention.remember(self.dropout(self.source_norm(encoded)))], mask[:, None, None])

    def decode(self, inputs: Tensor, memory: Memory, past: _States | None = None) -> Tensor:
        written = self.query_norm(self._run(0, self.dropout(self.target_embedding(inputs)), past))
        both = self.dropout(torch.cat([written, self.attention(written, memory.layers[0], memory.mask)], 2))
        hidden: Tensor = self.readout(torch.cat([both, self.dropout(self._run(1, both, past))], 2))
        return hidden

    def _run(self, layer: int, inputs: Tensor, past: _States | None) -> Tensor:
        lstm: Any = self.decoder[layer]
        if past is None:
            return _outputs(lstm, inputs)
        outputs, past.layers[layer] = run_to_decode(lstm, inputs, past.layers.get(layer))
        return outputs

    def _empty_past(self) -> _States:
        return _States()


def _outputs(lstm: Any, inputs: Tensor) -> Tensor:
    return run_rnn(lstm, inputs, None)[0]
