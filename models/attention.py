"""The Transformer that the language model, the encoder and the decoder are all made of."""

from dataclasses import dataclass, field

import torch
from torch import Tensor, nn
from torch.nn import functional

from seqfeed.datamodules import DataError
from seqfeed.datamodules.toolkit import check_count

from .layers import Dropout

_LONGEST_WAVE = 10_000


@dataclass
class Memory:
    """What a decoder attends to: for each layer that does, keys and values `[2, B, heads, S, D]`."""

    layers: list[Tensor]
    mask: Tensor
    """`[B, 1, 1, S]`"""

    def select(self, sentences: Tensor) -> "Memory":
        return Memory([layer.index_select(1, sentences) for layer in self.layers], self.mask[sentences])


@dataclass
class Cache:
    """Each layer's keys and values so far, `[2, B, heads, T, D]`."""

    layers: dict[int, Tensor] = field(default_factory=dict)

    @property
    def length(self) -> int:
        return self.layers[0].shape[3] if self.layers else 0

    def extended(self, layer: int, new: Tensor) -> Tensor:
        self.layers[layer] = torch.cat([self.layers[layer], new], 3) if layer in self.layers else new
        return self.layers[layer]

    def select(self, rows: Tensor) -> "Cache":
        return Cache({layer: past.index_select(1, rows) for layer, past in self.layers.items()})


def _attend(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None, *, causal: bool = False) -> Tensor:
    """`[B, heads, T, D]` each, to `[B, T, heads * D]`."""
    # The CPU kernel's backward pass is several times faster in float32 than in bfloat16.
    dtype = torch.promote_types(queries.dtype, torch.float32) if queries.is_cpu else queries.dtype
    with torch.autocast("cpu", enabled=False):
        parts = queries.to(dtype), keys.to(dtype), values.to(dtype)
        return functional.scaled_dot_product_attention(*parts, mask, is_causal=causal).transpose(1, 2).flatten(2)


class SourceAttention(nn.Module):
    """Attention to an encoded source. Consecutive rows may share a source, as a sentence's beams do."""

    def __init__(self, query_width: int, source_width: int, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query, self.key_value = nn.Linear(query_width, width), nn.Linear(source_width, 2 * width)

    def remember(self, encoded: Tensor) -> Tensor:
        keys_values: Tensor = self.key_value(encoded).unflatten(2, (2, self.heads, -1)).permute(2, 0, 3, 1, 4)
        return keys_values

    def forward(self, hidden: Tensor, keys_values: Tensor, mask: Tensor) -> Tensor:
        queries = self.query(hidden).view(len(mask), -1, self.heads, keys_values.shape[4]).transpose(1, 2)
        keys, values = keys_values
        return _attend(queries, keys, values, mask).to(queries.dtype).reshape(*hidden.shape[:2], -1)


class Transformer(nn.Module):
    """Pre-norm layers with rotary positions, so that there is no longest sequence."""

    def __init__(
        self, width: int, depth: int, heads: int, feedforward: int, dropout: float, *, reads_source: bool = False
    ) -> None:
        super().__init__()
        check_count(hidden_size=width, num_layers=depth, num_heads=heads, feedforward_size=feedforward)
        if width % (2 * heads):
            raise DataError(f"`hidden_size` ({width}) must be a multiple of twice `num_heads` ({heads}).")
        self._heads, self._head_width = heads, width // heads
        self.layers = nn.ModuleList(_Layer(width, heads, feedforward, dropout, reads_source) for _ in range(depth))
        self.dropout, self.norm = Dropout(dropout), nn.LayerNorm(width)

    def remember(self, encoded: Tensor, mask: Tensor) -> Memory:
        layers = [layer.source.remember(encoded) for layer in self.layers]  # type: ignore[union-attr, operator]
        return Memory(layers, mask[:, None, None])

    def forward(
        self, hidden: Tensor, mask: Tensor | None = None, memory: Memory | None = None, cache: Cache | None = None
    ) -> Tensor:
        """Causal unless there is a `mask`. With a `cache` that isn't empty, `hidden` is one further step."""
        first, device = cache.length if cache else 0, hidden.device
        rates = _LONGEST_WAVE ** -(torch.arange(0, self._head_width, 2, device=device).float() / self._head_width)
        angles = torch.arange(first, first + hidden.shape[1], device=device)[:, None] * rates
        # Queries and keys turn; values don't.
        angles = torch.stack([angles, angles, torch.zeros_like(angles)], 1)[:, :, None]
        turns = torch.polar(torch.ones_like(angles), angles).repeat(1, 1, self._heads, 1)  # a broadcast is slower
        hidden = self.dropout(hidden)
        for number, layer in enumerate(self.layers):
            hidden = layer(hidden, number, turns, mask, memory, cache)
        normed: Tensor = self.norm(hidden)
        return normed


class _Layer(nn.Module):
    def __init__(self, width: int, heads: int, feedforward: int, dropout: float, reads_source: bool) -> None:
        super().__init__()
        self.heads, self.dropout = heads, Dropout(dropout)
        self.query_key_value = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width, bias=False))
        self.own_output = nn.Linear(width, width, bias=False)
        if reads_source:
            self.source_norm, self.source = nn.LayerNorm(width), SourceAttention(width, width, width, heads)
            self.source_output = nn.Linear(width, width, bias=False)
        self.feedforward = nn.Sequential(
            nn.LayerNorm(width),
            nn.Linear(width, feedforward, bias=False),
            nn.ReLU(inplace=True),
            nn.Linear(feedforward, width, bias=False),
        )

    def forward(
        self,
        hidden: Tensor,
        number: int,
        turns: Tensor,
        mask: Tensor | None,
        memory: Memory | None,
        cache: Cache | None,
    ) -> Tensor:
        projected = self.query_key_value(hidden).unflatten(2, (3, self.heads, -1, 2))
        turned = torch.view_as_real(torch.view_as_complex(projected.float()) * turns).flatten(4)
        queries, keys, values = (part.transpose(1, 2) for part in turned.unbind(2))
        if cache is not None:
            keys, values = cache.extended(number, torch.stack([keys, values]))
        attended = _attend(queries, keys, values, mask, causal=mask is None and hidden.shape[1] > 1)
        hidden = hidden + self.dropout(self.own_output(attended.to(projected.dtype)))
        if memory is not None:
            attended = self.source(self.source_norm(hidden), memory.layers[number], memory.mask)
            hidden = hidden + self.dropout(self.source_output(attended))
        result: Tensor = hidden + self.dropout(self.feedforward(hidden))
        return result
