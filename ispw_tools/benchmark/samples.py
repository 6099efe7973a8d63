"""The samples of one split, in one form for crops, whole frames and night frames."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from ispw_tools.benchmark.predictions import prediction_names
from ispw_tools.dataset.columns import coded
from ispw_tools.dataset.folder import DatasetFolder, Row
from ispw_tools.dataset.pictures import read_picture
from ispw_tools.dataset.usable import sample_manifest, usable_batches
from ispw_tools.errors import SourceError, UsageError
from ispw_tools.isp.mosaic import normalise, pack
from ispw_tools.isp.shading import Shading


@dataclass(frozen=True)
class Sample:
    name: str
    """What its prediction is called."""
    manifest: str
    row: Row
    """Its row of that manifest."""
    camera: Row
    """What its import, its row of `captures` and a night frame's label say. Any key may be absent."""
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

    @property
    def cfa(self) -> str:
        return self.row.get("cfa") or "RGGB"

    @property
    def cell_px(self) -> int:
        """The side of a 2×2 cell in the RAW's file: 2, or 1 where the RAW came as camera RGB."""
        return 1 if self.row.get("camera_rgb_path") else 2

    def read_raw(self) -> NDArray:
        """The mosaic, or the camera RGB, as it is stored."""
        picture = read_picture(self.raw)
        shaped = picture.ndim == (3 if self.cell_px == 1 else 2) and min(picture.shape[:2]) >= self.cell_px
        if not shaped or picture.dtype not in (np.uint8, np.uint16):
            raise SourceError(self.raw, "is not the RAW that the manifest describes. Restore or rebuild it.")
        return picture

    def packed(self, raw: NDArray) -> NDArray:
        """What `read_raw` gives, as (4, h, w) planes of R, G, G and B."""
        return np.moveaxis(raw, 2, 0)[[0, 1, 1, 2]] if self.cell_px == 1 else pack(raw, self.cfa)

    def normalised(self, planes_dn: NDArray) -> NDArray[np.float32]:
        """From 0 at black to 1 at white."""
        return normalise(planes_dn, self.camera["black_dn"], self.camera["white_dn"])

    def shading(self, height: int, width: int) -> NDArray[np.float32] | None:
        """The (4, height, width) lens-shading gains of its planes, if its camera has any."""
        if not self.camera.get("shading"):
            return None
        window = ((self.row.get("x") or 0) / 2, (self.row.get("y") or 0) / 2, width, height)
        frame = (self.camera["width"] // 2, self.camera["height"] // 2)
        return Shading.from_dict(json.loads(self.camera["shading"])).gains(frame, window)

    def planes(self) -> NDArray[np.float32]:
        """(4, h, w), normalised and after lens shading. A mosaic's odd side is made even."""
        raw = self.read_raw()
        if self.cell_px == 2:
            raw = np.pad(raw, [(0, side % 2) for side in raw.shape], "reflect")
        planes = self.normalised(self.packed(raw))
        if (gains := self.shading(*planes.shape[1:])) is not None:
            planes *= gains
        if corner := self.camera.get("hidden_from_xy"):
            planes[:, corner[1] // self.cell_px :, corner[0] // self.cell_px :] = 0
        return planes


def load_samples(dataset: DatasetFolder, split: str, whole: bool) -> list[Sample]:
    """The kept crops, whole frames or labelled frames of a split, in the manifest's order."""
    manifest = sample_manifest(dataset, whole)
    counts, rows = Counter[str](), []
    for batch in usable_batches(dataset, manifest):
        counts.update(coded(batch["split"]).tally())
        rows += batch.filter(pc.field("split") == split).to_pylist()
    if not rows:
        others = ", ".join(f"{count:,} in {name}" for name, count in counts.items())
        remedy = f"It has {others}: choose one with --split." if others else "Build it to its end."
        raise UsageError(f"{dataset.root} has nothing in the split {split}. {remedy}")
    return samples_of(dataset, manifest, rows)


def samples_of(dataset: DatasetFolder, manifest: str, rows: Sequence[Row]) -> list[Sample]:
    """These rows of a manifest, each with its files and its camera."""
    imported, ids = dataset.info.get("imported", {}), {row["capture_id"] for row in rows}
    cameras = {
        capture["capture_id"]: imported | capture
        for batch in dataset.batches("captures")
        for capture in batch.to_pylist()
        if capture["capture_id"] in ids
    }
    raws = [row.get("raw_path") or row["denoised_path"] or row["camera_rgb_path"] for row in rows]
    names = prediction_names([row["target_path"] or raw for row, raw in zip(rows, raws, strict=True)])
    samples = []
    for name, row, raw in zip(names, rows, raws, strict=True):
        camera = cameras.get(row["capture_id"], imported)
        target, mask = (path and dataset.file(path) for path in (row["target_path"], row.get("mask_path")))
        camera = camera | row if manifest == "labels" else camera
        samples.append(Sample(name, manifest, row, camera, dataset.file(raw), target, mask))
    return samples
