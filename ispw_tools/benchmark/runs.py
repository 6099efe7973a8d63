"""Trained runs as entries. Their pictures are saved, so the workers that score them need no torch."""

from collections.abc import Sequence
from pathlib import Path
from statistics import median
from time import perf_counter

import numpy as np

from ispw_tools.benchmark.entries import Entry, saved_pictures
from ispw_tools.benchmark.protocols import Protocol, quantised
from ispw_tools.benchmark.results import Cost
from ispw_tools.benchmark.samples import Sample
from ispw_tools.benchmark.scoring import Answer
from ispw_tools.dataset.folder import DatasetFolder
from ispw_tools.dataset.pictures import write_png
from ispw_tools.errors import SourceError, UsageError
from ispw_tools.progress import IN_TENTHS, progress_bar
from ispw_tools.training.checkpoints import read_description
from ispw_tools.training.machine import memory_explained
from ispw_tools.training.runs import Run, load_run


def run_entries(
    paths: Sequence[tuple[str, Path]],
    dataset: DatasetFolder,
    samples: Sequence[Sample],
    protocol: Protocol,
    out: Path,
    device: str | None,
    progress: bool,
) -> list[Entry]:
    """Predict every sample with each named run, into `out`/predictions/NAME."""
    runs = {name: load_run(path, device) for name, path in paths}  # a wrong one fails before any work
    for run in runs.values():
        if run.design.kind != dataset.kind:
            raise UsageError(
                f"{run.path} learned on {run.design.kind} data, and {dataset.root} is a {dataset.kind} "
                "dataset. Name a run of that kind."
            )
    depth = np.uint16 if protocol.bits == "unrounded" else np.uint8
    with memory_explained("Predict with --device cpu."):
        return [
            _entry(name, run, dataset, samples, saved_pictures(out, name), depth, progress)
            for name, run in runs.items()
        ]


def _entry(
    name: str,
    run: Run,
    dataset: DatasetFolder,
    samples: Sequence[Sample],
    folder: Path,
    depth: type[np.unsignedinteger],
    progress: bool,
) -> Entry:
    first = samples[0]
    options = {"targets": False} if first.is_frame else {"whole": first.manifest == "wholes"}
    inputs = run.samples(dataset.root, first.row["split"], **options)
    places = {(row["capture_id"], row.get("raw_path")): index for index, row in enumerate(inputs.rows)}
    entry, times_s, flops = Entry(name, []), [], None
    if not run.history.finished:
        entry.notes.append(f"{name} is unfinished: this is its checkpoint of step {run.history.step:,}.")
    if _trained_on_other_split(run, dataset):
        entry.notes.append(
            f"The train split is no longer what {name} learned from. If samples have since moved from it "
            "to this split, its scores are too high."
        )
    layout = None if first.manifest == "crops" else IN_TENTHS
    with progress_bar(f"Predicting with {name}", progress, total=len(samples), bar_format=layout) as bar:
        for done, sample in enumerate(samples, 1):
            try:
                given = inputs[places[sample.row["capture_id"], sample.row.get("raw_path")]]
            except SourceError as error:
                entry.faults.append(str(error))
                continue
            renders = bool(sample.target) and run.renders
            lit = bool(sample.row.get("illuminant")) and run.finds_illuminants
            if flops is None and (renders or lit):  # counting also warms the device up
                flops = run.flops(given, renders)
            start_s = perf_counter()
            picture = run.predict(given, bar.update if layout else None) if renders else None
            light = run.illuminant(given["raw"]) if lit else None
            times_s.append(perf_counter() - start_s)
            path = None if picture is None else folder / f"{sample.name}.png"
            if not all(np.isfinite(values).all() for values in (picture, light) if values is not None):
                entry.faults.append(
                    f"{run.path} gives values that are not numbers for {sample.name}. Train it again."
                )
            elif path and picture is not None:
                write_png(path, quantised(picture, depth))
            entry.answers.append(Answer(path, None if light is None else light.tolist()))
            bar.update(done - bar.n)
    if times_s:
        entry.cost = Cost(run.parameters, flops, 1000 * median(times_s), str(run.machine.device))
    return entry


def _trained_on_other_split(run: Run, dataset: DatasetFolder) -> bool:
    """Whether the run learned from this dataset, and `split` or a build has since changed its train split."""
    description = read_description(run.path)
    if Path(description["dataset"]).resolve() != dataset.root.resolve():
        return False
    try:
        return run.samples(dataset.root, "train").fingerprint() != description["samples"]
    except UsageError:  # the split is empty now
        return True
