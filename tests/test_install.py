"""Built, installed, and used from someone else's project."""

import os
import shutil
import site
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest
from support import ROOT, lines, sentences, write

THEIR_MODEL = """
import lightning, torch

class Bigram(lightning.LightningModule):
    def __init__(self, vocab_size: int):
        super().__init__()
        self.table = torch.nn.Embedding(vocab_size, vocab_size)

    def training_step(self, batch):
        return torch.nn.functional.cross_entropy(self.table(batch.inputs).transpose(1, 2), batch.targets)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)
"""
THEIR_TRAIN = """
from lightning.pytorch.cli import LightningCLI
from models.bigram import Bigram
import seqfeed.datamodules

class CLI(LightningCLI):
    def add_arguments_to_parser(self, parser):
        parser.link_arguments("data.vocab_size", "model.vocab_size", apply_on="instantiate")

print("steps:", CLI(Bigram, seqfeed.datamodules.ChunkDataModule).trainer.global_step, seqfeed.datamodules.__file__)
"""


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """A copy of the checkout as a git repository, and the sdist and wheel built from it."""
    source = tmp_path_factory.mktemp("built") / "source"
    shutil.copytree(
        ROOT,
        source,
        ignore=shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "dist", "lightning_logs"),
    )
    for command in ["init"], ["add", "."], ["-c", "user.name=a", "-c", "user.email=a@example.com", "commit", "-m", "a"]:
        run("git", *command, cwd=source)
    run(
        sys.executable, "-m", "build", "--no-isolation", "--outdir", source.parent, source
    )  # the wheel comes from the sdist
    return {
        "git": f"git+{source.as_uri()}",
        "sdist": next(source.parent.glob("*.tar.gz")),
        "wheel": next(source.parent.glob("*.whl")),
    }


def installed(requirement):
    """The scripts of a new environment, which borrows this one's dependencies but not its seqfeed."""
    venv.create("env")
    write(next(Path("env").rglob("site-packages")) / "borrowed.pth", lines(site.getsitepackages()))
    scripts = Path("env", "Scripts" if os.name == "nt" else "bin").absolute()
    run(
        scripts / "python",
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-build-isolation",
        "--no-index",
        "--ignore-installed",
        requirement,
    )
    write("project/input.txt", lines(sentences(300)))
    write("project/models/bigram.py", THEIR_MODEL), write("project/train.py", THEIR_TRAIN)
    write("project/datamodules/__init__.py", "raise ImportError('theirs')")
    os.chdir("project")
    return scripts


def test_the_wheel_holds_every_module_and_config_and_nothing_else(built):
    wanted = [
        path
        for folder in ("datamodules", "models", "cli", "configs")
        for path in (ROOT / folder).rglob("*.*")
        if path.suffix != ".pyc"
    ]
    held = {name for name in zipfile.ZipFile(built["wheel"]).namelist() if ".dist-info" not in name}
    assert held == {f"seqfeed/{path.relative_to(ROOT).as_posix()}" for path in [*wanted, ROOT / "train.py"]}
    assert {f"seqfeed/{folder}/py.typed" for folder in ("datamodules", "models", "cli")} <= held


@pytest.mark.parametrize("way", ["git", "sdist"])
def test_a_stock_cli_trains_their_model(built, way):
    scripts = installed(built[way])
    if way == "git":
        write("models/__init__.py", "")
    output = run(
        scripts / "python", "train.py", "fit", "--data.train=input.txt", "--data.batch_size=4", "--trainer.max_steps=3"
    )
    assert f"steps: 3 {scripts.parent}" in output


def test_every_command_works_from_the_wheel(built):
    seqfeed, last = installed(built["wheel"]) / "seqfeed", "--ckpt_path=lightning_logs/version_{}/checkpoints/last.ckpt"
    brief = [
        "--trainer.max_epochs=1",
        "--trainer.limit_train_batches=2",
        "--trainer.limit_val_batches=1",
        "--model.hidden_size=8",
    ]
    assert "vocab size" in run(seqfeed, "prepare", "--config=char_rnn", "--data.train=input.txt")
    assert "input.txt" in run(seqfeed, "cache")
    assert "‖" in run(seqfeed, "inspect", "--config=char_rnn", "--data.train=input.txt")
    assert "Sample:" in run(seqfeed, "fit", "--config=char_rnn", "--data.train=input.txt", *brief)
    assert run(seqfeed, "generate", last.format(0), "--prompt=w1 w2").startswith("w1 w2")
    write("models/__init__.py", "")
    assert "val_bleu" in run(seqfeed, "fit", "--config=seq2seq", *brief)
    assert run(seqfeed, "translate", last.format(1), input="1 2\n\n3\n").count("\n") == 3
