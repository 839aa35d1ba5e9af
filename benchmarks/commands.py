"""The commands as whole processes, on few lines and on many. Reading their peak memory needs Linux."""

import random
import subprocess
import sys
import time
from pathlib import Path

from . import texts

_BRIEF = "--trainer.max_steps 200 --trainer.val_check_interval 80 --trainer.limit_val_batches 1 --keep 2"
# A process's `ru_maxrss` starts at its parent's, so the command reads its own peak.
_COMMAND = """
from seqfeed.cli import main

main()
print(next(int(line.split()[1]) >> 10 for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""


def commands(folder: Path) -> None:
    """The shipped configs' small models, briefly trained, on lines of which no two are the same."""
    prose = random.Random(0).sample(texts.distinct_lines(texts.mixed(), 80), 100_000)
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
    start = time.perf_counter()
    done = subprocess.run([sys.executable, "-c", _COMMAND, *command.split()], cwd=folder, capture_output=True)
    if done.returncode:
        raise RuntimeError(done.stderr.decode())
    print(f"  {time.perf_counter() - start:6.1f} s {int(done.stdout.split()[-1]):6} MB  {command}", flush=True)
