import copy

import pytest
import torch
from support import data_of, model_for, trainer_with, write_corpus
from torch import nn

from seqfeed.datamodules import LMBatch
from seqfeed.models import StateCarrier


def step_by_step(rnn, inputs, reset):
    outputs = []
    for lane, flags in zip(inputs, reset, strict=True):
        state = None
        for step, flag in zip(lane, flags, strict=True):
            output, state = rnn(step[None, None], None if flag else state)
            outputs.append(output[0, 0])
    return torch.stack(outputs).unflatten(0, reset.shape)


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize("share", [0.0, 0.2, 1.0])
@pytest.mark.parametrize(
    ("cls", "options"),
    [(nn.LSTM, {}), (nn.LSTM, {"bias": False}), (nn.LSTM, {"proj_size": 3}), (nn.GRU, {}), (nn.RNN, {})],
)
def test_windows_and_resets_give_the_outputs_and_gradients_of_a_plain_loop(cls, options, share):
    rnn, carrier = cls(5, 7, num_layers=2, batch_first=True, **options), StateCarrier()
    inputs, reset = torch.randn(4, 18, 5), torch.rand(4, 18) < share
    windows = zip(inputs.split(6, 1), reset.split(6, 1), strict=True)
    ours = [carrier(rnn, window, LMBatch(window, window, flags, 0)) for window, flags in windows]
    expected = step_by_step(rnn, inputs, reset)
    torch.testing.assert_close(torch.cat(ours, 1), expected)
    gradients = [
        torch.autograd.grad(outputs.square().sum(), list(rnn.parameters())) for outputs in (ours[0], expected[:, :6])
    ]
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("cell", ["lstm", "gru"])
def test_resets_cost_no_call_for_each_step(cell):
    write_corpus()
    data = data_of("packed", seq_len=40)
    model, batch = model_for(data, cell=cell), next(iter(data.train_dataloader()))
    with torch.profiler.profile() as profile:
        model(batch)
    assert 1 <= sum(event.count for event in profile.key_averages() if event.key == f"aten::{cell}") <= 2


@pytest.mark.parametrize("kind", ["stream", "packed"])
def test_validation_leaves_training_alone_and_each_epoch_starts_afresh(kind):
    write_corpus()
    trained = []
    for options in {"val_check_interval": 0.5, "num_sanity_val_steps": 2}, {"limit_val_batches": 0}:
        trained.append(model_for(data_of(kind)))
        trainer_with(max_epochs=2, **options).fit(trained[-1], data_of(kind))
    torch.testing.assert_close(trained[0].state_dict(), trained[1].state_dict(), rtol=0, atol=0)
    used, first = trained[0], next(iter(data_of(kind).train_dataloader()))
    used.dropout.p = used.rnn.dropout = 0.0
    fresh = copy.deepcopy(used)
    fresh.carrier = StateCarrier()
    assert used.carrier.training_state is not None and torch.equal(used(first), fresh(first))
