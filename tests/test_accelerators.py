"""What other devices need, as far as stand-ins and fake tensors show it."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from support import Recorder, data_of, epoch_of, model_for, trainer_with, write_corpus
from torch.overrides import TorchFunctionMode

from seqfeed.models.devices import recurrent_precision
from seqfeed.models.resets import run_rnn


@pytest.fixture(autouse=True)
def corpus(own_folder):
    write_corpus(held_out=3)


def first_batch(kind):
    return next(iter(data_of(kind).train_dataloader()))


class Elsewhere(torch.Tensor):
    """Has values, but says that it isn't on the CPU, and counts the copies from it."""

    is_cpu, copies = False, 0

    def cpu(self):
        Elsewhere.copies += 1
        return self.as_subclass(torch.Tensor).clone()


class MovingElsewhere(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function is torch.Tensor.to:
            return args[0].clone().as_subclass(Elsewhere)
        return function(*args, **kwargs or {})


@pytest.mark.parametrize("inferring", [False, True])
@pytest.mark.parametrize("change", ["none", "in place", "assigned", "rebuilt", "rebuilt with other targets"])
def test_the_host_batch_is_never_stale_and_copies_only_what_changed(change, inferring):
    with torch.inference_mode(inferring):
        batch = first_batch("packed")
        expected, Elsewhere.copies = batch.targets.clone(), 0
        with MovingElsewhere():
            moved = batch.to("meta")
        is_changed = change not in ("none", "rebuilt")
        if is_changed:
            expected[:, :3] = -100
        if change == "in place":
            moved.targets[:, :3] = -100
        elif change == "assigned":
            moved.targets = expected.as_subclass(Elsewhere)
        elif change.startswith("rebuilt"):
            moved = replace(moved, targets=expected.as_subclass(Elsewhere) if is_changed else moved.targets)
        host = moved.host
    assert torch.equal(host.targets, expected) and torch.equal(host.reset, batch.reset) and host.weight == batch.weight
    assert Elsewhere.copies == is_changed and type(host.targets) is torch.Tensor


@pytest.mark.gpu
def test_targets_masked_on_a_gpu_score_as_on_a_cpu():
    model, losses = model_for(data_of("packed")).eval(), []
    for device in "cpu", "cuda":
        batch = first_batch("packed").to(device)
        batch.targets[:, :3] = -100
        losses.append(model.to(device).losses(batch).cpu())
    torch.testing.assert_close(*losses, atol=1e-3, rtol=0)


class Copies(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.without_waiting = []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if (
            function is torch.Tensor.to
            and args[0].is_cpu
            and torch.device("meta") in [*args[1:], *(kwargs or {}).values()]
        ):
            self.without_waiting.append((kwargs or {}).get("non_blocking", False))
        return function(*args, **kwargs or {})


def test_only_cuda_is_copied_to_without_waiting():
    model = model_for(data_of("packed"), cell="gru").to("meta")
    with Copies() as copies:
        batch = first_batch("packed").to("meta")
        model.output.losses(model.hidden_states(batch), batch)
    assert len(copies.without_waiting) > 4 and not any(copies.without_waiting)


@pytest.mark.parametrize(("autocast", "expected"), [(torch.bfloat16, torch.float32), (torch.float16, torch.float16)])
def test_an_lstm_on_cuda_runs_in_float16_only_with_a_scaler(autocast, expected, monkeypatch):
    def lstm(inputs, state):
        """torch's autocast gives cuDNN's recurrent kernels float16, whatever type it is set to."""
        return (torch.float16 if torch.is_autocast_enabled("cuda") else inputs.dtype), ()

    def on_cuda(dtype):
        return SimpleNamespace(data=SimpleNamespace(device=torch.device("cuda")), dtype=dtype, to=on_cuda)

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda *_, **__: True)
    with torch.autocast("cuda", autocast):
        assert run_rnn(lstm, on_cuda(autocast), None)[0] == expected
        with recurrent_precision(torch.device("cpu")) as dtype:
            assert dtype is None


@pytest.mark.parametrize("kind", ["whole", "parallel"])
def test_a_transformer_learns_in_float16(kind):
    data, run = data_of(kind), Recorder()
    model = model_for(data, transformer=True, warmup_steps=1)
    trainer_with(run, max_epochs=6, precision="16-true", gradient_clip_val=1.0).fit(model, data)
    assert all(weights.isfinite().all() for weights in model.parameters())
    assert run.validations[-1][1] < run.validations[0][1]


@pytest.mark.parametrize(("precision", "fused"), [("32-true", True), ("16-mixed", None)])
def test_adamw_is_fused_or_left_to_choose(precision, fused):
    model = model_for(data_of("chunk"))
    model.trainer = SimpleNamespace(precision=precision, estimated_stepping_batches=9)
    defaults = model.configure_optimizers()["optimizer"].defaults
    assert defaults["fused"] is fused and defaults["foreach"] is None


def test_a_strategy_may_wrap_the_loader_as_xla_does():
    class Wrapped:
        def __init__(self, loader):
            self.loader, self.dataset = loader, loader.dataset

        def __len__(self):
            return len(self.loader)

        def __iter__(self):
            return iter(list(self.loader))

    data, run = data_of("chunk"), Recorder()
    model, trainer = model_for(data), trainer_with(run, max_epochs=2)
    trainer.strategy.process_dataloader = Wrapped
    trainer.fit(model, data)
    plain = data_of("chunk").train_dataloader()
    assert run.batches == epoch_of(plain) + epoch_of(plain) and model.tokenizer.vocab_size == 16
