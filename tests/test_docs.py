"""Runs the manual's examples."""

import re
import shlex
import shutil
import sys
from io import BytesIO, TextIOWrapper

import pytest
import torch
from support import ROOT, lines, sentences, sequences_in, write

from seqfeed.cli import main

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
    [code for page in PAGES for code in blocks(page, "python")],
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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", page.read_text(encoding="utf-8")):
        content = (page.parent / path if path else page).read_bytes()
        assert not anchor or f"# {anchor.replace('-', ' ')}\n".encode() in content.lower()
