"""`CropDataset`: RAW crops and their targets, for torch."""

from collections.abc import Collection
from pathlib import Path

import numpy as np
import torch

from ispw_tools.dataset.decisions import REVIEW
from ispw_tools.dataset.folder import Row
from ispw_tools.isp.orientation import Box
from ispw_tools.metrics import unit_range
from ispw_tools.training.inputs import Sensor, as_shot_gains, coordinates, stored_shading
from ispw_tools.training.samples import Arrays, Sample, Samples, as_tensors

_CROP_COLUMNS = ["capture_id", "x", "y", "ev", "split", "raw_path", "target_path", "mask_path"]
_HASHES = ["raw_sha256", "target_sha256"]
_CAPTURE_COLUMNS = [
    *("capture_id", "width", "height", "black_dn", "white_dn", "shading"),
    *("neutral", "srgb_from_camera", "orientation", "raw_iso", "raw_exposure_s", "brightness"),
]


class CropDataset(Samples):
    """The kept crops of one split, or of all with `split=None`. A sample is a dict of float32 tensors:

    - `raw`: 4×h×w, R, G, G, B, with black at 0 and white at 1, unclipped;
    - `target`: 3×2h×2w encoded sRGB from 0 to 1, and `mask`: 1×2h×2w, 1 where it can be trusted;
    - `coords`: 2×h×w, x and y from −1 to 1 over the frame, or over the crop if its place is unknown;
    - `as_shot`: 4×1×1 gains that would level `raw` by its frame's white balance and brightness;
    - `metadata`: plain values that `DataLoader` can batch. Unknown ones are "", −1 or NaN.

    `shading` applies the RAW's lens-shading gains where it has any. `captures` keeps only those ids.
    `whole` serves the frames of `build-crops --whole` instead of crops. `cache` keeps decoded pictures
    on disk: in a temporary folder, in the folder given, or (False) not at all.
    """

    kind = "crops"

    def __init__(
        self,
        dataset: str | Path,
        split: str | None = "train",
        *,
        shading: bool = False,
        captures: Collection[str] | None = None,
        whole: bool = False,
        cache: bool | str | Path = True,
    ) -> None:
        super().__init__(dataset, split, cache)
        self.shading, self._id = shading, "whole_id" if whole else "crop_id"
        columns = [self._id, *_CROP_COLUMNS, *_HASHES]
        if whole:
            reviews = self.folder.decisions.values(REVIEW)
            rows = [
                row for row in self.folder.rows("wholes", columns) if reviews.get(row["capture_id"], True)
            ]
            self._choose(rows, captures, "whole frames")
        else:
            crops = self.folder.table("crops", [*columns, "kept"])
            self._choose(crops.filter(crops["kept"]).to_pylist(), captures, "kept crops")
        self._captures = {row["capture_id"]: row for row in self.folder.rows("captures", _CAPTURE_COLUMNS)}

    def __getitem__(self, index: int) -> Sample:
        row = self.rows[index]
        capture = self._capture(row)
        metadata = {
            "crop_id": row[self._id],
            "capture_id": row["capture_id"] or "",
            "x": _known(row["x"], -1),
            "y": _known(row["y"], -1),
            "ev": _known(row["ev"], np.nan),
            "iso": _known(capture.get("raw_iso"), np.nan),
            "exposure_s": _known(capture.get("raw_exposure_s"), np.nan),
            "orientation": capture.get("orientation") or 1,
            "neutral": _tensor(capture.get("neutral") or [np.nan] * 3),
            "srgb_from_camera": _tensor(capture.get("srgb_from_camera") or [np.nan] * 9).view(3, 3),
        }
        return as_tensors(self.window(index)) | {"metadata": metadata}

    def size(self, index: int) -> tuple[int, int]:
        _, height, width = self._picture(self.rows[index]["raw_path"], 1).shape
        return width // 2 * 2, height // 2 * 2

    def window(self, index: int, box: Box | None = None) -> Arrays:
        """A sample's arrays, or a box of them whose corner and sides are even."""
        row = self.rows[index]
        capture, mosaic = self._capture(row), self._picture(row["raw_path"], 1)[0]
        size = (mosaic.shape[1], mosaic.shape[0])
        x, y, width, height = box or (0, 0, size[0] // 2 * 2, size[1] // 2 * 2)
        part = np.s_[..., y : y + height, x : x + width]
        frame_size, shading = size, None
        if row["x"] is not None and capture.get("width"):
            x, y, frame_size = x + row["x"], y + row["y"], (capture["width"], capture["height"])
            shading = stored_shading(capture["shading"]) if self.shading else None
        sensor = Sensor(frame_size, "RGGB", capture["black_dn"], capture["white_dn"], shading)
        if row["mask_path"]:
            mask = (self._picture(row["mask_path"], 1, size)[part] > 127).astype(np.float32)
        else:
            mask = np.ones((1, height, width), np.float32)
        return {
            "raw": sensor.planes(mosaic[part], x, y),
            "target": unit_range(self._picture(row["target_path"], 3, size)[part]),
            "mask": mask,
            "coords": coordinates((x, y, width, height), frame_size),
            "as_shot": as_shot_gains(capture.get("neutral"), capture.get("brightness")),
        }

    @property
    def knows_light(self) -> bool:
        """Whether any capture records its white balance or brightness. Imported ones do not."""
        return any(capture["neutral"] or capture["brightness"] for capture in self._captures.values())

    def _capture(self, row: Row) -> Row:
        return self._captures.get(row["capture_id"]) or self.folder.info["imported"]


def _known(value: float | None, otherwise: float) -> float:
    return otherwise if value is None else value


def _tensor(values: list[float]) -> torch.Tensor:
    return torch.from_numpy(np.array(values, np.float32))
