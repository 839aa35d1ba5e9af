"""Runs contenders in turn, so that a slow minute hits them all alike."""

import gc
import time
from collections.abc import Callable, Mapping
from functools import partial
from statistics import median

_LONG_SECONDS = 5
Job = Callable[[], float]
"""Does the work once, and returns how many units of it there were."""
Task = Callable[[], object]


def seconds_each(jobs: Mapping[str, Job], rounds: int) -> dict[str, float]:
    """Each job's median seconds for a unit of work. One that takes long is run only once."""
    times: dict[str, list[float]] = {name: [] for name in jobs}
    repeated = dict(jobs)
    for _ in range(rounds):
        for name, job in list(repeated.items()):
            gc.collect()
            start = time.perf_counter()
            units = job()
            times[name].append((seconds := time.perf_counter() - start) / units)
            if seconds > _LONG_SECONDS:
                del repeated[name]
    return {name: median(values) for name, values in times.items()}


def compare(title: str, ours: Mapping[str, Job], others: Mapping[str, Job], unit: str, rounds: int = 3) -> None:
    """Print every figure, and how many times faster each of ours is than the best of the others."""
    times = seconds_each({**ours, **others}, rounds)
    best = min(others, key=times.__getitem__)
    print(f"\n{title}")
    for name, seconds in times.items():
        figure = 1 / seconds if unit.endswith("/s") else seconds * (1e3 if unit == "ms" else 1e6)
        ratio = f"{times[best] / seconds:6.1f}x {best}" if name in ours else ""
        print(f"  {name:38}{figure:12,.1f} {unit:12}{ratio}", flush=True)


def race(title: str, size: int, ours: Mapping[str, Task], others: Mapping[str, Task], rounds: int = 3) -> None:
    """Compare ways to work through `size` bytes."""

    def megabytes(task: Task) -> float:
        task()
        return size / 1e6

    jobs = [{name: partial(megabytes, task) for name, task in side.items()} for side in (ours, others)]
    compare(f"{title}, {size / 1e6:,.0f} MB", jobs[0], jobs[1], "MB/s", rounds)
