"""Batches for the models of transformers, and fine-tuning one from the command line."""

import json
import shutil
from itertools import pairwise

import pytest
import torch
from small_transformers import Tuning, chat_tokenizer, tiny
from support import KINDS, data_of, lines, placed, trainer_with, write, write_corpus
from test_chats import talk
from transformers import AutoModelForCausalLM, AutoTokenizer

from seqfeed.datamodules import ChatDataModule, DataError
from seqfeed.models import PretrainedLM, load_model


@pytest.fixture(autouse=True)
def corpus(own_folder):
    write_corpus()


def summed_alone(model, batch):
    """With each sequence run by itself."""
    total, edges = 0, batch.cu_seqlens.tolist()
    for start, stop in pairwise(edges):
        logits = model(batch.inputs.flatten()[None, start:stop]).logits[0]
        total += torch.nn.functional.cross_entropy(logits, batch.targets.flatten()[start:stop], reduction="sum")
    return total


def sharp(model):
    """With weights so large that what a token attends to changes its loss."""
    with torch.no_grad():
        for weights in model.parameters():
            weights *= 10 if weights.ndim > 1 else 1
    return model


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
@pytest.mark.parametrize(
    ("architecture", "kind"),
    [
        *(("llama", kind) for kind in (*KINDS[:4], "chat", "unpacked", "mixed chat")),
        ("gpt2", "chat"),
        ("opt", "chat"),
        ("mistral", "chat"),
    ],
)
def test_the_loss_is_that_of_each_record_alone(architecture, kind, attention):
    model, batch = sharp(tiny(architecture, attention=attention)), next(iter(data_of(kind).train_dataloader()))
    expected = summed_alone(model, batch) / batch.total_targets
    torch.testing.assert_close(model(**batch.for_transformers()).loss, expected)
    assert batch.for_transformers(model)["input_ids"] is batch.inputs and model.training


@pytest.mark.parametrize("architecture", ["bloom", "mamba", "lfm2"])
def test_a_model_that_ignores_the_packing_is_refused_or_gets_a_row_for_each_record(architecture):
    model, batch = tiny(architecture), next(iter(data_of("chat").train_dataloader()))
    with pytest.raises(DataError, match=r"as one text\. Call batch\.for_transformers\(model\)"):
        model(**batch.for_transformers())
    expected = summed_alone(sharp(model), batch)
    torch.testing.assert_close(model(**batch.for_transformers(model)).loss, expected / batch.total_targets)
    torch.testing.assert_close(PretrainedLM.around(model).losses(batch).sum(), expected)
    unpacked = next(iter(data_of("unpacked").train_dataloader()))
    torch.testing.assert_close(
        model(**unpacked.for_transformers()).loss, summed_alone(model, unpacked) * unpacked.weight
    )


def test_a_model_with_a_loss_of_its_own_is_refused():
    with pytest.raises(DataError, match="ignores `shift_labels`"):
        tiny("bart", causal=True)(**next(iter(data_of("chunk").train_dataloader())).for_transformers())


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
@pytest.mark.parametrize("architecture", ["t5", "bart"])
def test_the_loss_of_pairs_adds_up_over_ranks_even_with_filler(architecture, attention):
    model = tiny(architecture, attention=attention)
    (whole, *_), *ranks = (
        placed(data_of("parallel"), *place).val_dataloader() for place in [(0, 1), *((n, 5) for n in range(5))]
    )
    expected = 0
    for source, length, inputs, targets in zip(
        whole.source, whole.source_lengths, whole.target_inputs, whole.targets, strict=True
    ):
        logits = model(source[None, :length], decoder_input_ids=inputs[None, targets >= 0]).logits[0]
        expected += torch.nn.functional.cross_entropy(logits, targets[targets >= 0], reduction="sum")
    losses = [model(**next(iter(loader)).for_transformers()).loss for loader in ranks]
    torch.testing.assert_close(sum(losses) / 5, expected / whole.total_targets)
    assert losses[-1] == 0 and type(losses[0]) is torch.Tensor


def test_accumulated_answers_of_any_length_give_the_gradient_of_one_batch():
    given, weights = [("a", "b"), ("c", "d d d d d d d d d"), ("a a", "b b")], []
    for size, accumulated in (2, 1), (1, 2):
        data = ChatDataModule(given, tokenizer="word", split=(1, 0, 0), seq_len=11, batch_size=size)
        trainer_with(max_epochs=2, accumulate_grad_batches=accumulated).fit(model := Tuning(tiny("llama")), data)
        weights.append(model.state_dict())
    torch.testing.assert_close(*weights)


@pytest.fixture
def saved():
    for each in tiny("llama", 512), chat_tokenizer():
        each.save_pretrained("base")
    return "base"


def test_the_data_must_have_the_models_own_ids(saved):
    with pytest.raises(DataError, match="aren't those of base"):
        trainer_with(max_steps=1).fit(PretrainedLM(saved), data_of("chat"))
    with pytest.raises(DataError, match="resize_token_embeddings"):
        trainer_with(max_steps=1).fit(PretrainedLM.around(tiny("llama", 9)), data_of("chat"))
    with pytest.raises(DataError, match="can't be opened"):
        PretrainedLM("base/nothing/here")


def test_fine_tuning_from_the_command_line(saved, run):
    write("chats.jsonl", lines(json.dumps({"messages": talk(f"q{n}", "yes it is")}) for n in range(60)))
    flags = ["--config=chat", "--model.name", saved, "--data.train=chats.jsonl", "--data.seq_len=64"]
    shown = run("inspect", *flags, "--batches=1", "--picture=")
    assert "|\\n|«y|e|s| |i|t| |i|s|<|im_end|>»" in shown and "‖<|im_start|>|" in shown
    flags += ["--model.lr=0.02", "--trainer.precision=32-true", "--trainer.enable_progress_bar=false"]
    run("fit", *flags, "--trainer.max_epochs=2")
    assert "val_loss" in run("fit", "--ckpt_path=run/", "--trainer.max_epochs=4") and "test_loss" in run(
        "test", "--ckpt_path=run"
    )
    assert PretrainedLM.load_from_checkpoint("run/lightning_logs/version_1/checkpoints/last.ckpt").is_for_chats
    shutil.rmtree(saved)
    run("export", "--ckpt_path", "run", "--output", "tuned")
    for path in "run/", "tuned":
        assert run("generate", "--ckpt_path", path, "--prompt", "q7", "--temperature=0") == "yes it is\n"
    assert load_model("run").generate(talk("q7"), temperature=0) == "yes it is"
    scored = run(
        "score", "--ckpt_path=run", "--input", write("in.txt", lines(["q7\tyes it is", json.dumps(talk("q7", "no"))]))
    )
    (_, count, perplexity), other = (list(map(float, line.split())) for line in scored.splitlines())
    assert count == 10 and perplexity < 2 < other[2]
    model, tokenizer = AutoModelForCausalLM.from_pretrained("tuned"), AutoTokenizer.from_pretrained("tuned")
    prompt = tokenizer.apply_chat_template(
        talk("q7"), add_generation_prompt=True, return_tensors="pt", return_dict=True
    )
    written = model.generate(prompt["input_ids"], max_new_tokens=30)[0, prompt["input_ids"].shape[1] :]
    assert tokenizer.decode(written) == "yes it is<|im_end|>"
    with pytest.raises(SystemExit, match="isn't empty"):
        run("export", "--ckpt_path", "run", "--output", "tuned")
