"""`validate`: direct checks, a tiny training, and a page that shows both."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Literal, get_args

from ispw_tools.dataset.folder import DatasetFolder, open_dataset
from ispw_tools.dataset.usable import stale_frames
from ispw_tools.errors import UsageError
from ispw_tools.jobs import Crashed, Workers
from ispw_tools.progress import progress_bar, waiting
from ispw_tools.report.page import write_page
from ispw_tools.validate.evidence import Evidence, examine
from ispw_tools.validate.figures import Each, draw_figures
from ispw_tools.validate.findings import Examined, Finding, find_faults
from ispw_tools.validate.results import Count, Verdict
from ispw_tools.validate.selection import Shot, select

Training = Literal["full", "short", "none"]

_LITTLE_WORK_MP = 20
"""Less than this is checked before worker processes could have started."""


def validate_dataset(
    dataset: str | Path,
    *,
    training: Training = "full",
    thorough: bool = False,
    report: str | Path | None = None,
    jobs: int | None = None,
    progress: bool = True,
) -> Verdict:
    """Say whether a crop, night or imported dataset can be learned from, and what is wrong with it.

    Of a large dataset it reads a fair sample of the captures, unless `thorough`, and says how many. A slow
    machine reads the same, and only takes longer. `training` is "full", "short" for a few seconds' worth
    at most, or "none", which does without torch. The page goes to `report`, by default validation.html in
    the dataset, which is otherwise only read. Faults raise nothing: see `Verdict.sound`.
    """
    if training not in get_args(Training):
        raise UsageError(f"--training is {training}. Give full, short or none.")
    folder = open_dataset(dataset)
    page = _page_path(folder, report)
    selection = select(folder, thorough=thorough)
    shots = selection.shots
    with _mapping(1 if sum(shot.work_mp for shot in shots) < _LITTLE_WORK_MP else jobs, progress) as each:
        found = each(partial(examine, dataset=folder), shots, "Checking")
        examined = [(shot, _evidence(shot, seen)) for shot, seen in zip(shots, found, strict=True)]
        findings = find_faults(examined)
        figures = draw_figures(findings, examined, each)
    learning = None
    if training != "none" and (teachable := _teachable(examined, findings)):
        with waiting("Loading torch", progress):
            from ispw_tools.validate.learning import learn

        learning = learn(folder, teachable, training == "short", progress)
    verdict = Verdict(
        dataset=folder.root,
        kind=folder.kind,
        captures=Count(len({shot.capture for shot in shots}), selection.captures),
        samples=Count(sum(len(shot.samples) for shot in shots), selection.samples),
        unreferenced=len({shot.capture for shot, seen in examined if _lacks_reference(shot, seen)}),
        stale=stale_frames(folder),
        findings=findings,
        learning=learning,
        report=page,
    )
    write_page(page, "validate.html", verdict=verdict, figures=figures)
    return verdict


def _page_path(folder: DatasetFolder, report: str | Path | None) -> Path:
    """Checked first, so that minutes of work do not end in a page that cannot be written."""
    page = Path(report).absolute() if report else folder.root / "validation.html"
    if page.suffix.lower() not in (".html", ".htm") or page.is_dir():
        raise UsageError(f"The page cannot be written to {page}. Give --report a file that ends in .html.")
    parent = next(parent for parent in page.parents if parent.exists())
    if not (parent.is_dir() and os.access(parent, os.W_OK)):
        raise UsageError(f"{parent} cannot be written to. Put the page elsewhere with --report FILE.html.")
    return page


@contextmanager
def _mapping(jobs: int | None, progress: bool) -> Iterator[Each]:
    """A map that keeps its items' order. One job runs in this process."""
    with Workers(jobs, progress=progress) as workers:

        def each(work: Callable, items: Sequence, label: str) -> list:
            if jobs == 1:
                return [work(item) for item in progress_bar(label, progress, items)]
            results = {id(item): result for item, result in workers.map(work, items, label)}
            return [results[id(item)] for item in items]

        yield each


def _evidence(shot: Shot, found: Evidence | Crashed) -> Evidence:
    if isinstance(found, Crashed):
        problem = "crashed the process that read it. Restore it or, if memory ran out, try fewer --jobs."
        return Evidence(unreadable={sample.id: f"{sample.raw} {problem}" for sample in shot.samples})
    return found


def _lacks_reference(shot: Shot, seen: Evidence) -> bool:
    return bool(shot.samples[0].target) and not seen.steps and seen.finish_ev is None


def _teachable(examined: list[Examined], findings: list[Finding]) -> list[Examined]:
    """The shots to train on: those without a fault, if there are any."""
    faulty = {capture for finding in findings for capture in finding.captures}
    readable = [
        (shot, seen)
        for shot, seen in examined
        if not seen.unreadable and (shot.samples[0].target or shot.camera.get("illuminant"))
    ]
    return [(shot, seen) for shot, seen in readable if shot.capture not in faulty] or readable
