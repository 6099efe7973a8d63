"""A sample's pictures, from its sources and its row. A first build and any later cut both go through here."""

from collections.abc import Iterable
from functools import cached_property
from operator import itemgetter
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ispw_tools.align.warp import Resampler
from ispw_tools.camera.photo import read_photo
from ispw_tools.camera.raw import read_raw
from ispw_tools.camera.records import MosaicDefaults, Raw
from ispw_tools.crops.dense import DenseWarp
from ispw_tools.dataset.files import file_checksum, write_atomic
from ispw_tools.dataset.folder import DatasetFolder, Row
from ispw_tools.dataset.pictures import read_picture, write_png
from ispw_tools.dataset.png import SlidingEncoder
from ispw_tools.errors import SourceError

PICTURES = ("raw", "target", "mask")
"""A row names each picture in `<picture>_path`, with its checksum in `<picture>_sha256`."""


class Cutter:
    """Cuts the samples of one capture, given its row of `captures`. Keep to one exposure at a time."""

    def __init__(self, dataset: DatasetFolder, capture: Row) -> None:
        self._dataset, self._capture = dataset, capture
        self._exposure: _Exposure | None = None
        self._encoders = {name: SlidingEncoder() for name in PICTURES}
        self._checksums: dict[str, str] = {}

    @cached_property
    def raw(self) -> Raw:
        path = self._unchanged("raw", self._capture["raw_source"], self._capture["raw_sha256"])
        return read_raw(path, MosaicDefaults(**self._dataset.info["settings"]["mosaics"]))

    def photo(self, name: str) -> NDArray:
        """A frame of the bracket."""
        return self._loaded(name).photo

    def pictures(self, row: Row) -> dict[str, NDArray]:
        """The RAW, the target and, with flow, the mask of a row of `crops` or `wholes`."""
        width, height = (row.get(side) or row["size"] for side in ("width", "height"))
        pictures = {"raw": self.raw.mosaic_dn[row["y"] :, row["x"] :][:height, :width]}
        exposure = self._loaded(row["target_source"])
        if not row.get("flow_path"):
            homography = np.reshape(row["homography"], (3, 3))
            return pictures | {"target": exposure.resampler(row["scale"]).by_homography(homography, width)}
        left, top = np.subtract((row["x"], row["y"]), self.raw.red_xy)
        frames = exposure.dense(self._dataset.file(row["flow_path"]), row["scale"])
        return pictures | {name: frame[top:, left:][:height, :width] for name, frame in frames.items()}

    def write(self, rows: Iterable[Row]) -> None:
        """Write these rows' pictures, and fill in their paths and checksums."""
        for row in sorted(rows, key=itemgetter("target_source", "x", "y")):
            stem = row.get("crop_id") or row["whole_id"]
            for name, picture in self.pictures(row).items():
                # An id ends with the exposure, and all exposures of a crop share its RAW.
                own_stem = stem.rpartition("_")[0] if name == "raw" and "crop_id" in row else stem
                path = f"{self._capture['folder']}/{name}/{own_stem}.png"
                if path not in self._checksums:
                    self._checksums[path] = self._write(self._dataset.root / path, name, picture, row)
                row |= {f"{name}_path": path, f"{name}_sha256": self._checksums[path]}

    def _write(self, path: Path, name: str, picture: NDArray, row: Row) -> str:
        # Another exposure's row may hold this RAW's checksum, which another machine's encoder would change.
        if name == "raw" and _holds(path, picture):
            return file_checksum(path)
        if name == "target" and not row.get("flow_path"):  # warped on its own, so it overlaps no other
            return write_png(path, picture)
        column = row["target_source"], row["x"], picture.shape
        return write_atomic(path, self._encoders[name].encode(picture, column, row["y"]))

    def _loaded(self, name: str) -> "_Exposure":
        if self._exposure is None or self._exposure.name != name:
            self._exposure = None  # free its memory first
            sha256 = self._capture["bracket_sha256"][self._capture["bracket_sources"].index(name)]
            self._exposure = _Exposure(name, read_photo(self._unchanged("dslr", name, sha256)))
        return self._exposure

    def _unchanged(self, role: str, name: str, sha256: str) -> Path:
        path = self._dataset.source(role, name)
        if not path.is_file() or file_checksum(path) != sha256:
            raise SourceError(
                path, "is missing or has changed; put it back, or run build-crops on its new place"
            )
        return path


def _holds(path: Path, picture: NDArray) -> bool:
    try:
        return path.exists() and np.array_equal(read_picture(path), picture)
    except SourceError:
        return False


class _Exposure:
    def __init__(self, name: str, photo: NDArray) -> None:
        self.name, self.photo = name, photo
        self._resampler: Resampler | None = None
        self._frames: dict[str, NDArray] = {}

    def resampler(self, scale: float) -> Resampler:
        self._resampler = self._resampler or Resampler(self.photo, scale)
        return self._resampler

    def dense(self, flow_path: Path, scale: float) -> dict[str, NDArray]:
        if not self._frames:
            warp = DenseWarp.load(flow_path)
            self._frames = {"target": warp.target(self.resampler(scale)), "mask": warp.mask()}
        return self._frames
