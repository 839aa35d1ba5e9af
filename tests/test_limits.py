"""Input at and past the limits, and memory, in a process with a cap on it."""

import gzip
import subprocess
import sys

import pytest
from support import WHOLE, write

from seqfeed.datamodules import DataError, PackedDataModule, StreamDataModule

CAPPED = """
import resource, sys
import pyarrow
from seqfeed.datamodules import *

def megabytes(field):
    return next(int(line.split()[1]) >> 10 for line in open("/proc/self/status") if line.startswith(field))

resource.setrlimit(resource.RLIMIT_DATA, (megabytes("VmData") + 1500 << 20,) * 2)
"""
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def run_capped(code):
    return subprocess.run([sys.executable, "-c", CAPPED + code], capture_output=True, text=True, check=True).stdout


@on_linux
def test_an_endless_line_is_refused_without_being_read():
    for name in "a.txt.gz", "a.csv.gz", "a.jsonl.gz":
        write(name, gzip.compress(b"a" * 10_000_000) * 400)
    output = run_capped("""
for cls, name in zip([StreamDataModule] + [PackedDataModule] * 3, ["txt", "txt", "csv", "jsonl"]):
    try:
        cls(f"a.{name}.gz").prepare_data()
    except DataError as error:
        print(error)
""")
    assert output.count("longer than the limit of 64,000,000 characters") == 4


@on_linux
def test_memory_stays_level_through_a_million_sentences():
    write("a.txt", "".join(f"w{n % 997} w{n % 13}{' x' * (n % 5)}\n" for n in range(1_000_000)))
    output = run_capped("""
for step, batch in enumerate(PackedDataModule("a.txt", split=(1, 0, 0)).train_dataloader()):
    if step % 100 == 0:
        print(megabytes("RssAnon"))
""")
    first, *later = map(int, output.split())
    assert len(later) > 10 and max(later) - first < 40


def test_a_book_on_one_line_is_ordinary():
    path = write("a.txt", "word " * 1_000_000)
    assert StreamDataModule(path, **WHOLE).summary()["train"]["tokens"] == 1_000_001
    assert sum(batch.total_targets for batch in PackedDataModule(path, **WHOLE).train_dataloader()) == 1_000_001


def test_too_many_words_are_refused(monkeypatch):
    monkeypatch.setattr("seqfeed.datamodules.tokenizing.words.MAX_VOCAB", 100)
    with pytest.raises(DataError, match=r"a.txt brings the distinct words past the limit"):
        StreamDataModule(write("a.txt", " ".join(map(str, range(200))))).prepare_data()
