"""The rest of the Trainer, and life without it."""

import pytest
import torch
from lightning.fabric import Fabric
from lightning.pytorch.tuner import Tuner
from support import KINDS, Recorder, data_of, epoch_of, model_for, rows_of, trainer_with, write_corpus

from seqfeed.cli.machine import has_fast_bfloat16
from seqfeed.datamodules import DataError
from seqfeed.models import CharRNN


@pytest.fixture(autouse=True)
def corpus(own_folder):
    write_corpus(held_out=3)


def fitted(kind, transformer=False, **options):
    run, data = Recorder(), data_of(kind)
    run.model = model_for(data, transformer)
    trainer_with(run, **options).fit(run.model, data)
    return run


def epochs(kind, count):
    loader = data_of(kind).train_dataloader()
    return [epoch_of(loader) for _ in range(count)]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("options", [{"num_sanity_val_steps": 2}, {"reload_dataloaders_every_n_epochs": 1}], ids=str)
def test_three_epochs_are_those_of_a_plain_loop_with_three_validations(kind, options):
    run = fitted(kind, max_epochs=3, **options)
    assert run.batches == [batch for epoch in epochs(kind, 3) for batch in epoch] and len(run.validations) == 3


@pytest.mark.parametrize("kind", KINDS)
def test_fast_dev_run_overfitting_and_limits(kind):
    first, second = epochs(kind, 2)
    assert fitted(kind, fast_dev_run=True).batches == first[:1]
    assert fitted(kind, overfit_batches=2, max_epochs=2).batches == first[:2] * 2
    assert fitted(kind, limit_train_batches=2, max_epochs=2).batches == first[:2] + second[:2]


@pytest.mark.skipif(not has_fast_bfloat16(), reason="needs a CPU with bfloat16")
@pytest.mark.parametrize("transformer", [False, True])
@pytest.mark.parametrize("kind", ["stream", "packed", "parallel"])
def test_bfloat16_trains_like_float32(kind, transformer):
    runs = [
        fitted(kind, transformer, max_epochs=2, precision=each, gradient_clip_val=0.5)
        for each in ("bf16-mixed", "32-true")
    ]
    assert runs[0].losses == pytest.approx(runs[1].losses, abs=0.05) and runs[0].losses != runs[1].losses


@pytest.mark.parametrize("precision", ["bf16-true", "64-true"])
def test_a_transformer_trains_in_other_types(precision):
    assert fitted("whole", True, max_steps=1, precision=precision).losses == pytest.approx(
        fitted("whole", True, max_steps=1).losses, abs=0.2
    )


def test_the_loaders_follow_the_tuner():
    data, run = data_of("chunk"), Recorder()
    model, trainer = model_for(data), trainer_with(run, max_epochs=1)
    size = Tuner(trainer).scale_batch_size(model, datamodule=data, init_val=2, max_trials=2)
    Tuner(trainer).lr_find(model, datamodule=data, num_training=15)
    run.batches.clear()
    trainer.fit(model, data)
    assert size == data.batch_size != 6 and run.batches == epoch_of(
        data_of("chunk", batch_size=size).train_dataloader()
    )


def test_a_second_fit_goes_on_or_with_a_new_trainer_starts_again():
    data, run = data_of("packed"), Recorder()
    model, trainer = model_for(data), trainer_with(run, max_epochs=1)
    trainer.fit(model, data)
    trainer.fit_loop.max_epochs = 2
    trainer.fit(model, data)
    trainer_with(run, max_epochs=1).fit(model, data)
    first, second = epochs("packed", 2)
    assert run.batches == first + second + first


def test_training_without_validation_or_with_bare_loaders():
    data, run = data_of("chunk", val=None, test=None, split=(1, 0, 0)), Recorder()
    trainer_with(run, max_epochs=1).fit(model_for(data), data)
    bare = data_of("chunk")
    trainer_with(run, max_epochs=2).fit(model_for(bare), bare.train_dataloader(), bare.val_dataloader())
    first, second = epochs("chunk", 2)
    assert run.batches == first + first + second and len(run.validations) == 2


@pytest.mark.parametrize("kind", ["stream", "parallel"])
def test_fabric(kind):
    loader = Fabric(accelerator="cpu").setup_dataloaders(data_of(kind).train_dataloader())
    assert [[rows_of(batch) for batch in loader] for _ in range(2)] == epochs(kind, 2)


def test_a_model_and_data_that_dont_fit_are_named():
    with pytest.raises(DataError, match="CharRNN can't read the batches of ParallelDataModule"):
        trainer_with(max_steps=1).fit(CharRNN(16), data_of("parallel"))
    with pytest.raises(DataError, match="`vocab_size` is 9, but the data has 16"):
        trainer_with(max_steps=1).fit(CharRNN(9), data_of("stream"))


@pytest.mark.gpu
@pytest.mark.parametrize("transformer", [False, True])
@pytest.mark.parametrize("kind", ["stream", "packed", "parallel"])
def test_a_step_on_a_gpu_never_waits_and_scores_as_on_a_cpu(kind, transformer):
    data = data_of(kind)
    model = model_for(data, transformer)
    scores = [
        trainer_with(accelerator=each, devices=1).validate(model, data)[0]["val_loss"] for each in ("cpu", "cuda")
    ]
    assert scores[0] == pytest.approx(scores[1], rel=1e-3)
    warming, *batches = data.train_dataloader()
    model.cuda().train().hidden_states(warming.to("cuda"))
    torch.cuda.set_sync_debug_mode("error")
    try:
        for batch in (each.to("cuda") for each in batches):
            model.output.summed_loss(model.hidden_states(batch), batch).backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
