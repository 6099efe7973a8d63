"""The samples of one split, in one form for crops, whole frames and night frames."""

import json
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ispw_tools.benchmark.predictions import prediction_names
from ispw_tools.dataset.decisions import REVIEW
from ispw_tools.dataset.folder import LINKED, DatasetFolder, Row
from ispw_tools.dataset.pictures import read_picture
from ispw_tools.dataset.schemas import schema_of
from ispw_tools.dataset.summary import SPLITS, value_counts
from ispw_tools.errors import DatasetError, SourceError, UsageError
from ispw_tools.isp.mosaic import normalise
from ispw_tools.isp.shading import Shading
from ispw_tools.training.inputs import Sensor

_CAMERA = ("black_dn", "white_dn", "clip_dn", "neutral", "srgb_from_camera", "shading", "brightness", "scene")


@dataclass(frozen=True)
class Sample:
    name: str
    """What its prediction is called."""
    manifest: str
    row: Row
    """Its row of that manifest."""
    camera: Row
    """The levels, colour and frame size of its capture, by the columns of `captures`; any may be absent."""
    raw: Path
    target: Path | None
    mask: Path | None

    @property
    def id(self) -> str:
        return self.row.get("crop_id") or self.row.get("whole_id") or self.row["capture_id"]

    @property
    def capture(self) -> str:
        """What is resampled: the capture, or the sample itself where that is not known."""
        return self.row["capture_id"] or self.id

    @property
    def is_frame(self) -> bool:
        """Whether it is a night frame."""
        return self.manifest == "labels"

    @property
    def is_aligned(self) -> bool:
        """A whole frame's target is densely aligned already, and a night frame's is its own RAW's render."""
        return self.manifest != "crops"

    def planes(self) -> NDArray[np.float32]:
        """(4, h, w), from 0 at black to 1 at white, after lens shading. An odd side is made even.

        A frame that came as camera RGB has one cell a pixel.
        """
        camera, picture = self.camera, read_picture(self.raw)
        if picture.ndim == 3 and self.row.get("camera_rgb_path"):
            planes = normalise(
                np.moveaxis(picture, 2, 0)[[0, 1, 1, 2]], camera["black_dn"], camera["white_dn"]
            )
        elif picture.ndim == 2:
            shading = Shading.from_dict(json.loads(camera["shading"])) if camera.get("shading") else None
            size = (camera.get("width") or 0, camera.get("height") or 0)  # only shading needs it
            sensor = Sensor(size, self.cfa, camera["black_dn"], camera["white_dn"], shading)
            even = np.pad(picture, [(0, side % 2) for side in picture.shape], "reflect")
            planes = sensor.planes(even, self.row.get("x") or 0, self.row.get("y") or 0)
        else:
            raise SourceError(self.raw, "is not a mosaic in one channel. Restore it or build it again.")
        if corner := camera.get("hidden_from_xy"):
            x, y = corner if picture.ndim == 3 else (corner[0] // 2, corner[1] // 2)
            planes[:, y:, x:] = 0
        return planes

    @property
    def cfa(self) -> str:
        return self.row.get("cfa") or "RGGB"


def sample_manifest(dataset: DatasetFolder, whole: bool) -> str:
    """The manifest that holds a dataset's samples, or with `whole` its whole frames, if they can be read."""
    if whole and not dataset.has("wholes"):
        raise UsageError(f"{dataset.root} has no whole frames. Drop --whole, or run build-crops --whole.")
    if dataset.kind == "night" and not dataset.has("labels"):
        raise UsageError(f"{dataset.root} has no labels yet. Mark it, then run `ispw-tools night render`.")
    if (linked := dataset.info["sources"].get(LINKED)) and not Path(linked).is_dir():
        raise DatasetError(f"{dataset.root} reads its pictures from {linked}, which is gone. Run relink.")
    return "wholes" if whole else "crops" if dataset.kind == "crops" else "labels"


def usable_batches(dataset: DatasetFolder, manifest: str) -> Iterator[pa.RecordBatch]:
    """The rows of crops, wholes or labels that may be scored or published.

    Only crops have the column `kept`, so for the others the reviews of whole captures are looked up.
    """
    usable = pc.field("split").isin(SPLITS)
    if manifest == "crops":
        usable &= pc.field("kept")
    else:
        rejected = [key for key, kept in dataset.decisions.values(REVIEW).items() if not kept]
        usable &= ~pc.field("capture_id").isin(pa.array(rejected, pa.string()))
    if manifest == "labels":
        usable &= ~pc.field("target_stale").isin([True])
    columns = [name for name in schema_of(manifest).names if name != "homography"]
    return (batch.filter(usable) for batch in dataset.batches(manifest, columns))


def stale_frames(dataset: DatasetFolder, splits: Collection[str] = SPLITS) -> int:
    """How many night frames are not usable because their edited target was made under another light."""
    labels = dataset.rows("labels", ["split", "target_stale"]) if dataset.kind == "night" else []
    return sum(bool(row["target_stale"]) for row in labels if row["split"] in splits)


def load_samples(dataset: DatasetFolder, split: str, whole: bool) -> list[Sample]:
    """The kept crops, whole frames or labelled frames of a split, in the manifest's order."""
    manifest = sample_manifest(dataset, whole)
    counts, rows = Counter[str](), []
    for batch in usable_batches(dataset, manifest):
        counts.update(value_counts(batch["split"]))
        rows += batch.filter(pc.field("split") == split).to_pylist()
    if not rows:
        others = ", ".join(f"{count:,} in {name}" for name, count in counts.items())
        remedy = f"It has {others}: choose one with --split." if others else "Build it to its end."
        raise UsageError(f"{dataset.root} has nothing in the split {split}. {remedy}")
    imported = dataset.info.get("imported", {})
    cameras = {
        row["capture_id"]: imported | row
        for row in dataset.rows("captures", ["capture_id", "width", "height", "orientation", *_CAMERA])
    }
    raws = [row.get("raw_path") or row["denoised_path"] or row["camera_rgb_path"] for row in rows]
    names = prediction_names([row["target_path"] or raw for row, raw in zip(rows, raws, strict=True)])
    return [
        Sample(
            name,
            manifest,
            row,
            # A label's own illuminant is the answer, so no neutral goes with a night frame.
            imported | row if manifest == "labels" else cameras.get(row["capture_id"], imported),
            dataset.file(raw),
            row["target_path"] and dataset.file(row["target_path"]),
            row.get("mask_path") and dataset.file(row["mask_path"]),
        )
        for name, row, raw in zip(names, rows, raws, strict=True)
    ]
