"""Time a call, or run a whole process and measure it from outside."""

import gc
import sys
import time
import timeit
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from subprocess import DEVNULL

import psutil


@dataclass(frozen=True)
class Cost:
    seconds: float
    process_mb: float
    """The peak of the largest process."""
    total_mb: float
    """The peak of all its processes together."""


def measure(*arguments: object) -> Cost:
    """Run Python with these arguments."""
    started, largest, total = time.perf_counter(), 0, 0
    process = psutil.Popen([sys.executable, *map(str, arguments)], stdout=DEVNULL, stderr=DEVNULL)
    while True:
        with suppress(psutil.Error):
            sizes = [one.memory_info().rss for one in [process, *process.children(recursive=True)]]
            largest, total = max(largest, *sizes), max(total, sum(sizes))
        with suppress(psutil.TimeoutExpired):
            if status := process.wait(0.1):
                sys.exit(f"{arguments} ended with status {status}")
            return Cost(time.perf_counter() - started, largest / 1e6, total / 1e6)


def timed(work: Callable[[], object], repeats: int = 1) -> float:
    """The seconds that `work` takes: the best of `repeats` calls."""
    return min(timeit.repeat(work, setup=gc.enable, repeat=repeats, number=1))
