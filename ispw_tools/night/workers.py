"""Running one step over many frames, of which any may fail by itself."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import TypeVar

from loky import cpu_count

from ispw_tools.errors import SourceError
from ispw_tools.jobs import Crashed, Workers

Item = TypeVar("Item")
Result = TypeVar("Result")
Failure = SourceError | Crashed


def frame_workers(frames: int, jobs: int | None, scheduler: str | None, progress: bool) -> Workers:
    """One worker a core, unless told; with fewer frames than that, each has several threads."""
    cores = jobs or cpu_count()
    processes = min(cores, max(frames, 1))
    return Workers(processes, scheduler, progress, threads=max(1, min(cores, cpu_count()) // processes))


def attempt(
    workers: Workers, function: Callable[[Item], Result], items: Iterable[Item], label: str
) -> tuple[list[tuple[Item, Result]], list[tuple[Item, Failure]]]:
    """The items with their results, and those that met a bad file or crashed their worker."""
    done, failed = [], []
    for item, result in workers.map(partial(_caught, function), items, label):
        if isinstance(result, Failure):
            failed.append((item, result))
        else:
            done.append((item, result))
    return done, failed


def in_words(failure: Failure) -> str:
    """The cause and the remedy, with the file if it is known."""
    return failure.problem if isinstance(failure, Crashed) else str(failure)


def _caught(function: Callable[[Item], Result], item: Item) -> Result | SourceError:
    try:
        return function(item)
    except SourceError as error:
        return error
