"""The Dask side of `jobs.Workers`. A dead worker's items go to another, and give the same results."""

import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import chdir, nullcontext
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import TypeVar

from ispw_tools.errors import IspwError, UsageError

try:
    from distributed import Client, Future, KilledWorker, as_completed
except ImportError:
    raise UsageError("--scheduler needs Dask: pip install 'ispw-tools[cluster]'.") from None

Item = TypeVar("Item")
Result = TypeVar("Result")
Fallback = TypeVar("Fallback")

MAX_TASKS = 4096
"""How many the scheduler holds at a time, however long the job. It bounds the scheduler's memory."""
_ONE_TASK = threading.Lock()


class ClusterError(IspwError):
    """The scheduler went away. What was finished is kept."""


class Cluster:
    """A connection to the scheduler at `address`. With `verbose`, it says why a run may be slow."""

    def __init__(self, address: str, verbose: bool) -> None:
        self._address = address
        try:
            self._client = Client(address, timeout=10, set_as_default=False)
        except (OSError, ValueError) as error:
            raise UsageError(
                f"No Dask scheduler answers at {address} ({error}). Check the address."
            ) from None
        for worker, theirs in self._client.run(version, "ispw-tools", on_error="return").items():
            if theirs != (ours := version("ispw-tools")):
                self.close()
                found = f"ispw-tools {theirs}" if isinstance(theirs, str) else "no ispw-tools"
                raise UsageError(f"The worker at {worker} has {found}. Install {ours} there, as it is here.")
        threads = self._client.nthreads()
        if verbose and not threads:
            print(f"Waiting for workers to join {address}.", file=sys.stderr)
        elif verbose and max(threads.values()) > 1:
            print("A worker uses one thread. Start one a core: --nworkers N --nthreads 1.", file=sys.stderr)

    def close(self) -> None:
        """Items that have not started are dropped."""
        self._client.close()

    def map(
        self, function: Callable[[Item], Result], waiting: deque[Item], crashed: Fallback
    ) -> Iterator[tuple[Item, Result | Fallback]]:
        """Each item with its result, as they finish, or with `crashed` if it keeps killing workers."""
        suspects: deque[Item] = deque()
        yield from self._run(function, waiting, MAX_TASKS, suspects)
        # Dask also blames the items that waited beside the one at fault. Alone, they succeed.
        guilty: deque[Item] = deque()
        yield from self._run(function, suspects, 1, guilty)
        yield from ((item, crashed) for item in guilty)

    def _run(
        self, function: Callable[[Item], Result], waiting: deque[Item], room: int, failed: deque[Item]
    ) -> Iterator[tuple[Item, Result]]:
        running: dict[Future, Item] = {}
        finished = as_completed(loop=self._client.loop, with_results=True, raise_errors=False)
        while waiting or running:
            if self._client.status != "running":
                raise self._lost()
            while waiting and len(running) < room:
                # Dask looks inside arguments, and rebuilds dataclasses and tuples. It leaves a function be.
                task = partial(_alone, Path.cwd(), function, waiting[0])
                future = self._client.submit(task, pure=False)
                running[future] = waiting.popleft()
                finished.add(future)
            for future, result in finished.next_batch():
                item = running.pop(future)
                if future.status == "cancelled" or isinstance(result, CancelledError):
                    raise self._lost()
                if future.status != "error":
                    yield item, result
                elif isinstance(result[1], KilledWorker):
                    failed.append(item)
                else:
                    raise result[1].with_traceback(result[2])

    def _lost(self) -> ClusterError:
        return ClusterError(
            f"The Dask scheduler at {self._address} stopped or dropped the work. Run the same command again: "
            "it goes on where it was."
        )


def _alone(folder: Path, function: Callable[[Item], Result], item: Item) -> Result:
    """As in a local worker: one item at a time, as models are not thread-safe, in the caller's folder."""
    with _ONE_TASK, chdir(folder) if folder.is_dir() else nullcontext():
        return function(item)
