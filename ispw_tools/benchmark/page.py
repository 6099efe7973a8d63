"""The benchmark's page: its tables, the spread of scores, and the worst cases side by side."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ispw_tools.align.features import shrink
from ispw_tools.benchmark.baseline import classical_render
from ispw_tools.benchmark.entries import Entry
from ispw_tools.benchmark.protocols import METRICS, quantised
from ispw_tools.benchmark.results import Results
from ispw_tools.benchmark.samples import Sample
from ispw_tools.benchmark.scoring import Answer, Scorer
from ispw_tools.benchmark.summary import Columns
from ispw_tools.benchmark.tables import tables_of
from ispw_tools.isp.orientation import upright
from ispw_tools.progress import progress_bar
from ispw_tools.report.page import write_page
from ispw_tools.report.plots import Chart, Series

_WORST = {"crops": 8, "wholes": 4, "labels": 4}
_LONGEST_PX = 640
_RANKED_BY = ("psnr_aligned", "psnr", *METRICS)


@dataclass(frozen=True)
class Case:
    name: str
    panels: list[tuple[str, NDArray[np.uint8]]]
    """Captions and pictures."""


def write_benchmark_page(
    path: Path,
    results: Results,
    samples: Sequence[Sample],
    entries: Sequence[Entry],
    columns: Mapping[str, Columns],
    progress: bool,
) -> None:
    """`columns` is by entry."""
    metric = next(m for m in _RANKED_BY if any(m in own for own in columns.values()))
    ranked = {name: own[metric] for name, own in columns.items() if metric in own}
    sign = 1 if METRICS[metric].higher_is_better else -1
    worst = _worst([sign * values for values in ranked.values()], samples)

    def case(index: int) -> Case:
        answers = {
            f"{entry.name}: {ranked[entry.name][index]:.{METRICS[metric].decimals}f}": entry.answers[index]
            for entry in entries
            if entry.name in ranked
        }
        return _case(Scorer(samples[index], results.protocol), answers)

    write_page(
        path,
        "benchmark.html",
        results=results,
        tables=list(tables_of(results)),
        charts=[_spread(m, columns) for m in METRICS if any(m in own for own in columns.values())],
        ranked_by=METRICS[metric].title,
        cases=progress_bar("Worst cases", progress, map(case, worst), total=len(worst), delay=1, leave=False),
    )


def _case(scorer: Scorer, answers: Mapping[str, Answer]) -> Case:
    """The truth beside the `answers`, which are by caption. An illuminant is shown by its white balance."""
    sample = scorer.sample

    def picture(answer: Answer) -> NDArray:
        if sample.target and (answer.picture or answer.baseline):
            return scorer.prediction(answer)
        return classical_render(sample, scorer.planes, answer.illuminant)

    if sample.target:
        truth = "Target", _shown(scorer.target, sample)
    else:
        truth = "True illuminant", _shown(picture(Answer(illuminant=sample.row["illuminant"])), sample)
    panels = [(caption, _shown(picture(answer), sample)) for caption, answer in answers.items()]
    return Case(sample.name, [truth, *panels])


def _worst(goodness: list[NDArray], samples: Sequence[Sample]) -> list[int]:
    """Each entry's worst samples in turn. A capture's crops look alike, so it gives two at most."""
    chosen: list[int] = []
    for rank in zip(*(np.argsort(values)[: np.isfinite(values).sum()] for values in goodness), strict=True):
        for index in rank:
            siblings = sum(samples[other].capture == samples[index].capture for other in chosen)
            if index not in chosen and siblings < 2:
                chosen.append(index)
            if len(chosen) == _WORST[samples[0].manifest]:
                return chosen
    return chosen


def _shown(picture: NDArray, sample: Sample) -> NDArray:
    small = quantised(shrink(picture, _LONGEST_PX))
    return small if sample.is_frame else upright(small, sample.camera.get("orientation") or 1)


def _spread(metric: str, columns: Mapping[str, Columns]) -> Chart:
    shares = np.linspace(0, 100, 101)
    series = [
        Series(name, np.nanpercentile(own[metric], shares), shares)
        for name, own in columns.items()
        if metric in own
    ]
    return Chart(METRICS[metric].title, "Score", "Samples at or under it, %", series)
