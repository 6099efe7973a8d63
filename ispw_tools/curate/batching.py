"""Small jobs on many files, in batches."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

from ispw_tools.errors import DatasetError
from ispw_tools.jobs import Crashed, Workers
from ispw_tools.progress import progress_bar

Item = TypeVar("Item")
Result = TypeVar("Result")
_FEW = 4
"""So many batches are done before a worker would have started."""


def expect_batches(function: Callable[..., object], count: int, size: int, workers: Workers) -> None:
    """Start the workers now if `map_batches` will use them, so that they are ready by then."""
    if _worth_sharing(count, size, workers):
        workers.warm_up(function.__module__)


def map_batches(
    function: Callable[[Sequence[Item]], Result],
    items: Sequence[Item],
    size: int,
    workers: Workers,
    label: str,
) -> list[Result]:
    """The result of each `size` items, in order. A batch should take about a tenth of a second."""
    batches = [(start, items[start : start + size]) for start in range(0, len(items), size)]
    run = partial(_run, function)
    shared = _worth_sharing(len(items), size, workers)
    done = workers.map(run, batches) if shared else ((batch, run(batch)) for batch in batches)
    results = {}
    with progress_bar(label, workers.progress, total=len(items), delay=1) as bar:
        for (start, batch), result in done:
            if isinstance(result, Crashed):
                raise DatasetError(
                    f"{label}: one from {batch[0]} to {batch[-1]} crashed its reader, being damaged or too "
                    "large for memory. Restore those files."
                )
            results[start] = result
            bar.update(len(batch))
    return [results[start] for start, _ in batches]


def _worth_sharing(count: int, size: int, workers: Workers) -> bool:
    return count > _FEW * size and workers.jobs > 1


def _run(function: Callable[[Sequence[Item]], Result], batch: tuple[int, Sequence[Item]]) -> Result:
    return function(batch[1])
