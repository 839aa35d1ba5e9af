"""Memory, start-up and kept work. Memory is that of a fresh process, read from /proc, so those jobs need Linux."""

import shutil
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np

from seqfeed.datamodules import PackedDataModule, StreamDataModule

from . import texts
from .preparing import cold
from .timing import race, seconds_each

_PRELUDE = """
import time
from seqfeed.datamodules import *

def megabytes(field):
    return next(int(line.split()[1]) / 1024 for line in open("/proc/self/status") if line.startswith(field))
"""
_PREPARE = """
import resource
imported, start = megabytes("VmHWM"), time.perf_counter()
{data}.summary()
seconds, worker = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
peaks = f"{{megabytes('VmHWM') - imported:4.0f}} MB above the imports, and {{worker:.0f}} MB in any other process"
print(f"  {label:24} prepared in {{seconds:5.1f}} s; peak {{peaks}}")
"""
_ITERATE = """
import threading

def timed_start(state=None):
    start, data = time.perf_counter(), {data}
    data.setup("fit")
    if state:
        data.load_state_dict(state)
    batches = iter(loader := data.train_dataloader())
    next(batches)
    return time.perf_counter() - start, data, batches, len(loader)

def watch():
    while True:
        sizes.append(megabytes("RssAnon"))
        time.sleep(0.01)

sizes = [megabytes("RssAnon")]
threading.Thread(target=watch, daemon=True).start()
first, data, batches, steps = timed_start()
for step, batch in enumerate(batches):
    if step == steps - 10:
        state = data.state_dict()
del data, batches
resumed, private = timed_start(state)[0], max(sizes) - sizes[0]
print(f"  {label:24} an epoch in {{private:4.0f}} MB private; first batch {{first:.2f}} s, resumed {{resumed:.2f}} s")
"""


def many_records(folder: Path) -> None:
    for millions in 10, 100:
        source, target = (str(texts.short_records(folder / f"{side}.txt", millions * 10**6, side)) for side in (0, 1))
        print(f"\n{millions} million records of about 8 words", flush=True)
        for label, data in {
            "packed lanes": f"PackedDataModule({source!r}, batch_size=64, seq_len=256)",
            "packed whole": f"PackedDataModule({source!r}, batch_size=64, seq_len=256, whole=True)",
            "pairs": f"ParallelDataModule(dict(source={source!r}, target={target!r}), batch_size=512)",
        }.items():
            _run(_PRELUDE + _PREPARE.format(data=data, label=label))
            _run(_PRELUDE + _ITERATE.format(data=data, label=label))
            shutil.rmtree(folder / "cache")


def added_file(folder: Path) -> None:
    documents = texts.mixed()
    print("\nA hundred files, and then one more")
    for name in "openai-community/gpt2", "google-bert/bert-base-uncased":
        (files := folder / name).mkdir(parents=True)
        times = []
        for numbers in range(100), [100]:
            for number in numbers:
                texts.saved(documents[number::101], files / f"{number:03}.jsonl")
            time.sleep(2.1)  # a fresher file is hashed at every start
            start = time.perf_counter()
            PackedDataModule(files, tokenizer=f"hf:{name}").summary()
            times.append(time.perf_counter() - start)
        print(f"  {name:38}{times[0]:6.2f} s cold, then {times[1]:.2f} s ({times[1] / times[0]:.0%})", flush=True)


def small_files(folder: Path) -> None:
    text = "\n".join(texts.mixed()[:3000])[: 10**7]
    (files := folder / "files").mkdir()
    paths = [texts.saved([text[at : at + 999]], files / f"{at:08}.txt") for at in range(0, len(text), 1000)]
    (whole := folder / "a.txt").write_bytes(b"".join(path.read_bytes() for path in paths))
    for cls in StreamDataModule, PackedDataModule:
        ours = {"10,000 files": cold(cls, files), "opening them": lambda: [path.read_bytes() for path in paths]}
        race(f"word, {cls.__name__}", whole.stat().st_size, ours, {"one file": cold(cls, whole)}, 5)


def two_workers(folder: Path) -> None:
    path = texts.saved(texts.mixed(), folder / "a.jsonl")
    for tokenizer in "word", "char", "hf:openai-community/gpt2":
        one, two = (cold(PackedDataModule, path, tokenizer=tokenizer, workers=count) for count in (1, 2))
        race(tokenizer, path.stat().st_size, {"two workers": two}, {"one": one}, 5)


def billion_tokens(folder: Path) -> None:
    path, draw = folder / "ids.bin", np.random.default_rng(0)
    with path.open("wb") as file:
        for _ in range(100):
            draw.integers(50_000, size=10**7, dtype=np.uint16).tofile(file)
    print("\nA billion ready-made ids", flush=True)
    for cls in "ChunkDataModule", "StreamDataModule":
        data = f"{cls}({str(path)!r}, dtype='uint16', split=(1, 0, 0), batch_size=64, seq_len=256)"
        _run(_PRELUDE + _PREPARE.format(data=data, label=cls))
        _run(_PRELUDE + _ITERATE.format(data=data, label=cls))


def importing(folder: Path) -> None:
    times = seconds_each({name: partial(_run, f"import {name}") for name in ("seqfeed.datamodules", "lightning")}, 7)
    ours, theirs = times.values()
    print(f"\nImporting: {ours:.2f} s against lightning's {theirs:.2f} s ({ours / theirs - 1:+.1%})")


def _run(code: str) -> int:
    subprocess.run([sys.executable, "-c", code], check=True)
    return 1
