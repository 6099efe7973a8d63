"""`NightDataset`: labelled night frames, for torch."""

from collections.abc import Collection
from copy import copy
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ispw_tools.dataset.files import fingerprint
from ispw_tools.dataset.folder import Row
from ispw_tools.errors import UsageError
from ispw_tools.isp.mosaic import normalise
from ispw_tools.isp.orientation import Box, stored_box, upright, upright_size
from ispw_tools.metrics import unit_range
from ispw_tools.training.inputs import Floats, Sensor, shrunk, stored_shading
from ispw_tools.training.samples import Arrays, Sample, Samples, as_tensors

_IDENTITY = np.eye(3).ravel().tolist()


class NightDataset(Samples):
    """The labelled frames of one split, or of all with `split=None`. A sample is a dict of float32 tensors:

    - `raw`: 3×H×W camera RGB: denoised, scaled, corrected for lens shading, demosaiced and upright;
    - `illuminant`: R, G, B with green 1, and `srgb_from_camera`: 3×3, for balanced values;
    - `target`: 3×H×W encoded sRGB from 0 to 1, if `has_targets`;
    - `metadata`: plain values that `DataLoader` can batch.

    In a dataset with targets, frames whose target is missing or stale are left out, unless `targets` is
    False, which serves every frame with its illuminant alone. With `side`, frames are averaged down to
    squares of that side. `captures` and `cache` are as in `CropDataset`.
    """

    kind = "night"

    def __init__(
        self,
        dataset: str | Path,
        split: str | None = "train",
        *,
        side: int | None = None,
        targets: bool = True,
        captures: Collection[str] | None = None,
        cache: bool | str | Path = True,
    ) -> None:
        super().__init__(dataset, split, cache)
        if not self.folder.has("labels"):
            raise UsageError(
                f"{dataset} has no labels yet. Mark its frames, then run `ispw-tools night render`."
            )
        rows = self.folder.rows("labels")
        finished = [row for row in rows if row["target_path"] and not row["target_stale"]]
        self.side, self.has_targets = side, targets and bool(finished)
        self._choose(finished if self.has_targets else rows, captures, "labelled frames")

    def __getitem__(self, index: int) -> Sample:
        row = self.rows[index]
        arrays = self.reduced(index, self.side) if self.side else self.window(index)
        names = ("capture_id", "raw_source", "illuminant_by", "target_by")
        return as_tensors(arrays) | {"metadata": {name: row[name] or "" for name in names}}

    def size(self, index: int) -> tuple[int, int]:
        return upright_size(self._stored_size(self.rows[index]), _orientation(self.rows[index]))

    def window(self, index: int, box: Box | None = None) -> Arrays:
        """A frame's arrays at full size, or any box of them."""
        row = self.rows[index]
        x, y, width, height = box = box or (0, 0, *self.size(index))
        camera_rgb = self._camera_rgb(row, stored_box(box, self._stored_size(row), _orientation(row)))
        arrays = {"raw": _upright(camera_rgb, row), **_colour_labels(row)}
        if self.has_targets:
            arrays["target"] = unit_range(self._target(index)[:, y : y + height, x : x + width])
        return arrays

    def reduced(self, index: int, side: int) -> Arrays:
        """A whole frame's arrays, averaged down to a square."""
        row = self.rows[index]
        # Read past the cache, which a frame that is only ever wanted small should not fill.
        uncached = copy(self)
        uncached.cache = None

        def small_raw() -> Floats:
            return _upright(shrunk(uncached._camera_rgb(row), (side, side)), row)

        def small_target() -> Floats:
            return unit_range(shrunk(uncached._target(index), (side, side)))

        sources = {"raw": (_input_path(row), small_raw)}
        if self.has_targets:
            sources["target"] = (row["target_path"], small_target)
        recipe = (side, fingerprint(row, self.folder.info.get("imported")))
        return _colour_labels(row) | {
            name: np.array(self.cache.derived(self.folder.file(path), recipe, make)) if self.cache else make()
            for name, (path, make) in sources.items()
        }

    def _target(self, index: int) -> NDArray:
        return self._picture(self.rows[index]["target_path"], 3, self.size(index))

    def _stored_size(self, row: Row) -> tuple[int, int]:
        if row["width"]:
            return row["width"], row["height"]
        _, height, width = self._picture(_input_path(row), 1 if row["denoised_path"] else 3).shape
        return width, height

    def _camera_rgb(self, row: Row, box: Box | None = None) -> Floats:
        """(3, H, W) of the frame as it is stored, or of a box of that."""
        size = self._stored_size(row)
        x, y, width, height = box = box or (0, 0, *size)
        if row["denoised_path"]:
            sensor = Sensor(
                size, row["cfa"], row["black_dn"], row["white_dn"], stored_shading(row["shading"])
            )
            rgb = sensor.camera_rgb(self._picture(row["denoised_path"], 1, size)[0], box).transpose(2, 0, 1)
        else:
            values = self._picture(row["camera_rgb_path"], 3, size)[:, y : y + height, x : x + width]
            rgb = normalise(values, np.take(row["black_dn"], [0, 1, 3]), row["white_dn"])
        # A calibration target in the corner would give the answer away.
        if corner := self.folder.info.get("imported", {}).get("hidden_from_xy"):
            rgb[:, max(corner[1] - y, 0) :, max(corner[0] - x, 0) :] = 0
        return rgb


def _orientation(row: Row) -> int:
    return row["orientation"] or 1


def _upright(planes: Floats, row: Row) -> Floats:
    return np.stack([upright(plane, _orientation(row)) for plane in planes])


def _input_path(row: Row) -> str:
    return row["denoised_path"] or row["camera_rgb_path"]


def _colour_labels(row: Row) -> Arrays:
    return {
        "illuminant": np.array(row["illuminant"] or [np.nan] * 3, np.float32),
        "srgb_from_camera": np.array(row["srgb_from_camera"] or _IDENTITY, np.float32).reshape(3, 3),
    }
