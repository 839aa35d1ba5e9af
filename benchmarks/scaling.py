"""Memory and start-up, each in a fresh process. Memory is read from /proc, so these need Linux."""

import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np

from . import texts
from .timing import seconds_each

_PRELUDE = """
import time
from seqfeed.datamodules import *

def megabytes(field):
    return next(int(line.split()[1]) / 1024 for line in open("/proc/self/status") if line.startswith(field))
"""
_PREPARE = """
imported, start = megabytes("VmHWM"), time.perf_counter()
{data}.summary()
print(f"  {label:28}{{megabytes('VmHWM') - imported:8.0f}} MB {{time.perf_counter() - start:6.1f}} s")
"""
_ITERATE = """
def timed_start(state=None):
    start, data = time.perf_counter(), {cls}("{path}", dtype="uint16", split=(1, 0, 0), batch_size=64, seq_len=256)
    data.setup("fit")
    if state:
        data.load_state_dict(state)
    batches = iter(data.train_dataloader())
    next(batches)
    return time.perf_counter() - start, data, batches

imported = peak = megabytes("RssAnon")
first, data, batches = timed_start()
for step, batch in enumerate(batches):
    if step % 500 == 0:
        peak, state = max(peak, megabytes("RssAnon")), data.state_dict()
resumed = timed_start(state)[0]
print(f"  {cls:28}{{peak - imported:8.0f}} MB private; first batch {{first:.3f}} s, resumed {{resumed:.3f}} s")
"""


def preparing_memory(folder: Path) -> None:
    path = texts.short_records(folder / "a.txt", 10**7)
    print("\nPreparing 2 GB: peak memory above the imports", flush=True)
    for label, cls in ("words", "Stream"), ("characters", "Chunk"), ("words, as lines", "Packed"):
        _run(_PRELUDE + _PREPARE.format(data=f"{cls}DataModule({str(path)!r})", label=label))


def billion_tokens(folder: Path) -> None:
    path, draw = folder / "ids.bin", np.random.default_rng(0)
    with path.open("wb") as file:
        for _ in range(100):
            draw.integers(50_000, size=10**7, dtype=np.uint16).tofile(file)
    print("\nAn epoch of a billion tokens, on a warm cache", flush=True)
    for cls in "ChunkDataModule", "StreamDataModule":
        _run(_PRELUDE + f"{cls}({str(path)!r}, dtype='uint16', split=(1, 0, 0)).summary()")
        _run(_PRELUDE + _ITERATE.format(cls=cls, path=path))


def importing(folder: Path) -> None:
    times = seconds_each({name: partial(_run, f"import {name}") for name in ("seqfeed.datamodules", "lightning")}, 7)
    ours, theirs = times.values()
    print(f"\nImporting: {ours:.2f} s against lightning's {theirs:.2f} s ({ours / theirs - 1:+.1%})")


def _run(code: str) -> int:
    subprocess.run([sys.executable, "-c", code], check=True)
    return 1
