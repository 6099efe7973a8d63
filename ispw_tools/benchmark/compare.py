"""Score entries on one split of a dataset, and write the comparison."""

from collections.abc import Sequence
from functools import partial
from itertools import combinations
from pathlib import Path

import pyarrow.parquet as pq

from ispw_tools.benchmark.baseline import with_surveyed_light
from ispw_tools.benchmark.entries import (
    BASELINE,
    Entry,
    Paths,
    baseline_entry,
    folder_entry,
    named,
    saved_pictures,
)
from ispw_tools.benchmark.page import write_benchmark_page
from ispw_tools.benchmark.protocols import METRICS, Protocol, protocol_named
from ispw_tools.benchmark.results import Results, published_scores
from ispw_tools.benchmark.samples import Sample, load_samples
from ispw_tools.benchmark.scoring import Scores, Task, score_tasks
from ispw_tools.benchmark.summary import (
    captures_among,
    columns_of,
    difference_of,
    notes_on,
    per_sample_table,
    summary_of,
)
from ispw_tools.benchmark.tables import as_latex, as_markdown
from ispw_tools.dataset.files import atomic_path, write_atomic, write_json
from ispw_tools.dataset.folder import open_dataset
from ispw_tools.dataset.usable import stale_frames
from ispw_tools.errors import IspwError, UsageError
from ispw_tools.jobs import Crashed, Workers
from ispw_tools.progress import progress_bar, waiting

_UNITS = {"crops": "crops", "wholes": "whole frames", "labels": "frames"}
_CROPS_A_TASK = 8
_FAULTS_SHOWN = 20


class PredictionError(IspwError):
    """No entry could be scored on every sample."""


def benchmark_dataset(
    dataset: str | Path,
    *,
    predictions: Paths = (),
    run: Paths = (),
    baseline: bool = False,
    split: str = "test",
    whole: bool = False,
    protocol: str = "ispw",
    metrics: Sequence[str] | None = None,
    published: str | None = None,
    out: str | Path | None = None,
    device: str | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: bool = True,
) -> Results:
    """Score folders of predictions, runs and the classical baseline on one split.

    An entry is scored on every sample or not at all: one with a missing, unreadable or wrongly sized
    prediction is named in `Results.faults`, and if no entry is left, `PredictionError` is raised.
    `metrics` replaces the protocol's choice, and `published` names a released dataset whose papers'
    scores are shown. The files go to `out`, by default a folder under the dataset's `benchmarks`.
    """
    conventions = protocol_named(protocol)
    wanted = set(metrics or conventions.metrics)
    if unknown := wanted - METRICS.keys():
        raise UsageError(f"There is no metric {min(unknown)}. Choose from {', '.join(METRICS)}.")
    folders, trained = named(predictions), named(run)
    _check_names([name for name, _ in folders + trained] + [BASELINE] * baseline)
    opened = open_dataset(dataset)
    papers = published_scores(published or opened.info.get("imported", {}).get("layout", ""), bool(published))
    samples = load_samples(opened, split, whole)
    folder = Path(out or opened.root / "benchmarks" / f"{split}{'-whole' * whole}-{protocol}").absolute()
    if {saved_pictures(folder, name).resolve() for name, _ in trained} & {p.resolve() for _, p in folders}:
        raise UsageError(f"A run would overwrite predictions in {folder}. Choose another folder with -o.")
    _claim(folder)
    entries = [folder_entry(name, path.absolute(), samples) for name, path in folders]
    if trained:
        with waiting("Loading torch", progress):
            from ispw_tools.benchmark.runs import run_entries

        entries += run_entries(trained, opened, samples, conventions, folder, device, progress)
    if baseline:
        samples = with_surveyed_light(samples)
        entries.append(baseline_entry(samples))
    with Workers(jobs, scheduler, progress) as workers:
        scores = _score(samples, entries, conventions, wanted, workers)
    faults = [line for entry in entries for line in _fault_lines(entry)]
    entries = [entry for entry in entries if not entry.faults]
    if not entries:
        raise PredictionError("\n".join(faults))
    columns = {entry.name: columns_of(samples, scores[entry.name]) for entry in entries}
    if idle := [name for name, own in columns.items() if not own]:
        raise UsageError(
            f"{idle[0]} and this split have nothing to compare by {', '.join(sorted(wanted))}. Check "
            "--metrics, and that the entry predicts what the split has: pictures or illuminants."
        )
    results = Results(
        dataset=opened.root.name,
        split=split,
        unit=_UNITS[samples[0].manifest],
        samples=len(samples),
        captures=captures_among(samples),
        protocol=conventions,
        entries=[summary_of(entry, samples, columns[entry.name]) for entry in entries],
        differences=[difference_of(samples, columns, *pair) for pair in combinations(columns, 2)],
        published=papers,
        notes=[
            *notes_on(samples, list(columns.values()), conventions, wanted, stale_frames(opened, [split])),
            *(note for entry in entries for note in entry.notes),
        ],
        faults=faults,
        per_sample=per_sample_table(samples, columns, conventions),
        folder=folder,
    )
    _write_tables(results)
    write_benchmark_page(folder / "index.html", results, samples, entries, columns, progress)
    return results


