"""Runs tasks on this machine's cores, or hands them to the user's executor."""

import random
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Executor, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any, Generic, NamedTuple, TypeVar

from .errors import DataError, check_count, redact
from .progress import bar_for, on_bytes_read
from .threads import CORES, using_threads

R = TypeVar("R")
# Threads share one interpreter, but a process takes seconds to start.
_BYTES_WORTH_PROCESSES = 1 << 31
_MOST_SUBMITTED = 4096


class Task(NamedTuple, Generic[R]):
    run: Callable[[], R]
    """It must pickle."""
    size: int
    """The bytes that it reads."""
    effort: int = 1


@dataclass(frozen=True)
class Workers:
    cores: int | None = None
    executor: Any = None
    """An `Executor`, or the address of a Dask scheduler."""

    def __post_init__(self) -> None:
        check_count(workers=self.cores)
        if not isinstance(self.executor, Executor | str | None):
            raise DataError(
                f"`executor` must be a concurrent.futures.Executor or a Dask scheduler's address, not a "
                f"{type(self.executor).__name__}. For a Dask client, pass client.get_executor()."
            )

    @property
    def count(self) -> int:
        return self.cores or CORES

    @property
    def in_this_process(self) -> "Workers":
        return _OnlyThreads(self.cores)

    def __reduce__(self) -> tuple[Any, ...]:
        """An executor object stays with the process that made it."""
        return type(self), (self.cores, self.executor if isinstance(self.executor, str) else None)

    def results(self, tasks: Sequence[Task[R]], label: str) -> Iterator[tuple[int, R]]:
        """Each task's number and result, as they finish."""
        if not tasks:
            return
        total = max(sum(task.size for task in tasks), 1)
        with ExitStack() as stack:
            progress = _Progress(stack.enter_context(bar_for(label, total)), tasks)
            elsewhere = self._elsewhere(stack, len(tasks), sum(task.size * task.effort for task in tasks))

            def call_of(number: int) -> Callable[[], R]:
                run, size, _ = tasks[number]
                threads = 1 if self.executor else max(round(self.count * size / total), 1)
                return partial(_run, run, threads, None if elsewhere else partial(progress.advance, number))

            if not elsewhere and min(self.count, len(tasks)) == 1:
                for number in range(len(tasks)):
                    yield number, call_of(number)()
                    progress.advance(number, total)
                return
            executor = elsewhere or stack.enter_context(ThreadPoolExecutor(self.count))
            running: dict[Future[R], int] = {}
            stack.callback(progress.stop, running)
            waiting, most = iter(_largest_first(tasks)), _MOST_SUBMITTED if self.executor else 2 * self.count
            while True:
                running |= {executor.submit(call_of(number)): number for number in islice(waiting, most - len(running))}
                if not running:
                    return
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    progress.advance(number := running.pop(future), total)
                    yield number, future.result()

    def _elsewhere(self, stack: ExitStack, tasks: int, size: int) -> Executor | None:
        if isinstance(self.executor, str):
            return _dask_executor(self.executor, stack)
        if self.executor is None and size >= _BYTES_WORTH_PROCESSES and min(self.count, tasks) > 1:
            from loky import ProcessPoolExecutor  # unlike the standard one, it doesn't run the user's script again

            pool: Executor = ProcessPoolExecutor(min(self.count, tasks))
            stack.callback(pool.shutdown, kill_workers=True)  # type: ignore[call-arg]
            return pool
        executor: Executor | None = self.executor
        return executor


class _OnlyThreads(Workers):
    def _elsewhere(self, stack: ExitStack, tasks: int, size: int) -> None:
        return None


class _Progress:
    def __init__(self, bar: Any, tasks: Sequence[Task[Any]]) -> None:
        self._bar, self._left = bar, [task.size for task in tasks]
        self._lock, self._is_stopped = threading.Lock(), False

    def advance(self, number: int, count: int) -> None:
        if self._is_stopped:
            raise CancelledError
        with self._lock:
            count = min(count, self._left[number])
            self._left[number] -= count
            self._bar.update(count)

    def stop(self, running: dict[Future[Any], int]) -> None:
        """After an error or Ctrl-C, tasks in threads end at their next block."""
        self._is_stopped = True
        for future in running:
            future.cancel()


def _run(task: Callable[[], R], threads: int, advance: Callable[[int], object] | None) -> R:
    token = on_bytes_read.set(advance or on_bytes_read.get())
    try:
        with using_threads(threads):
            return task()
    finally:
        on_bytes_read.reset(token)


def _largest_first(tasks: Sequence[Task[Any]]) -> list[int]:
    """Those of like size go in a random order, so that nodes which share a cache seldom begin the same one."""
    draw = random.SystemRandom().random
    return sorted(range(len(tasks)), key=lambda number: (-tasks[number].size.bit_length(), draw()))


def _dask_executor(address: str, stack: ExitStack) -> Executor:
    try:
        from distributed import Client

        client = stack.enter_context(Client(address, set_as_default=False))
    except ImportError:
        raise DataError("An address as `executor` needs Dask. Install seqfeed's extra `dask`.") from None
    except (OSError, ValueError) as error:
        raise DataError(
            redact(f"No Dask scheduler answers at {address}: {error}. Check `executor`, and that the scheduler runs.")
        ) from None
    executor: Executor = client.get_executor(pure=False)
    return executor
