"""Runs the manual's examples."""

import gzip
import re
import shlex
import shutil
import sys
from io import BytesIO, TextIOWrapper

import pytest
import torch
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
    sequences_in,
    texts_of,
    trainer_with,
    write,
)

from seqfeed.cli import main
from seqfeed.datamodules import PackedDataModule, ParallelDataModule, StreamDataModule
from seqfeed.datamodules.formats import registry

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(f"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


@pytest.fixture(autouse=True)
def a_users_files(own_folder):
    write("input.txt", lines(sentences(300)))
    write("pairs.tsv", lines(["English\tLoud", *(f"{text}\t{text.upper()}" for text in sentences(40))]))
    shutil.copytree(ROOT / "configs", "configs")


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "sh")], ids=lambda page: page.name)
def test_commands(page, monkeypatch, capsys):
    commands = re.findall(
        r"^(?:echo (.*) \| )?(?:seqfeed|python train.py) (.*)", "".join(blocks(page, "sh")).replace("\\\n", ""), re.M
    )
    assert commands or page.name == "benchmarks.md"
    for piped, command in commands:
        monkeypatch.setattr(sys, "stdin", TextIOWrapper(BytesIO(piped.encode())))
        main(shlex.split(command))
        assert capsys.readouterr().out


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
    if "loss_of" in names:
        model, batch = names["model"].eval(), names["batch"]
        alone = [torch.tensor([[steps[0][0], *(target for _, target in steps)]]) for steps in sequences_in([batch])]
        expected = sum(model(ids, labels=ids).loss * (ids.shape[1] - 1) for ids in alone) / batch.total_targets
        assert len(alone) > len(batch.inputs)
        torch.testing.assert_close(names["loss_of"](batch), expected)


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
