"""The verdict as a page: each fault in pictures, what each check could judge, and the training."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from ispw_tools.align.features import shrink
from ispw_tools.align.warp import eight_bit
from ispw_tools.errors import SourceError
from ispw_tools.isp.colour import gray_world, render_srgb
from ispw_tools.isp.mosaic import cell_rgb
from ispw_tools.isp.orientation import upright
from ispw_tools.report.page import write_page
from ispw_tools.report.plots import Chart, Series
from ispw_tools.validate.evidence import Evidence
from ispw_tools.validate.findings import Case, Examined
from ispw_tools.validate.reading import read_pair
from ispw_tools.validate.results import Verdict

_SIDE_PX, _ZOOM_CELLS = 320, 48
_MOST_FIGURES, _FIGURES_A_FAULT = 12, 4


@dataclass(frozen=True)
class Figure:
    caption: str
    pictures: dict[str, NDArray[np.uint8]]


def write_verdict(verdict: Verdict, examined: Sequence[Examined], deadline: float) -> None:
    """Write the page to `verdict.report`, with the pictures that can be read by the deadline."""
    evidence = {id(shot): seen for shot, seen in examined}
    found = {
        finding.check: cases for finding in verdict.findings if (cases := finding.faults + finding.doubts)
    }
    share = min(_FIGURES_A_FAULT, max(_MOST_FIGURES // max(len(found), 1), 1))
    named = {case.shot.capture for cases in found.values() for case in cases}
    passed = {shot.capture: Case(shot, "", ()) for shot, _ in examined if shot.capture not in named}
    shown = {check: cases[:share] for check, cases in found.items()} | {"passed": [*passed.values()][:share]}
    write_page(
        verdict.report,
        "validate.html",
        verdict=verdict,
        figures={check: list(_figures(cases, evidence, deadline)) for check, cases in shown.items()},
        charts=list(_charts(verdict.learning.losses if verdict.learning else [])),
    )


def _figures(cases: list[Case], evidence: dict[int, Evidence], deadline: float) -> Iterator[Figure]:
    for case in cases:
        if time.time() > deadline:
            return
        shot, seen = case.shot, evidence[id(case.shot)]
        choice = [
            sample for sample in shot.samples if sample.id in (case.samples or seen.matches)
        ] or shot.samples
        try:
            pair = read_pair(choice[len(choice) // 2])
        except SourceError:
            continue  # its case says so
        camera, camera_rgb = shot.camera, cell_rgb(pair.planes())
        small = shrink(camera_rgb, _SIDE_PX)
        light = camera.get("illuminant") or camera.get("neutral") or gray_world(small)
        # One gain for the capture, whatever the target's, so that a stray exposure shows.
        gain = 0.7 / 2 ** (seen.highlights_ev or 0)
        pictures = {"RAW as labelled": render_srgb(small, light, camera.get("srgb_from_camera"), gain)}
        if pair.target is not None:
            target = eight_bit(pair.target)
            pictures |= {
                "target": shrink(target, _SIDE_PX),
                "overlaid, close up": _overlaid(camera_rgb, target),
            }
        orientation = camera.get("orientation") or 1
        turned = {title: upright(picture, orientation) for title, picture in pictures.items()}
        yield Figure(": ".join(filter(None, (shot.name, case.words))), turned)


def _overlaid(camera_rgb: NDArray, target: NDArray) -> NDArray:
    """The busiest part, the RAW in green and the target in magenta: grey where they agree."""
    coarse = shrink(target[..., 1], 80)
    busy = cv2.blur(np.abs(cv2.Laplacian(coarse, cv2.CV_32F)), (15, 15))
    centre = np.multiply(cv2.minMaxLoc(busy)[3], target.shape[1] / coarse.shape[1])
    x, y = np.clip(
        centre - _ZOOM_CELLS / 2, 0, np.maximum(np.subtract(target.shape[1::-1], _ZOOM_CELLS), 0)
    ).astype(int)
    raw, shown = (
        cv2.equalizeHist(
            cv2.normalize(
                picture[y:, x:, 1][:_ZOOM_CELLS, :_ZOOM_CELLS], None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U
            )
        )
        for picture in (np.sqrt(np.maximum(camera_rgb, 0)), target)
    )
    return cv2.resize(np.dstack([shown, raw, shown]), None, fx=5, fy=5, interpolation=cv2.INTER_CUBIC)


def _charts(losses: list[dict]) -> Iterator[Chart]:
    series = []
    for phase in dict.fromkeys(entry["phase"] for entry in losses):
        entries = [entry for entry in losses if entry["phase"] == phase]
        totals = np.array(
            [
                sum(value for name, value in entry.items() if name not in ("step", "phase"))
                for entry in entries
            ]
        )
        series.append(Series(phase, [entry["step"] for entry in entries], totals / max(totals[0], 1e-12)))
    if series:
        yield Chart("The loss of each phase", "step", "share of its first value", series)
