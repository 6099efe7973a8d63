"""The benchmark's page: its tables, the spread of scores, and the worst cases side by side."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from ispw_tools.benchmark.baseline import render_sample
from ispw_tools.benchmark.entries import Entry
from ispw_tools.benchmark.protocols import METRICS, quantised
from ispw_tools.benchmark.results import Results
from ispw_tools.benchmark.samples import Sample
from ispw_tools.benchmark.scoring import Scorer
from ispw_tools.benchmark.tables import tables_of
from ispw_tools.isp.orientation import upright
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
    columns: Mapping[str, Mapping[str, NDArray]],
) -> None:
    """`columns` holds each entry's values by metric, in the samples' order."""
    metric = next(m for m in _RANKED_BY if any(m in own for own in columns.values()))
    ranked = {name: own[metric] for name, own in columns.items() if metric in own}
    sign = 1 if METRICS[metric].higher_is_better else -1

    def cases() -> Iterator[Case]:
        for index in _worst([sign * values for values in ranked.values()], samples):
            scorer = Scorer(samples[index], results.protocol)
            panels = [("Target", scorer.target)] if scorer.sample.target else []
            for entry in (entry for entry in entries if entry.name in ranked):
                answer = entry.answers[index]
                if scorer.sample.target and (answer.picture or answer.baseline):
                    picture = scorer.prediction(answer)
                else:
                    picture = _balanced(scorer, answer.illuminant)
                panels.append(
                    (f"{entry.name}: {ranked[entry.name][index]:.{METRICS[metric].decimals}f}", picture)
                )
            if not scorer.sample.target:
                panels.insert(0, ("True illuminant", _balanced(scorer, scorer.sample.row["illuminant"])))
            yield Case(
                scorer.sample.name, [(text, _shown(picture, scorer.sample)) for text, picture in panels]
            )

    write_page(
        path,
        "benchmark.html",
        results=results,
        tables=list(tables_of(results)),
        charts=[_spread(m, columns) for m in METRICS if any(m in own for own in columns.values())],
        ranked_by=METRICS[metric].title,
        cases=cases(),
    )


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


def _balanced(scorer: Scorer, light: Sequence[float] | None) -> NDArray:
    sample = scorer.sample
    return render_sample(replace(sample, camera=sample.camera | {"neutral": light}), scorer.planes)


def _shown(picture: NDArray, sample: Sample) -> NDArray:
    scale = min(1, _LONGEST_PX / max(picture.shape))
    small = cv2.resize(quantised(picture), None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    return small if sample.is_frame else upright(small, sample.camera.get("orientation") or 1)


def _spread(metric: str, columns: Mapping[str, Mapping[str, NDArray]]) -> Chart:
    shares = np.linspace(0, 100, 101)
    series = [
        Series(name, np.nanpercentile(own[metric], shares), shares)
        for name, own in columns.items()
        if metric in own
    ]
    return Chart(METRICS[metric].title, "Score", "Samples at or under it, %", series)
