"""Truncated backpropagation through time."""

import torch
from torch import Tensor, nn

from seqfeed.datamodules import LMBatch
from seqfeed.datamodules.toolkit import CarriesState

from .resets import State, run_with_resets


class StateCarrier(CarriesState):
    """Carries a recurrent state from one window to the next. Training and evaluation each have their own.

    Call it with an `nn.LSTM`, `nn.GRU` or `nn.RNN`; or, around a recurrence of your own, use `take` and `keep`.
    """

    def __init__(self) -> None:
        super().__init__()
        self._evaluation_state: State | None = None

    def forward(self, rnn: nn.RNNBase, inputs: Tensor, batch: LMBatch) -> Tensor:
        """The outputs `[B, T, H]` for inputs `[B, T, D]`, forgetting wherever `batch.reset` says."""
        if rnn.bidirectional or not rnn.batch_first:
            raise ValueError("StateCarrier needs an RNN with batch_first=True that isn't bidirectional.")
        outputs, state = run_with_resets(rnn, inputs, batch.host.reset, self.take(batch))
        self.keep(state)
        return outputs

    def take(self, batch: LMBatch) -> State | None:
        """The kept state, zeroed in lanes that reset at the first step. None when there is nothing to go on from."""
        state = self.training_state if self.training else self._evaluation_state
        if state is None or state[0].shape[1] != len(batch.reset) or batch.host.reset[:, 0].all():
            return None
        forgetting = batch.reset[None, :, :1]
        return tuple(torch.where(forgetting, 0, part.to(forgetting.device)) for part in state)

    def keep(self, state: State) -> None:
        """Keep a tuple of tensors `[layers, B, H]` for the next window, cut off from this one's gradients."""
        state = tuple(part.detach() for part in state)
        if self.training:
            self.training_state = state
        else:
            self._evaluation_state = state
