"""Runs torch's own RNN kernels over windows in which sequences begin at any step."""

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence

from .devices import copies_without_waiting, recurrent_precision

State = tuple[Tensor, ...]
_SATURATED = 1e4  # a sigmoid of this is exactly 1, and of its negative exactly 0


def run_rnn(rnn: nn.RNNBase, inputs: Tensor | PackedSequence, state: State | None) -> tuple[Tensor, State]:
    """Like calling `rnn`, with the state a tuple for every kind."""
    with recurrent_precision(inputs.data.device) as dtype:
        if dtype:
            inputs, state = inputs.to(dtype), state and tuple(part.to(dtype) for part in state)
        outputs, last = rnn(inputs, state if state is None or isinstance(rnn, nn.LSTM) else state[0])
    return outputs, last if isinstance(last, tuple) else (last,)


def run_to_decode(rnn: nn.RNNBase, inputs: Tensor, state: State | None) -> tuple[Tensor, State]:
    """`run_rnn` without dropout. For a single step, the fused LSTM spends longer arranging weights than computing."""
    if inputs.shape[1] > 1 or not isinstance(rnn, nn.LSTM):
        return run_rnn(rnn, inputs, state)
    state = state or (inputs.new_zeros(rnn.num_layers, len(inputs), rnn.hidden_size),) * 2
    hidden, layers = inputs[:, 0], []
    for weights, *before in zip(rnn.all_weights, *state, strict=True):
        hidden, cell = torch.lstm_cell(hidden, before, *weights)
        layers.append((hidden, cell))
    return hidden[:, None], tuple(map(torch.stack, zip(*layers, strict=True)))


def state_of(rows: Tensor, state: State) -> State:
    return tuple(part.index_select(1, rows) for part in state)


def run_with_resets(rnn: nn.RNNBase, inputs: Tensor, reset: Tensor, state: State | None) -> tuple[Tensor, State]:
    """`reset` is on the CPU, and its first column is the caller's to obey."""
    state = state and tuple(part.to(inputs.dtype) for part in state)
    if not reset[:, 1:].any():
        return run_rnn(rnn, inputs, state)
    # On a CPU, the fused LSTM kernel takes no packed sequences.
    fused_only_unpacked = inputs.is_cpu and isinstance(rnn, nn.LSTM) and not rnn.proj_size
    return (_with_wiping_steps if fused_only_unpacked else _as_segments)(rnn, inputs, reset, state)


def _as_segments(rnn: nn.RNNBase, inputs: Tensor, reset: Tensor, state: State | None) -> tuple[Tensor, State]:
    """Every stretch between resets becomes a sequence of its own."""
    non_blocking = copies_without_waiting(inputs.device)
    begins = reset.index_fill(1, torch.tensor([0]), True)
    starts, counts = begins.flatten().nonzero()[:, 0], begins.sum(1)
    lengths = starts.diff(append=torch.tensor([begins.numel()]))
    places = starts[:, None] + torch.arange(int(lengths.max()))
    packed = pack_padded_sequence(places, lengths, batch_first=True, enforce_sorted=False)
    packed = packed.to(inputs.device, non_blocking=non_blocking)  # type: ignore[arg-type]
    firsts, lasts = torch.stack([counts.cumsum(0) - counts, counts.cumsum(0) - 1]).to(
        inputs.device, non_blocking=non_blocking
    )
    state = state and tuple(s.new_zeros(len(s), len(starts), s.shape[2]).index_copy(1, firsts, s) for s in state)
    outputs, state = run_rnn(rnn, packed._replace(data=inputs.flatten(0, 1).index_select(0, packed.data)), state)
    in_order = torch.empty_like(outputs.data).index_copy(0, packed.data, outputs.data)
    return in_order.unflatten(0, reset.shape), tuple(part[:, lasts] for part in state)


def _with_wiping_steps(lstm: nn.RNNBase, inputs: Tensor, reset: Tensor, state: State | None) -> tuple[Tensor, State]:
    """Insert a step before each reset that shuts the input and forget gates, which leaves a state of zeros.

    Lanes with fewer resets end in steps that hold their cell state. Two extra input channels drive the gates.
    """
    (count, width), size = reset.shape, lstm.hidden_size
    lanes = torch.arange(count)
    times = torch.arange(width) + reset.cumsum(1) - reset[:, :1].long()
    length, places = int(times.max()) + 1, (times * count + lanes[:, None]).flatten()
    holding = torch.arange(length)[:, None] > times[:, -1]
    signals = torch.stack([~holding, holding], -1).flatten(0, 1).index_fill(0, places, False).to(inputs.dtype)
    gates = inputs.new_zeros(4, size, 2)  # input, forget, cell, output
    gates[0], gates[1, :, 0], gates[1, :, 1] = -_SATURATED, -_SATURATED, _SATURATED

    steps = inputs.new_zeros(length * count, inputs.shape[2]).index_copy(0, places, inputs.flatten(0, 1))
    state = state or (inputs.new_zeros(lstm.num_layers, count, size),) * 2
    hidden, cells = [], []
    for layer, (input_weight, *others) in enumerate(lstm.all_weights):
        steps = functional.dropout(steps, lstm.dropout, lstm.training and layer > 0)
        steps, _, cell = torch.lstm(
            torch.cat([steps, signals], 1).view(length, count, -1),
            [part[layer : layer + 1] for part in state],
            [torch.cat([input_weight, gates.flatten(0, 1)], 1), *others],
            lstm.bias, 1, 0.0, lstm.training, False, False,
        )  # fmt: skip
        hidden.append(steps[times[:, -1], lanes])
        cells.append(cell[0])
        steps = steps.flatten(0, 1)
    return steps.index_select(0, places).unflatten(0, reset.shape), (torch.stack(hidden), torch.stack(cells))
