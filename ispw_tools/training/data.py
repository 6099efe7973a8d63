"""The torch Datasets: `CropDataset` for RAW and target crops, `NightDataset` for labelled night frames."""

import json
from collections import Counter
from collections.abc import Collection
from copy import copy
from functools import lru_cache
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import Dataset

from ispw_tools.dataset.decisions import REVIEW
from ispw_tools.dataset.files import fingerprint
from ispw_tools.dataset.folder import Kind, Row, open_dataset
from ispw_tools.dataset.pictures import read_picture
from ispw_tools.errors import SourceError, UsageError
from ispw_tools.isp.mosaic import normalise
from ispw_tools.isp.orientation import Box, stored_box, upright, upright_size
from ispw_tools.isp.shading import Shading
from ispw_tools.training.cache import PictureCache, channels_first
from ispw_tools.training.inputs import Floats, Sensor, as_shot_gains, coordinates, shrunk

Sample = dict[str, Any]
Arrays = dict[str, Floats]

_IDENTITY = np.eye(3).ravel().tolist()
_CROP_COLUMNS = ["capture_id", "x", "y", "ev", "split", "raw_path", "target_path", "mask_path"]
_HASHES = ["raw_sha256", "target_sha256"]
_CAPTURE_COLUMNS = [
    *("capture_id", "width", "height", "black_dn", "white_dn", "shading"),
    *("neutral", "srgb_from_camera", "orientation", "raw_iso", "raw_exposure_s", "brightness"),
]


