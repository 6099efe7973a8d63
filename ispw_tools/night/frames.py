"""An ingested frame: its pixels and the patches measured in them, without its RAW file.

Everything here is upright, and a box is (x, y, width, height) in pixels of the full-size picture.
"""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from ispw_tools.dataset.folder import DatasetFolder, Row
from ispw_tools.dataset.pictures import read_picture
from ispw_tools.errors import SourceError, UsageError
from ispw_tools.isp.colour import ColourProfile
from ispw_tools.isp.mosaic import clip_level, demosaic, normalise, pack
from ispw_tools.isp.noise import Noise
from ispw_tools.isp.orientation import Box, stored_box, upright, upright_size
from ispw_tools.isp.shading import Shading
from ispw_tools.isp.white_patch import Patch, measure_patch
from ispw_tools.survey.names import Names

Floats = NDArray[np.float32]

SMALL_PX = 1500
THUMBNAIL_PX = 400
_BAND_PX = 256


@dataclass(frozen=True, eq=False)
class Frame:
    """`row` joins the frame's rows of `captures` and `frames`.

    `planes_dn` (2 bytes a pixel) and `small` (18 MB) are read at first use and kept by this object alone.
    `dataclasses.replace(frame)` gives one that holds neither.
    """

    dataset: DatasetFolder
    row: Row

    @property
    def id(self) -> str:
        return self.row["capture_id"]

    @property
    def name(self) -> str:
        """The source's path in the RAW folder."""
        return self.row["raw_source"]

    @property
    def stored_size(self) -> tuple[int, int]:
        return self.row["width"], self.row["height"]

    @property
    def size(self) -> tuple[int, int]:
        """(width, height), upright."""
        return upright_size(self.stored_size, self.row["orientation"])

    def preview_path(self, part: str) -> Path:
        """Ingest makes "preview.jpg" and "thumbnail.jpg" in gray world, "small.npy" and "detail.jpg"."""
        return self.dataset.file(f"previews/{self.id}-{part}")

    @cached_property
    def planes_dn(self) -> NDArray[np.uint16]:
        """The denoised mosaic, packed, as stored."""
        return _whole_planes(read_picture(self.dataset.file(self.row["denoised_path"])), self.row["cfa"])

    @cached_property
    def small(self) -> Floats:
        """Linear camera RGB after lens shading, at most `SMALL_PX` long."""
        path = self.preview_path("small.npy")
        try:
            return np.load(path).astype(np.float32)
        except (OSError, ValueError, EOFError):
            raise SourceError(path, "is missing or damaged. Run night ingest again.") from None

    def holding(self, mosaic_dn: NDArray[np.uint16]) -> "Frame":
        """A frame like this one, whose pixels are a mosaic that is in memory."""
        frame = replace(self)
        vars(frame)["planes_dn"] = _whole_planes(mosaic_dn, self.row["cfa"])
        return frame

    def shrunk(self) -> Floats:
        """What `small` holds, made from the mosaic a band at a time: a whole frame takes 12 bytes a pixel."""
        (width, height), scale = self.stored_size, min(1, SMALL_PX / max(self.size))
        across, down = (max(1, round(side * scale)) for side in self.stored_size)
        bands = (
            self._stored_rgb((0, y, width, min(_BAND_PX, height - y))) for y in range(0, height, _BAND_PX)
        )
        narrow = [cv2.resize(band, (across, len(band)), interpolation=cv2.INTER_AREA) for band in bands]
        small = cv2.resize(np.vstack(narrow), (across, down), interpolation=cv2.INTER_AREA)
        return upright(small, self.row["orientation"])

    def check_box(self, box: Sequence[int]) -> Box:
        """The box, if it is four whole numbers that lie in the picture."""
        (width, height), whole = self.size, all(isinstance(value, int | np.integer) for value in box)
        if len(box) != 4 or not whole:
            raise UsageError(f"A box is four whole numbers (x, y, width, height), not {tuple(box)}.")
        x, y, across, down = map(int, box)
        if min(x, y) < 0 or min(across, down) < 1 or x + across > width or y + down > height:
            raise UsageError(
                f"The box at {x}, {y} of {across}×{down} is empty or outside {self.name}, which is "
                f"{width}×{height} upright. Give pixels of the upright full-size picture."
            )
        return x, y, across, down

    def measure(self, box: Box) -> Patch:
        """The light on the 2×2 cells that lie wholly in a box."""
        x, y, width, height = stored_box(self.check_box(box), self.stored_size, self.row["orientation"])
        planes_dn, planes = self._cells((x + 1) // 2, (y + 1) // 2, (x + width) // 2, (y + height) // 2)
        noise = Noise(np.array(self.row["noise_shot"]), np.array(self.row["noise_read"]))
        return measure_patch(planes, (planes_dn >= self.row["clip_dn"]).any(axis=0), noise)

    def camera_rgb(self, box: Box) -> Floats:
        """A box at full size, demosaiced bilinearly: linear camera RGB after lens shading."""
        orientation = self.row["orientation"]
        return upright(self._stored_rgb(stored_box(box, self.stored_size, orientation)), orientation)

    @property
    def clip(self) -> float:
        """Where the sensor saturates, on the scale of `camera_rgb`."""
        return clip_level(self.row["black_dn"], self.row["white_dn"], self.row["clip_dn"])

    def _stored_rgb(self, box: Box) -> Floats:
        x, y, width, height = box
        left, top = max(x // 2 - 1, 0), max(y // 2 - 1, 0)
        _, planes = self._cells(left, top, (x + width + 3) // 2, (y + height + 3) // 2)
        return demosaic(planes, self.row["cfa"])[y - 2 * top :, x - 2 * left :][:height, :width]

    def _cells(self, left: int, top: int, right: int, bottom: int) -> tuple[NDArray[np.uint16], Floats]:
        """A window of the planes: as they are, and linear after lens shading."""
        _, rows, columns = self.planes_dn.shape
        window_dn = self.planes_dn[:, top:bottom, left:right]
        planes = normalise(window_dn, self.row["black_dn"], self.row["white_dn"])
        if self._shading:
            planes *= self._shading.gains((columns, rows), (left, top, planes.shape[2], planes.shape[1]))
        return window_dn, planes

    @cached_property
    def _shading(self) -> Shading | None:
        return self.row["shading"] and Shading.from_dict(json.loads(self.row["shading"]))

    @cached_property
    def colour(self) -> ColourProfile | None:
        """None if the file gave no matrix."""
        return self.row["colour_profile"] and ColourProfile.from_dict(json.loads(self.row["colour_profile"]))


def _whole_planes(mosaic: NDArray[np.uint16], cfa: str) -> NDArray[np.uint16]:
    """As `pack`, but an odd last row or column is completed by mirroring."""
    return pack(np.pad(mosaic, [(0, side % 2) for side in mosaic.shape], "reflect"), cfa)


def load_frames(dataset: DatasetFolder) -> dict[str, Frame]:
    """The ingested frames by id, in the order of their names. No pixels are read."""
    if not dataset.has("frames"):
        raise UsageError(f"{dataset.root} has no ingested frames. Run night ingest on RAW files, to its end.")
    made = {row["capture_id"]: row for row in dataset.rows("frames")}
    rows = [row | made[row["capture_id"]] for row in dataset.rows("captures") if row["capture_id"] in made]
    return {row["capture_id"]: Frame(dataset, row) for row in rows}


def frame_names(frames: Iterable[Frame]) -> Names[Frame]:
    """Finds a frame by its id, or by the name of its source or of a copy of that."""
    names = {
        name: frame for frame in frames for name in (frame.name, *(frame.row["raw_copies"] or []), frame.id)
    }
    return Names(names, "this dataset")
