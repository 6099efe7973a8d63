"""Score a crop dataset against a simulated rig's truth, from its pixels alone."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import pyarrow.parquet as pq
from numpy.typing import NDArray

from ispw_tools.camera.raw import read_raw
from ispw_tools.dataset.pictures import read_picture
from ispw_tools.simulate.rig import RigShoot

GOOD_PX, BAD_PX = 0.5, 3.0


@dataclass(frozen=True)
class CropScores:
    """An entry for each kept crop that was scored."""

    error_px: NDArray[np.float64]
    """NaN where over half of the crop is another scene."""
    stated_px: NDArray[np.float64]
    """The dataset's own `misalignment_px`, or NaN."""
    pairing_faults: int
    raw_faults: int
    """RAW crops that are not the mosaic's values, or do not start on red."""

    @property
    def good(self) -> int:
        return int((self.error_px < GOOD_PX).sum())

    @property
    def bad(self) -> int:
        return int((~(self.error_px <= BAD_PX)).sum())

    @property
    def mean_px(self) -> float:
        return float(np.nanmean(self.error_px))


def visible_shift_px(ideal: NDArray, stored: NDArray, counted: NDArray[np.bool_]) -> float:
    """The mean distance between two RGB pictures over the `counted` pixels, weighted by gradient."""
    first, second = (cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY) for picture in (ideal, stored))
    tracker = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    distance = cv2.magnitude(*cv2.split(tracker.calc(first, second, np.empty(0, np.float32))))
    gradient = cv2.magnitude(cv2.Sobel(first, cv2.CV_32F, 1, 0), cv2.Sobel(first, cv2.CV_32F, 0, 1))
    return float(np.average(distance, weights=gradient * counted + 1e-6))


def score_crops(shoot: RigShoot, dataset: Path, every: int = 1) -> CropScores:
    """Score each `every`-th kept EV 0 crop. Only the manifests' fixed columns are needed."""
    captures, crops = (
        pq.read_table(dataset / "manifests" / f"{name}.parquet") for name in ("captures", "crops")
    )
    paired = {
        (row["raw_source"], row["target_source"]): row["capture_id"]
        for row in captures.to_pylist()
        if row["raw_source"] and row["target_source"]
    }
    truths = {(capture.raw.name, capture.photos[0].name): capture for capture in shoot.captures}
    kept = [row for row in crops.to_pylist() if row["kept"] and not row.get("ev")][::every]
    errors, stated, raw_faults = [], [], 0
    for pair in sorted(paired.keys() & truths.keys()):
        capture = truths[pair]
        (ideal, seen), mosaic = capture.truth(), read_raw(capture.raw).mosaic_dn
        for row in (row for row in kept if row["capture_id"] == paired[pair]):
            raw, target = (read_picture(dataset / row[column]) for column in ("raw_path", "target_path"))
            window = np.s_[row["y"] : row["y"] + len(raw), row["x"] : row["x"] + len(raw)]
            on_red = capture.cfa[row["y"] % 2 * 2 + row["x"] % 2] == "R"
            raw_faults += not (on_red and np.array_equal(raw, mosaic[window]))
            shared = seen[window].mean() >= 0.5
            errors.append(visible_shift_px(ideal[window], target, seen[window]) if shared else np.nan)
            stated.append(row.get("misalignment_px", np.nan))
    return CropScores(np.array(errors), np.array(stated), len(paired.keys() ^ truths.keys()), raw_faults)