class Samples(Dataset[Sample]):
    """What both Datasets share. `rows` holds each sample's manifest row, and `folder` the dataset."""

    kind: ClassVar[Kind]
    rows: list[Row]

    def __init__(self, path: str | Path, split: str | None, cache: bool | Path) -> None:
        self.folder, self.split = open_dataset(path, self.kind), split
        self.cache = PictureCache(None if cache is True else Path(cache)) if cache else None

    def __len__(self) -> int:
        return len(self.rows)

    def size(self, index: int) -> tuple[int, int]:
        """A sample's (width, height) in target pixels."""
        raise NotImplementedError

    def fingerprint(self) -> str:
        """Changes when the samples do, but not when the dataset is moved."""
        return fingerprint([[row[name] for name in sorted(row)] for row in self.rows])

    def _choose(self, rows: list[Row], captures: Collection[str] | None, what: str) -> None:
        self.splits = Counter(row["split"] for row in rows)
        self.rows = [
            row
            for row in rows
            if self.split in (None, row["split"]) and (captures is None or row["capture_id"] in captures)
        ]
        if self.rows:
            return
        root = self.folder.root
        if not rows:
            raise UsageError(f"{root} has no {what}. Its report says why; add to it, then try again.")
        if captures is not None:
            raise UsageError(f"{root} has no {what} of the captures asked for. Name others.")
        found = ", ".join(f"{count} in {split or 'no split'}" for split, count in self.splits.items())
        raise UsageError(
            f"The {self.split} split of {root} is empty: its {what} are {found}. Name another split, or "
            "deal them again with `ispw-tools split`."
        )

    def _picture(self, relative: str, channels: int, size: tuple[int, int] | None = None) -> NDArray:
        """(H, W) for one channel and (C, H, W) for more, checked against the (width, height) if given."""
        path = self.folder.file(relative)
        picture = self.cache.picture(path) if self.cache else channels_first(read_picture(path))
        found = len(picture) if picture.ndim == 3 else 1
        if found != channels:
            raise SourceError(
                path, f"has {found} channels and should have {channels}. Restore or rebuild it."
            )
        if size and picture.shape[-2:] != size[::-1]:
            sides = f"{picture.shape[-1]}×{picture.shape[-2]} and should be {size[0]}×{size[1]}"
            raise SourceError(path, f"is {sides}. Restore or rebuild it.")
        return picture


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
        path: str | Path,
        split: str | None = "train",
        *,
        shading: bool = False,
        captures: Collection[str] | None = None,
        whole: bool = False,
        cache: bool | Path = True,
    ) -> None:
        super().__init__(path, split, cache)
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
        return _tensors(self.window(index)) | {"metadata": metadata}

    def size(self, index: int) -> tuple[int, int]:
        height, width = self._picture(self.rows[index]["raw_path"], 1).shape
        return width // 2 * 2, height // 2 * 2

    def window(self, index: int, box: Box | None = None) -> Arrays:
        """A sample's arrays, or a box of them whose corner and sides are even."""
        row = self.rows[index]
        capture, mosaic = self._capture(row), self._picture(row["raw_path"], 1)
        size = (mosaic.shape[1], mosaic.shape[0])
        x, y, width, height = box or (0, 0, size[0] // 2 * 2, size[1] // 2 * 2)
        part = np.s_[..., y : y + height, x : x + width]
        frame_size, shading = size, None
        if row["x"] is not None and capture.get("width"):
            x, y, frame_size = x + row["x"], y + row["y"], (capture["width"], capture["height"])
            shading = _shading(capture["shading"]) if self.shading else None
        sensor = Sensor(frame_size, "RGGB", capture["black_dn"], capture["white_dn"], shading)
        if row["mask_path"]:
            mask = (self._picture(row["mask_path"], 1, size)[part][None] > 127).astype(np.float32)
        else:
            mask = np.ones((1, height, width), np.float32)
        return {
            "raw": sensor.planes(mosaic[part], x, y),
            "target": _unit(self._picture(row["target_path"], 3, size)[part]),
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
        path: str | Path,
        split: str | None = "train",
        *,
        side: int | None = None,
        targets: bool = True,
        captures: Collection[str] | None = None,
        cache: bool | Path = True,
    ) -> None:
        super().__init__(path, split, cache)
        if not self.folder.has("labels"):
            raise UsageError(
                f"{path} has no labels yet. Mark its frames, then run `ispw-tools night render`."
            )
        rows = self.folder.rows("labels")
        finished = [row for row in rows if row["target_path"] and not row["target_stale"]]
        self.side, self.has_targets = side, targets and bool(finished)
        self._choose(finished if self.has_targets else rows, captures, "labelled frames")

    def __getitem__(self, index: int) -> Sample:
        row = self.rows[index]
        arrays = self.reduced(index, self.side) if self.side else self.window(index)
        names = ("capture_id", "raw_source", "illuminant_by", "target_by")
        return _tensors(arrays) | {"metadata": {name: row[name] or "" for name in names}}

    def size(self, index: int) -> tuple[int, int]:
        return upright_size(self._stored_size(self.rows[index]), self.rows[index]["orientation"] or 1)

    def window(self, index: int, box: Box | None = None) -> Arrays:
        """A frame's arrays at full size, or any box of them."""
        row = self.rows[index]
        x, y, width, height = box = box or (0, 0, *self.size(index))
        arrays = {"raw": self._camera_rgb(row, box), **_colour_labels(row)}
        if self.has_targets:
            target = self._picture(row["target_path"], 3, self.size(index))
            arrays["target"] = _unit(target[:, y : y + height, x : x + width])
        return arrays

    def reduced(self, index: int, side: int) -> Arrays:
        """A whole frame's arrays, averaged down to a square."""
        row = self.rows[index]

        def shrink_frame() -> NDArray:
            # Read past the cache, which a frame that is only ever wanted small should not fill.
            uncached = copy(self)
            uncached.cache = None
            frame = uncached.window(index)
            return np.stack([shrunk(frame[name], (side, side)) for name in names])

        names = ["raw", "target"] if self.has_targets else ["raw"]
        if self.cache:
            key = (side, self.has_targets, fingerprint(row, self.folder.info.get("imported")))
            pictures = np.array(self.cache.derived(self.folder.file(_input_path(row)), key, shrink_frame))
        else:
            pictures = shrink_frame()
        return dict(zip(names, pictures, strict=True)) | _colour_labels(row)

    def _stored_size(self, row: Row) -> tuple[int, int]:
        if row["width"]:
            return row["width"], row["height"]
        height, width = self._picture(_input_path(row), 1 if row["denoised_path"] else 3).shape[-2:]
        return width, height

    def _camera_rgb(self, row: Row, box: Box) -> Floats:
        size, orientation = self._stored_size(row), row["orientation"] or 1
        x, y, width, height = box = stored_box(box, size, orientation)
        if row["denoised_path"]:
            sensor = Sensor(size, row["cfa"], row["black_dn"], row["white_dn"], _shading(row["shading"]))
            rgb = sensor.camera_rgb(self._picture(row["denoised_path"], 1, size), box)
        else:
            values = self._picture(row["camera_rgb_path"], 3, size)[:, y : y + height, x : x + width]
            rgb = normalise(values, np.take(row["black_dn"], [0, 1, 3]), row["white_dn"]).transpose(1, 2, 0)
        if corner := self.folder.info.get("imported", {}).get("hidden_from_xy"):
            rgb[max(corner[1] - y, 0) :, max(corner[0] - x, 0) :] = (
                0  # a calibration target gives the answer away
            )
        return channels_first(upright(rgb, orientation))


def _input_path(row: Row) -> str:
    return row["denoised_path"] or row["camera_rgb_path"]


def _colour_labels(row: Row) -> Arrays:
    return {
        "illuminant": np.array(row["illuminant"] or [np.nan] * 3, np.float32),
        "srgb_from_camera": np.array(row["srgb_from_camera"] or _IDENTITY, np.float32).reshape(3, 3),
    }


@lru_cache(maxsize=1024)
def _shading(text: str | None) -> Shading | None:
    return Shading.from_dict(json.loads(text)) if text else None


def _unit(picture: NDArray) -> Floats:
    return np.divide(picture, np.iinfo(picture.dtype).max, dtype=np.float32)


def _known(value: float | None, otherwise: float) -> float:
    return otherwise if value is None else value


def _tensor(values: list[float]) -> torch.Tensor:
    return torch.from_numpy(np.array(values, np.float32))


def _tensors(arrays: Arrays) -> Sample:
    return {name: torch.from_numpy(array) for name, array in arrays.items()}
