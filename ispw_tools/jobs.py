"""One map over captures: on a pool of local processes, or on a Dask cluster."""

import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any, Self, TypeVar

import loky

from ispw_tools.errors import UsageError
from ispw_tools.progress import progress_bar

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Crashed:
    """Stands for the result of an item that killed its worker, even when it ran alone."""

    problem: str = (
        "it crashed the process that read it, being damaged or too large for memory; copy it from the card "
        "again"
    )


class Workers:
    """Runs functions in other processes, which start at the first call and end with the `with` block.

    Local workers are fresh interpreters that do not import the caller's script. So they inherit no
    OpenMP state, which hangs a forked child, and a script needs no `__main__` guard.
    """

    def __init__(
        self, jobs: int | None = None, scheduler: str | None = None, progress: bool = True, threads: int = 1
    ) -> None:
        """`jobs` processes (one a core by default) of `threads` threads, or the cluster at `scheduler`."""
        if jobs is not None and jobs < 1:
            raise UsageError(f"--jobs is {jobs}. Give 1 or more.")
        self.jobs = jobs or loky.cpu_count()
        self.progress = progress
        self._scheduler, self._threads = scheduler, threads
        self._executor: Any = None
        self._cluster: Any = None
        self._lifeline = Pipe(duplex=False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if self._cluster:
            self._cluster.close()
        elif self._executor:
            self._executor.shutdown(kill_workers=kind is not None)
        for end in self._lifeline:
            end.close()

    def warm_up(self, module: str) -> None:
        """Start local workers now and have them import `module`, while the caller does something else."""
        for _ in range(0 if self._scheduler else self.jobs):
            self._started().submit(_import, module)

    def map(
        self, function: Callable[[Item], Result], items: Iterable[Item], label: str | None = None
    ) -> Iterator[tuple[Item, Result | Crashed]]:
        """Each item with its result, as they finish. An exception in `function` is raised here.

        With a `label`, progress is shown on standard error.
        """
        waiting = deque(items)
        with progress_bar(label or "", bool(self.progress and label and waiting), total=len(waiting)) as bar:
            run = self._run_on_cluster if self._scheduler else self._run
            for done in run(function, waiting):
                bar.update()
                yield done

    def _run(
        self, function: Callable[[Item], Result], waiting: deque[Item], alone: bool = False
    ) -> Iterator[tuple[Item, Result | Crashed]]:
        running: dict[Future[Result], Item] = {}
        suspects: deque[Item] = deque()
        while waiting or running:
            with suppress(BrokenExecutor):  # the futures that are running report it
                while waiting and not suspects and len(running) < (1 if alone else 3 * self.jobs):
                    future = self._started().submit(_call, function, waiting[0], self._threads)
                    running[future] = waiting.popleft()
            finished = wait(running, return_when=FIRST_COMPLETED).done
            for future in finished:
                item = running.pop(future)
                if isinstance(future.exception(), BrokenExecutor):
                    suspects.append(item)
                else:
                    yield item, future.result()
            if not running and (suspects or not finished):
                # One crash takes the whole pool down. Run its items singly, to learn which was at fault.
                self._executor = None
                if not alone:
                    yield from self._run(function, suspects, alone=True)
                elif suspects:
                    yield suspects.pop(), Crashed()

    def _started(self) -> Executor:
        if self._executor is None:
            self._executor = self._pool()
        return self._executor

    def _pool(self) -> Executor:
        libraries = ("OMP", "OPENBLAS", "MKL")
        environment = {f"{library}_NUM_THREADS": str(self._threads) for library in libraries}
        # glibc hands large arrays back to the system at once, and faulting them in again is slow.
        environment |= {"MALLOC_MMAP_THRESHOLD_": str(2**27), "MALLOC_TRIM_THRESHOLD_": str(2**28)}
        pool = loky.ProcessPoolExecutor(
            self.jobs, initializer=_start_worker, initargs=(self._lifeline[0],), env=environment
        )
        with _deaf_to_ctrl_c():  # the workers inherit this, and so print no traceback while they start
            pool.submit(int)
        return pool

    def _run_on_cluster(
        self, function: Callable[[Item], Result], waiting: deque[Item]
    ) -> Iterator[tuple[Item, Result | Crashed]]:
        if waiting and self._cluster is None:
            from ispw_tools.cluster import Cluster

            self._cluster = Cluster(str(self._scheduler), self.progress)
        if self._cluster:
            # The caller's threads were counted for this machine's cores, not for the workers'.
            yield from self._cluster.map(partial(_call, function, threads=1), waiting, Crashed())


@contextmanager
def _deaf_to_ctrl_c() -> Iterator[None]:
    may = (
        threading.current_thread() is threading.main_thread() and signal.getsignal(signal.SIGINT) is not None
    )
    before = signal.signal(signal.SIGINT, signal.SIG_IGN) if may else None
    try:
        yield
    finally:
        if may:
            signal.signal(signal.SIGINT, before)


def _start_worker(lifeline: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers Ctrl-C
    # loky restarts a worker that has grown by 300 MB, as a leak. One full-size picture does that.
    loky.process_executor._MAX_MEMORY_LEAK_SIZE = sys.maxsize
    threading.Thread(target=_die_with_parent, args=(lifeline,), daemon=True).start()


def _die_with_parent(lifeline: Connection) -> None:
    """A worker must not go on writing after the process that holds the dataset's lock was killed."""
    with suppress(EOFError):
        lifeline.recv()
    os._exit(1)


def _import(module: str) -> None:
    import_module(module)


def _call(function: Callable[[Item], Result], item: Item, threads: int) -> Result:
    import cv2

    cv2.setNumThreads(threads)
    return function(item)
