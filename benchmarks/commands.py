"""The commands as whole processes, on few lines and on many. Reading their peak memory needs Linux."""

import os
import random
import subprocess
import sys
import time
from pathlib import Path

from . import texts

_BRIEF = "--trainer.max_steps 200 --trainer.val_check_interval 100 --trainer.limit_val_batches 1 --keep 2"


def commands(folder: Path) -> None:
    """The shipped configs' small models, briefly trained, on lines of which no two are the same."""
    lines = (" ".join(line.split()) for document in texts.mixed() for line in document.splitlines())
    distinct = [line for line in dict.fromkeys(lines) if 20 <= len(line) <= 80]
    prose = random.Random(0).sample(distinct, 100_000)
    digits = [" ".join(str(number)) for number in random.Random(0).sample(range(10**5, 10**9), 100_000)]
    _measured(folder, f"fit --config char_rnn {_BRIEF} --trainer.default_root_dir lm")
    _measured(folder, f"fit --config seq2seq {_BRIEF} --trainer.default_root_dir mt")
    _measured(folder, "average mt --output mean.ckpt")
    _measured(folder, "generate --ckpt_path lm --num_samples 10")
    for count in 10, 100_000:
        print(f"\n{count:,} lines")
        for name, content in {"prose": prose, "source": digits, "target": [line[::-1] for line in digits]}.items():
            (folder / f"{name}.txt").write_text("".join(f"{line}\n" for line in content[:count]), "utf-8")
        _measured(folder, "score --ckpt_path lm --input prose.txt")
        _measured(folder, "score --ckpt_path mt --input source.txt --target target.txt")
        _measured(folder, "translate --ckpt_path mt --input source.txt --nbest 3 --scores")
        _measured(folder, "translate --ckpt_path mt --input source.txt --sample")
        pairs = "--data.test.source source.txt --data.test.target target.txt"
        _measured(folder, f"test --ckpt_path mt {pairs} --output hypotheses.txt --json scores.json")


def _measured(folder: Path, command: str) -> None:
    start, log = time.perf_counter(), folder / "errors.txt"
    with log.open("w") as errors:
        arguments = [sys.executable, "-m", "seqfeed.train", *command.split()]
        process = subprocess.Popen(arguments, cwd=folder, stdout=subprocess.DEVNULL, stderr=errors)
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(log.read_text())
    print(f"  {time.perf_counter() - start:6.1f} s {usage.ru_maxrss / 1024:6.0f} MB  {command}", flush=True)
