"""Trains each tuned config by its one command, times the whole process, and scores the test split once."""

import re
import subprocess
import sys
import time
from pathlib import Path

from seqfeed.cli.configs import shipped


def tuned_configs(folder: Path) -> None:
    print("\nTuned configs: whole process, cold cache")
    for name in (name for name in shipped() if name.startswith("tuned/")):
        root, start = folder / name, time.perf_counter()
        scores = _scores(
            "fit", f"--config={name}", f"--trainer.default_root_dir={root}", f"--data.cache_dir={root}/cache"
        )
        seconds = time.perf_counter() - start
        if "shakespeare" not in name:  # which has no test split
            scores |= _scores("test", f"--ckpt_path={next(root.rglob('last.ckpt'))}")
        print(
            f"  {name:32}{seconds:7.1f} s  {'  '.join(f'{key} {value:.3f}' for key, value in scores.items())}",
            flush=True,
        )


def _scores(*arguments: str) -> dict[str, float]:
    command = [sys.executable, "-m", "seqfeed.train", *arguments]
    output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    return {name: float(value) for name, value in re.findall(r"((?:val|test)_\w+)[ │]+(\d+\.\d+)", output)}
