"""The pictures of the verdict's page: a RAW, its target, and the two overlaid."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import cv2
import numpy as np
from numpy.typing import NDArray

from ispw_tools.align.features import shrink
from ispw_tools.align.warp import eight_bit
from ispw_tools.errors import SourceError
from ispw_tools.isp.colour import gray_world, render_srgb
from ispw_tools.isp.mosaic import cell_rgb
from ispw_tools.isp.orientation import upright
from ispw_tools.validate.findings import Case, Examined, Finding
from ispw_tools.validate.reading import read_pair

_SIDE_PX, _ZOOM_CELLS = 320, 48
_MOST_FIGURES, _FIGURES_A_FAULT = 12, 4


@dataclass(frozen=True)
class Figure:
    caption: str
    pictures: dict[str, NDArray[np.uint8]]


Figures = dict[str, list[Figure]]
Each = Callable[[Callable, Sequence, str], list]
"""Maps a function over items, in their order, under a label."""


def draw_figures(findings: Sequence[Finding], examined: Sequence[Examined], each: Each) -> Figures:
    """A few of each finding's cases, and under "passed" a few other captures."""
    found = {finding.check: cases for finding in findings if (cases := finding.faults + finding.doubts)}
    share = min(_FIGURES_A_FAULT, max(_MOST_FIGURES // max(len(found), 1), 1))
    named = {case.shot.capture for cases in found.values() for case in cases}
    passed = {shot.capture: Case(shot, seen) for shot, seen in examined if shot.capture not in named}
    shown = [
        (key, case)
        for key, cases in (found | {"passed": [*passed.values()]}).items()
        for case in cases[:share]
    ]
    figures: Figures = defaultdict(list)
    for (key, _), figure in zip(shown, each(_figure, [case for _, case in shown], "Pictures"), strict=True):
        if isinstance(figure, Figure):
            figures[key].append(figure)
    return figures


def _figure(case: Case) -> Figure | None:
    shot, seen = case.shot, case.seen
    choice = [
        sample for sample in shot.samples if sample.id in (case.samples or seen.matches)
    ] or shot.samples
    try:
        pair = read_pair(choice[len(choice) // 2])
    except SourceError:
        return None  # its case says so
    camera, camera_rgb = shot.camera, cell_rgb(pair.sample.normalised(pair.planes_dn))
    small = shrink(camera_rgb, _SIDE_PX)
    light = camera.get("illuminant") or camera.get("neutral") or gray_world(small)
    # One gain for the capture, whatever the target's, so that a stray exposure shows.
    gain = 0.7 / 2 ** (seen.highlights_ev or 0)
    rendered = partial(render_srgb, neutral=light, matrix=camera.get("srgb_from_camera"), gain=gain)
    pictures = {"RAW as labelled": rendered(small)}
    if pair.target is not None:
        target = eight_bit(pair.target)
        part = _busiest(target)
        pictures["target"] = shrink(target, _SIDE_PX)
        pictures["overlaid, close up"] = _overlaid(rendered(camera_rgb[part]), target[part])
    turned = {title: upright(picture, camera.get("orientation") or 1) for title, picture in pictures.items()}
    return Figure(": ".join(filter(None, (shot.name, case.words))), turned)


def _busiest(target: NDArray) -> tuple[slice, slice]:
    coarse = shrink(target[..., 1], 80)
    busy = cv2.blur(np.abs(cv2.Laplacian(coarse, cv2.CV_32F)), (15, 15))
    centre = np.multiply(cv2.minMaxLoc(busy)[3], target.shape[1] / coarse.shape[1])
    last = np.maximum(np.subtract(target.shape[1::-1], _ZOOM_CELLS), 0)
    x, y = np.clip(centre - _ZOOM_CELLS / 2, 0, last).astype(int)
    return np.s_[y : y + _ZOOM_CELLS, x : x + _ZOOM_CELLS]


def _overlaid(render: NDArray, target: NDArray) -> NDArray:
    """Enlarged, the RAW's render in green and the target in magenta: grey where they agree."""
    raw, shown = (cv2.equalizeHist(cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY)) for picture in (render, target))
    return cv2.resize(np.dstack([shown, raw, shown]), None, fx=5, fy=5, interpolation=cv2.INTER_CUBIC)
