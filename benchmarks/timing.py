"""Runs contenders in turn, so that a slow minute hits them all alike."""

import gc
import time
from collections.abc import Callable, Mapping
from statistics import median

Job = Callable[[], float]
"""Does the work once, and returns how many units of it there were."""


def seconds_each(jobs: Mapping[str, Job], rounds: int) -> dict[str, float]:
    """Each job's median seconds for a unit of work."""
    times: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(rounds):
        for name, job in jobs.items():
            gc.collect()
            start = time.perf_counter()
            units = job()
            times[name].append((time.perf_counter() - start) / units)
    return {name: median(values) for name, values in times.items()}


def compare(title: str, ours: Mapping[str, Job], others: Mapping[str, Job], unit: str, rounds: int = 3) -> None:
    """Print every figure, and how many times faster each of ours is than the best of the others."""
    times = seconds_each({**ours, **others}, rounds)
    best = min(others, key=times.__getitem__)
    print(f"\n{title}")
    for name, seconds in times.items():
        figure = 1 / seconds if unit.endswith("/s") else seconds * 1e6
        ratio = f"{times[best] / seconds:6.1f}x {best}" if name in ours else ""
        print(f"  {name:38}{figure:12,.1f} {unit:12}{ratio}", flush=True)
