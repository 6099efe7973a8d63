"""`validate`: direct checks, a tiny training, and a page that shows both."""

import os
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

from tqdm import tqdm

from ispw_tools.dataset.folder import DatasetFolder, open_dataset
from ispw_tools.errors import DatasetError, UsageError
from ispw_tools.jobs import Crashed, Workers
from ispw_tools.validate.brackets import measure_steps
from ispw_tools.validate.evidence import Evidence, examine
from ispw_tools.validate.findings import Examined, Finding, find_faults
from ispw_tools.validate.page import write_verdict
from ispw_tools.validate.results import Learning, Verdict
from ispw_tools.validate.selection import Shot, select

Training = Literal["full", "short", "none"]

_STEPS = {"full": 600, "short": 60}
_MOST_SAMPLES = 6000
# Seconds from the start, by which each stage stops.
_CHECKS_END_S, _TRAINING_END_S, _PICTURES_END_S = 120, 260, 280
_LITTLE_WORK = 200
"""Fewer crops than this are read before worker processes could have started."""


def validate_dataset(
    dataset: str | Path,
    *,
    training: Training = "full",
    report: str | Path | None = None,
    jobs: int | None = None,
    progress: bool = True,
) -> Verdict:
    """Say whether a crop, night or imported dataset can be learned from, and what is wrong with it.

    It ends within five minutes: of a large dataset it reads a fair sample, and the verdict says how much.
    `training` is "full", "short" for a few seconds' worth, or "none", which does without torch. It uses the
    captures in which no fault was found, if there are any. The page goes to `report`, by default
    validation.html in the dataset, which is otherwise only read. Faults raise nothing: see `Verdict.sound`.
    """
    start = time.time()
    if training not in (*_STEPS, "none"):
        raise UsageError(f"--training is {training}. Give full, short or none.")
    folder = open_dataset(dataset)
    page = _page_path(folder, report)
    selection = select(folder, _MOST_SAMPLES)
    examined = examine_all(folder, selection.shots, start + _CHECKS_END_S, jobs, progress)
    if not examined:
        raise DatasetError(f"{dataset} could not be read in {_CHECKS_END_S} s. Copy it to a faster disk.")
    findings = find_faults(examined)
    learning = None
    if training != "none" and (usable := _usable(examined, findings)):
        from ispw_tools.validate.learning import learn

        learning = learn(folder, usable, _STEPS[training], start + _TRAINING_END_S, progress)
        learning = _inconclusive(learning) if training == "short" else learning
    verdict = Verdict(
        folder.root,
        folder.kind,
        (len({shot.capture for shot, _ in examined}), selection.captures),
        (sum(seen.read for _, seen in examined), selection.samples),
        findings,
        learning,
        page,
    )
    write_verdict(verdict, examined, start + _PICTURES_END_S)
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


def examine_all(
    dataset: DatasetFolder, shots: list[Shot], deadline: float, jobs: int | None, progress: bool
) -> list[Examined]:
    """In the order of `shots`, as many as there is time for. Their brackets get what time is left."""
    little = jobs == 1 or sum(50 if shot.is_frame else len(shot.samples) for shot in shots) < _LITTLE_WORK
    with Workers(jobs, progress=progress) as workers:

        def each(work: Callable[[Shot], Any], shots: list[Shot], label: str) -> list[tuple[Shot, Any]]:
            if little:
                bar = tqdm(shots, label, disable=None if progress and shots else True)
                return [(shot, work(shot)) for shot in bar]
            results = {id(shot): result for shot, result in workers.map(work, shots, label)}
            return [(shot, results[id(shot)]) for shot in shots]

        examined = []
        for shot, seen in each(partial(examine, deadline=deadline), shots, "Checking"):
            if isinstance(seen, Crashed):
                seen = Evidence(
                    len(shot.samples), {one.id: f"{one.raw}: {seen.problem}" for one in shot.samples}
                )
            if seen.read:
                examined.append((shot, seen))
        evidence = {id(shot): seen for shot, seen in examined}
        bracketed = [shot for shot, _ in examined if shot.camera.get("bracket_evs")]
        for shot, steps in each(
            partial(measure_steps, dataset=dataset, deadline=deadline), bracketed, "Brackets"
        ):
            evidence[id(shot)].steps = [] if isinstance(steps, Crashed) else steps
    return examined


def _usable(examined: list[Examined], findings: list[Finding]) -> list[tuple[Shot, int]]:
    """The shots to train on, each with the pixels of one of its samples."""
    faulty = {capture for finding in findings for capture in finding.captures}
    readable = [
        (shot, seen.pixels)
        for shot, seen in examined
        if seen.read == len(shot.samples)
        and not seen.unreadable
        and (shot.samples[0].target or shot.camera.get("illuminant"))
    ]
    return [one for one in readable if one[0].capture not in faulty] or readable


def _inconclusive(learning: Learning) -> Learning:
    """So few steps can show that the data teaches something, but not that it teaches nothing."""
    if learning.learned is False and learning.scores:
        return replace(learning, learned=None, note="Leave out --training short to give it more steps.")
    return learning