def _write_tables(results: Results) -> None:
    with atomic_path(results.folder / "scores.parquet") as partial_path:
        pq.write_table(results.per_sample, partial_path)
    write_json(results.folder / "results.json", results.to_dict(), indent=2)
    write_atomic(results.folder / "table.md", as_markdown(results).encode())
    write_atomic(results.folder / "table.tex", as_latex(results).encode())


def _check_names(names: list[str]) -> None:
    if not names:
        raise UsageError("There is nothing to score. Give --predictions DIR, --run RUN or --baseline.")
    folded = [name.casefold() for name in names]  # they name folders, and some disks ignore case
    if twice := [name for name in names if folded.count(name.casefold()) > 1]:
        raise UsageError(f"Two entries are called {twice[0]}. Name them apart, as in NAME=DIR.")


def _claim(folder: Path) -> None:
    """Mark the folder as a benchmark's, so that no other index.html or table.tex is ever overwritten."""
    mark = folder / ".benchmark"
    if not mark.exists() and (folder.is_file() or any(folder.glob("[!.]*"))):
        raise UsageError(f"{folder} is not empty and is not a benchmark's. Choose a new folder with -o.")
    try:
        write_atomic(mark, b"")
    except OSError as error:
        raise UsageError(f"{folder} cannot be written ({error.strerror}). Choose another with -o.") from None


def _score(
    samples: list[Sample], entries: list[Entry], protocol: Protocol, wanted: set[str], workers: Workers
) -> dict[str, dict[str, Scores]]:
    """By entry and sample id. What goes wrong is added to the entry's faults."""
    sound = {entry.name: entry for entry in entries if not entry.faults}
    tasks = [
        Task(s, {name: entry.answers[i] for name, entry in sound.items()}) for i, s in enumerate(samples)
    ]
    step = _CROPS_A_TASK if samples[0].manifest == "crops" else 1
    batches = [tasks[start : start + step] for start in range(0, len(tasks), step)] if sound else []
    scores: dict[str, dict[str, Scores]] = {name: {} for name in sound}
    with progress_bar("Scoring", workers.progress and bool(sound), total=len(samples)) as bar:
        for batch, outcomes in workers.map(partial(score_tasks, protocol, wanted), batches):
            if isinstance(outcomes, Crashed):
                names = ", ".join(task.sample.name for task in batch)
                raise PredictionError(
                    f"Scoring {names} crashed: a file is damaged, or memory ran out. Try --jobs 1."
                )
            for sample_id, name, found in outcomes:
                if isinstance(found, str):
                    sound[name].faults.append(found)
                else:
                    scores[name][sample_id] = found
            bar.update(len(batch))
    return scores


def _fault_lines(entry: Entry) -> list[str]:
    if not entry.faults:
        return []
    more = len(entry.faults) - _FAULTS_SHOWN
    lines = [*sorted(entry.faults)[:_FAULTS_SHOWN], *[f"... and {more:,} more."] * (more > 0)]
    return [f"{entry.name} is not scored, since no sample is left out of a mean:\n  " + "\n  ".join(lines)]
