"""Recurrent language models."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call

from seqfeed.datamodules import DataError, LMBatch
from seqfeed.datamodules.toolkit import check_choice, check_count

from .language import CausalModel
from .layers import Dropout, Embedding, LockedDropout
from .output import OutputLayer
from .pointer import History, Pointer
from .resets import State, run_to_decode, state_of
from .state import StateCarrier

_CELLS: dict[str, Any] = {"lstm": nn.LSTM, "gru": nn.GRU, "rnn": nn.RNN}


class LanguageModel(CausalModel):
    """A recurrent model for words or subwords. It carries its state between windows and obeys `reset`."""

    def __init__(
        self,
        vocab_size: int,
        *,
        cell: str = "lstm",
        embedding_size: int = 256,
        hidden_size: int = 256,
        num_layers: int = 1,
        dropout: float = 0.2,
        locked_dropout: bool = False,
        embedding_dropout: float = 0.0,
        weight_dropout: float = 0.0,
        tie_weights: bool = True,
        softmax: str = "full",
        cutoffs: Sequence[int] = (2000, 8000, 20000, 100000),
        cache_size: int = 0,
        cache_share: float = 0.15,
        cache_sharpness: float = 20.0,
        **options: Any,
    ) -> None:
        """A recurrent model for words or subwords.

        Args:
            vocab_size: The DataModule's.
            cell: lstm, gru or rnn.
            embedding_size: The width of a token's vector.
            hidden_size: The width of each recurrent layer.
            num_layers: How many there are.
            dropout: Applies before, between and after them.
            locked_dropout: Before and after them, drop the same features at every step of a window.
            embedding_dropout: The share of the vocabulary whose vectors are zero in a step.
            weight_dropout: The share of the recurrent weights that are zero in a step.
            tie_weights: Use the embedding as the output layer too.
            softmax: full, or adaptive, which is several times faster on a large vocabulary.
            cutoffs: Where the adaptive softmax's clusters begin. Those beyond the vocabulary are ignored.
            cache_size: In scoring, favour tokens that followed similar states within this many steps. 0 is off.
            cache_share: That cache's share of the probability.
            cache_sharpness: How much more it trusts a state that is more alike.
        """
        check_choice("cell", cell, _CELLS)
        check_choice("softmax", softmax, ("full", "adaptive"))
        check_count(
            vocab_size=vocab_size, embedding_size=embedding_size, hidden_size=hidden_size, num_layers=num_layers
        )
        check_count(0, cache_size=cache_size)
        if not 0 <= cache_share < 1:
            raise DataError(f"`cache_share` must be at least 0 and below 1, but is {cache_share}.")
        super().__init__(**options)
        self._pointer = Pointer(cache_size, cache_share, cache_sharpness)
        self._history: History | None = None
        # Serving as the output layer makes the weights grow. Enlarged as well, they would saturate the gates.
        self.embedding = Embedding(vocab_size, embedding_size, scaled=not tie_weights, dropout=embedding_dropout)
        self.dropout = (LockedDropout if locked_dropout else Dropout)(dropout)
        self.weight_dropout = Dropout(weight_dropout)
        between = dropout if num_layers > 1 else 0.0
        self.rnn = _CELLS[cell](embedding_size, hidden_size, num_layers, batch_first=True, dropout=between)
        self.carrier = StateCarrier()
        narrowed = tie_weights and embedding_size != hidden_size
        self.projection = nn.Linear(hidden_size, embedding_size) if narrowed else nn.Identity()
        written = self.embedding if tie_weights else Embedding(vocab_size, hidden_size)
        self.output = OutputLayer(written.weight, cutoffs if softmax == "adaptive" else ())

    def hidden_states(self, batch: LMBatch) -> Tensor:
        inputs = self.dropout(self.embedding(batch.inputs))
        if self.training and self.weight_dropout.p:
            recurrent = {name: each for name, each in self.rnn.named_parameters("rnn") if "weight_hh" in name}
            dropped = {name: self.weight_dropout(each) for name, each in recurrent.items()}
            outputs = functional_call(_Carried(self.rnn, self.carrier), dropped, (inputs, batch))
        else:
            outputs = self.carrier(self.rnn, inputs, batch)
        hidden: Tensor = self.projection(self.dropout(outputs))
        return hidden

    def forward(self, batch: LMBatch) -> Tensor:
        return self._with_cache(self.output(hidden := self.hidden_states(batch)), hidden, batch)

    def _losses(self, batch: LMBatch) -> Tensor:
        losses = self.output.losses(hidden := self.hidden_states(batch), batch)
        return -self._with_cache(-losses, hidden, batch, batch.targets) * batch.mask

    @property
    def _window(self) -> None:
        return None

    def _with_cache(self, log_probs: Tensor, hidden: Tensor, batch: LMBatch, targets: Tensor | None = None) -> Tensor:
        if self.training or not self._pointer.size:
            return log_probs
        earlier = None if batch.host.reset[:, 0].all() else self._history
        self._history = self._pointer.extended(earlier, hidden.detach(), batch.inputs, batch.reset)
        return self._pointer.mixed(self._history, log_probs, targets)

    def _read_on(self, rows: list[list[int]], memory: State | None) -> tuple[Tensor, State]:
        """Without the cache, which would feed on its own samples until they are one word."""
        unread = torch.tensor([ids if memory is None else ids[-1:] for ids in rows], device=self.device)
        outputs, state = run_to_decode(self.rnn, self.embedding(unread), memory)
        return self.output(self.projection(outputs[:, -1])), state

    def _memory_of(self, rows: Tensor, memory: State) -> State:
        return state_of(rows, memory)


class _Carried(nn.Module):
    """An RNN with its carrier, as the one module that `functional_call` needs."""

    def __init__(self, rnn: nn.RNNBase, carrier: StateCarrier) -> None:
        super().__init__()
        self.rnn, self.carrier = rnn, carrier

    def forward(self, inputs: Tensor, batch: LMBatch) -> Any:
        return self.carrier(self.rnn, inputs, batch)


class CharRNN(LanguageModel):
    """The recurrent model, with defaults for characters or bytes."""

    def __init__(
        self,
        vocab_size: int,
        *,
        embedding_size: int = 64,
        dropout: float = 0.0,
        tie_weights: bool = False,
        lr: float = 1e-2,
        **options: Any,
    ) -> None:
        """The recurrent model, with defaults for characters or bytes.

        Args:
            vocab_size: The DataModule's.
            embedding_size: The width of a token's vector.
            dropout: Applies before, between and after the recurrent layers.
            tie_weights: Use the embedding as the output layer too.
            lr: The highest learning rate.
        """
        super().__init__(
            vocab_size, embedding_size=embedding_size, dropout=dropout, tie_weights=tie_weights, lr=lr, **options
        )
