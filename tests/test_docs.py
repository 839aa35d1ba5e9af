"""Runs the manual's examples."""

import doctest
import gzip
import json
import re
import shlex
import shutil
import subprocess
import sys
from io import BytesIO, TextIOWrapper
from pathlib import Path

import pytest
import torch
from pretrained import on_hub
from small_transformers import chat_tokenizer, tiny
from support import (
    ROOT,
    WHOLE,
    Recorder,
    Saver,
    epoch_of,
    ids_of,
    lines,
    model_for,
    placed,
    sentences,
    texts_of,
    trainer_with,
    write,
)

from seqfeed.cli import main
from seqfeed.datamodules import PackedDataModule, ParallelDataModule, StreamDataModule
from seqfeed.datamodules.formats import registry
from seqfeed.models import PretrainedLM

CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(f"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


@pytest.fixture(autouse=True)
def a_users_files(own_folder):
    write("input.txt", lines(sentences(300)))
    write("pairs.tsv", lines(["English\tLoud", *(f"{text}\t{text.upper()}" for text in sentences(40))]))
    write("domain.tsv", lines(["English\tLoud", *(f"{text}\t{text.upper()}" for text in sentences(40, 1))]))
    write("test.src", lines(sentences(9, 2))), write("test.ref", lines(sentences(9, 2)).upper())
    shutil.copytree(ROOT / "configs", "configs")


@pytest.fixture
def chat_model():
    """The folder of a tiny model, which stands in for the manual's."""
    for each in tiny("llama", 512), chat_tokenizer():
        each.save_pretrained("base")
    write("chats.jsonl", lines(json.dumps({"prompt": text, "completion": "yes"}) for text in sentences(400)))
    return "base"


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "pycon")], ids=lambda page: page.name)
def test_examples_print_what_the_page_shows(page):
    examples = "\n".join(blocks(page, "pycon"))
    if "hf:" in examples:
        on_hub("gpt2")
    result = doctest.DocTestRunner().run(doctest.DocTestParser().get_doctest(examples, {}, page.name, None, 0))
    assert result.attempted and not result.failed


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "sh")], ids=lambda page: page.name)
def test_commands(page, chat_model, monkeypatch, capsys):
    commands = re.findall(
        r"^(?:echo (.*) \| )?(?:seqfeed|python train.py) (.*)", "".join(blocks(page, "sh")).replace("\\\n", ""), re.M
    )
    assert commands or page.name == "benchmarks.md"
    for piped, command in commands:
        monkeypatch.setattr(sys, "stdin", TextIOWrapper(BytesIO(piped.encode())))
        main(shlex.split(command.replace(CHAT_MODEL, chat_model)))
        assert capsys.readouterr().out
    for command in re.findall(r"^sacrebleu .*", "".join(blocks(page, "sh")), re.M):
        theirs = subprocess.run([sys.executable, "-m", *command.split()], capture_output=True, check=True).stdout
        assert 0 < float(theirs) == pytest.approx(json.loads(Path("scores.json").read_text())["test_bleu"], abs=1e-3)


@pytest.mark.parametrize(
    "code",
    [code for page in PAGES if page.name != "architecture.md" for code in blocks(page, "python")],
    ids=lambda code: re.findall(r"\w+Module\b", code)[0],
)
def test_python(code):
    exec(code, names := {})
    assert len(names["data"].train_dataloader())
    if "trainer" in names:
        assert names["trainer"].callback_metrics["val_loss"] < torch.tensor(names["data"].vocab_size).log()


def test_the_recipe_for_fine_tuning_lowers_the_loss_of_the_answers(chat_model):
    (code,) = blocks(ROOT / "docs/recipes.md", "py")
    exec(code.replace(CHAT_MODEL, chat_model).replace("hf:", ""), names := {})
    after, trainer = float(names["trainer"].callback_metrics["val_loss"]), trainer_with()
    (before,) = trainer.validate(names["FineTune"](), names["data"], verbose=False)
    assert [pytest.approx(before)] == [
        {"val_loss": trainer.validate(PretrainedLM(chat_model), names["data"])[0]["val_loss"]}
    ]
    assert after < before["val_loss"]


def test_the_example_of_a_new_format(monkeypatch):
    monkeypatch.setattr(registry, "FORMATS", dict(registry.FORMATS))
    exec(blocks(ROOT / "docs/architecture.md", "python")[0], {})
    content = "1\n00:00:01,000 --> 00:00:02,000\nWho's there?\n\n2\n00:00:03,000 --> 00:00:05,000\nNay,\nanswer me.\n"
    path = write("film.srt.gz", gzip.compress(content.replace("\n", "\r\n").encode()))
    assert texts_of(PackedDataModule(path, **WHOLE)) == ["Who's there?", "Nay, answer me."]
    assert texts_of(StreamDataModule(path, **WHOLE)) == "Who's there?\nNay, answer me.\n"
    assert texts_of(ParallelDataModule({"source": path, "target": ["a", "b"]}, **WHOLE)) == [
        "Who's there?",
        "Nay, answer me.",
    ]


def test_the_example_of_a_new_kind_of_batch():
    exec(blocks(ROOT / "docs/architecture.md", "python")[1], names := {})

    def data(batch_size=4):
        return names["PaddedDataModule"](
            ["a b c d e f", "", *sentences(9, longest=4)], batch_size=batch_size, seq_len=5, **WHOLE
        )

    alone = epoch_of(data().train_dataloader())
    served = [[token for token in targets if token >= 0] for step in alone for _, targets, _ in step]
    assert sorted(served) == sorted(record[1:] for record in ids_of(data()) if len(record) <= 6)
    assert data().summary()["train"]["left_out"] == {"records longer than seq_len": 1}
    ranks = [epoch_of(placed(data(2), rank, 2).train_dataloader()) for rank in range(2)]
    assert [first + second for first, second in zip(*ranks, strict=True)] == alone
    runs = []
    for path in None, "2.ckpt":
        run = Recorder()
        trainer_with(run, Saver(not path and "step", run), max_epochs=2).fit(model_for(data()), data(), ckpt_path=path)
        runs.append(run)
    assert runs[1].losses == runs[0].losses[2:] and runs[0].batches[:3] == alone != runs[0].batches[3:]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", page.read_text(encoding="utf-8")):
        content = (page.parent / path if path else page).read_bytes()
        assert not anchor or f"#-{anchor}\n".encode() in content.lower().replace(b" ", b"-")
