"""report.html of a crop dataset. It reads the dataset alone, a batch of rows at a time."""

from array import array
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from ispw_tools.align.geometry import corners, project
from ispw_tools.dataset.folder import DatasetFolder, Row
from ispw_tools.dataset.png import encode_jpeg, read_picture
from ispw_tools.dataset.samples import COLOUR_COLUMNS, render_like
from ispw_tools.dataset.summary import CropSummary
from ispw_tools.errors import SourceError
from ispw_tools.isp.orientation import upright, upright_from_stored, upright_size
from ispw_tools.report.page import write_page
from ispw_tools.report.plots import Chart, histogram

_BINS = {"ncc": np.linspace(0, 1, 51), "misalignment_px": np.linspace(0, 4, 81)}
_PAIRS = 6
_FEW_CAPTURES = 200
"""More captures than this get half-size pictures, to keep the page small."""
_CAPTURE_COLUMNS = [
    *("capture_id", "status", "detail", "raw_source", "target_source", "paired_by", "ev", "scale", "split"),
    *("width", "height", "orientation", "target_width", "target_height", "target_orientation"),
    *("homography", "preview_path", *COLOUR_COLUMNS),
]


@dataclass
class _Tally:
    """One capture's crops."""

    kept: int = 0
    rejected: int = 0
    centres: tuple[array, array] = field(default_factory=lambda: (array("i"), array("i")))
    """x, y, x, y and so on: of the rejected crops, and of the kept ones."""


class _Crops:
    """What the page needs of the `crops` manifest."""

    def __init__(self, dataset: DatasetFolder) -> None:
        self.counts = {name: np.zeros((2, len(edges) - 1), int) for name, edges in _BINS.items()}
        self.tallies: dict[str, _Tally] = defaultdict(_Tally)
        self.extremes: dict[str, dict[str, tuple[float, Row]]] = {"best": {}, "worst": {}}
        columns = ["capture_id", "x", "y", "size", "kept", "sharpness", "raw_path", "target_path", *_BINS]
        for batch in dataset.batches("crops", columns):
            rows = batch.to_pylist()
            for name, edges in _BINS.items():
                for kept in (False, True):
                    values = [row[name] for row in rows if row["kept"] == kept and row[name] is not None]
                    self.counts[name][int(kept)] += np.histogram(np.clip(values, 0, edges[-1]), edges)[0]
            for row in rows:
                self._add(row)

    def _add(self, row: Row) -> None:
        tally = self.tallies[row["capture_id"]]
        tally.kept += row["kept"]
        tally.rejected += not row["kept"]
        if row["x"] is not None:
            tally.centres[row["kept"]].extend(row[axis] + row["size"] // 2 for axis in "xy")
        if row["kept"] and row["misalignment_px"] is not None:
            # A sharp crop shows good alignment best. Each capture offers one crop, so that the page is varied.
            merits = {
                "best": row["sharpness"] / (row["misalignment_px"] + 0.1),
                "worst": row["misalignment_px"],
            }
            for name, merit in merits.items():
                if merit > self.extremes[name].get(row["capture_id"], (-1,))[0]:
                    self.extremes[name][row["capture_id"]] = merit, row

    def chart(self, column: str, title: str, x_label: str) -> Chart:
        rejected, kept = self.counts[column]
        series = [histogram("kept", _BINS[column], kept), histogram("rejected", _BINS[column], rejected)]
        return Chart(title, x_label, "crops", series)


def write_crop_report(dataset: DatasetFolder, summary: CropSummary) -> Path:
    crops = _Crops(dataset)
    captures = {row["capture_id"]: row for row in dataset.rows("captures", _CAPTURE_COLUMNS)}
    shrink = 1 if len(captures) <= _FEW_CAPTURES else 0.5
    return write_page(
        summary.report,
        "crops.html",
        name=dataset.root.name,
        summary=summary,
        settings=dataset.info["settings"],
        charts=[
            crops.chart("ncc", "NCC", "zero-mean NCC; the first bar holds all below 0"),
            crops.chart("misalignment_px", "Misalignment", "pixels; the last bar holds all beyond"),
        ],
        pairs={name: list(_pairs(dataset, captures, found)) for name, found in crops.extremes.items()},
        cards=(_card(dataset, row, crops.tallies[key], shrink) for key, row in captures.items()),
    )


def _pairs(
    dataset: DatasetFolder, captures: dict[str, Row], found: dict[str, tuple[float, Row]]
) -> Iterator[Row]:
    for _, row in sorted(found.values(), key=lambda entry: -entry[0])[:_PAIRS]:
        capture = captures[row["capture_id"]]
        with suppress(SourceError):  # `verify` is the place to learn of a lost file
            target = read_picture(dataset.file(row["target_path"]))
            render = render_like(read_picture(dataset.file(row["raw_path"])), capture, target)
            pictures = [upright(picture, capture["orientation"] or 1) for picture in (render, target)]
            yield row | {"source": capture["raw_source"], "pictures": [*pictures, _checkered(*pictures)]}


def _checkered(first: NDArray, second: NDArray) -> NDArray:
    """Alternate squares of the two. An edge that steps between squares is misaligned."""
    y, x = np.indices(first.shape[:2], sparse=True)
    return np.where(((8 * y // len(first) + 8 * x // len(first)) % 2 == 0)[..., None], first, second)


def _card(dataset: DatasetFolder, capture: Row, tally: _Tally, shrink: float) -> Row:
    card = capture | {"tally": tally, "picture": None}
    role = "" if capture["raw_source"] else "target_"
    size, orientation = (capture[f"{role}width"], capture[f"{role}height"]), capture[f"{role}orientation"]
    if capture["preview_path"] and dataset.file(capture["preview_path"]).exists():
        preview = upright(read_picture(dataset.file(capture["preview_path"])), orientation)
        picture = cv2.resize(preview, None, fx=shrink, fy=shrink, interpolation=cv2.INTER_AREA)
        card |= {"picture": encode_jpeg(picture, 70), "size": upright_size(size, orientation), "overlap": []}
        card["turn"] = upright_from_stored(size, orientation)[:2].T.ravel().tolist()
        if capture["homography"]:
            mosaic_from_photo = np.linalg.inv(np.reshape(capture["homography"], (3, 3)))
            outline = project(mosaic_from_photo, corners((capture["target_width"], capture["target_height"])))
            card["overlap"] = outline.round().astype(int).ravel().tolist()
    return card
