import gc
import logging
import os

import pytest
import torch
from support import ROOT, write_corpus

from seqfeed.cli import main


def pytest_addoption(parser):
    parser.addoption("--sweep", type=int, default=120, help="how many runs test_sweep.py stops and resumes")


def pytest_configure():
    torch.set_num_threads(1)
    os.environ["OMP_NUM_THREADS"] = "1"
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT / "tests/startup"), os.getenv("PYTHONPATH")]))
    for name in "lightning.pytorch", "lightning.fabric", "lightning.pytorch.utilities.rank_zero":
        logging.getLogger(name).setLevel(logging.ERROR)


def pytest_collection_finish():
    gc.freeze()  # what has been imported stays, so no test need walk through it


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    if item.get_closest_marker("posix") and os.name != "posix":
        pytest.skip("needs a POSIX system")


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    """Every test works in an empty folder, with a cold cache."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SEQFEED_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("SEQFEED_CORPORA", raising=False)
    torch.manual_seed(0)
    yield
    os.environ.pop("PL_GLOBAL_SEED", None)  # `seed_everything` leaves it, and the order of the data follows it


@pytest.fixture
def run(capsys):
    """Runs a command beside a small corpus, and gives what it printed."""
    write_corpus()

    def run(*arguments):
        capsys.readouterr()
        main(arguments)
        return capsys.readouterr().out

    return run
