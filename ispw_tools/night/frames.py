"""An ingested frame: its pixels, the patches measured in it and its renderings, without its RAW file.

Everything here is upright, and a box is (x, y, width, height) in pixels of the full-size picture.
"""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ispw_tools.align.features import shrink
from ispw_tools.dataset.folder import DatasetFolder, Row
from ispw_tools.dataset.pictures import read_picture
from ispw_tools.errors import SourceError, UsageError
from ispw_tools.isp.colour import ColourProfile, linear_srgb, srgb_decode, srgb_quantise
from ispw_tools.isp.mosaic import demosaic, normalise, pack
from ispw_tools.isp.noise import Noise
from ispw_tools.isp.orientation import Box, stored_box, upright, upright_size
from ispw_tools.isp.shading import Shading
from ispw_tools.isp.tone import FRINGE_PX, ToneMap, defringe, imitate_tone, local_tone
from ispw_tools.isp.white_patch import Patch, measure_patch

Floats = NDArray[np.float32]
Light = Sequence[float]
ToneModel = Callable[[Floats], NDArray]

SMALL_PX = 1500
THUMBNAIL_PX = 400
_TILE_PX = 384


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
        return whole_planes(read_picture(self.dataset.file(self.row["denoised_path"])), self.row["cfa"])

    @cached_property
    def small(self) -> Floats:
        """Linear camera RGB after lens shading, at most `SMALL_PX` long."""
        path = self.preview_path("small.npy")
        try:
            return np.load(path).astype(np.float32)
        except (OSError, ValueError, EOFError):
            raise SourceError(path, "is missing or damaged. Run night ingest again.") from None

    def hold(self, **pixels: NDArray) -> None:
        """Give the frame its `planes_dn` or `small`, where they are in memory already."""
        vars(self).update(pixels)

    def shrunk(self) -> Floats:
        """What `small` holds, made from the mosaic."""
        width, height = self.stored_size
        rgb = demosaic(self._cells(0, 0, width, height)[1], self.row["cfa"])[:height, :width]
        return upright(shrink(rgb, SMALL_PX), self.row["orientation"])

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
        x, y, width, height = stored_box(box, self.stored_size, self.row["orientation"])
        left, top = max(x // 2 - 1, 0), max(y // 2 - 1, 0)
        _, planes = self._cells(left, top, (x + width + 3) // 2, (y + height + 3) // 2)
        rgb = demosaic(planes, self.row["cfa"])[y - 2 * top :, x - 2 * left :][:height, :width]
        return upright(rgb, self.row["orientation"])

    @property
    def clip(self) -> float:
        """Where the sensor saturates, on the scale of `camera_rgb`."""
        black = max(self.row["black_dn"])
        return (self.row["clip_dn"] - black) / (self.row["white_dn"] - black)

    def matrix(self, light: Light) -> NDArray[np.float64]:
        """From camera RGB balanced for this light to linear sRGB; the identity if the file gave none."""
        return self._colour.srgb_from_camera(light) if self._colour else np.eye(3)

    def balanced(self, light: Light, box: Box | None = None, gain: float = 1.0) -> Floats:
        """`small`, or a box at full size, in linear sRGB under this light. Clipped lamps are `gain`."""
        return self._balance(
            self.small if box is None else self.camera_rgb(box), light, self.matrix(light), gain
        )

    def plain(self, light: Light | None = None, box: Box | None = None, brighten_ev: float = 0) -> NDArray:
        """The paper's preview, as 8-bit sRGB: white balance (gray world by default), matrix and gamma."""
        light = light or self.row["gray_world"]
        # Green is the same under every light, so that a new mark changes the colour and not the brightness.
        gain = max(1, self.row["preview_gain"] * self.clip / max(light)) * 2**brighten_ev
        return srgb_quantise(self.balanced(light, box, gain))

    def tone_map(self, light: Light, model: ToneModel | None = None) -> ToneMap:
        """The frame's local tone curves: the built-in operator's, or those that imitate a model."""
        linear = self.balanced(light)
        if model is None:
            dark_sigmas = np.sqrt(self.row["noise_read"])[[0, 1, 3]] / light * max(light) / self.clip
            return local_tone(linear, float(dark_sigmas.mean()))
        answer = np.asarray(model(np.clip(linear, 0, 1)))
        if answer.shape != linear.shape or not np.isfinite(answer).all():
            raise UsageError(
                f"The tone model answered a picture of shape {linear.shape} with {answer.shape}; it must "
                "return finite values of the same shape."
            )
        return imitate_tone(linear, srgb_decode(np.ascontiguousarray(answer)))

    def toned(self, light: Light, tone_map: ToneMap, box: Box | None = None) -> NDArray[np.uint16]:
        """`small`, or a box at full size, as 16-bit sRGB: what `isp.sliders.finish` takes."""
        if box is None:
            return srgb_quantise(tone_map.apply(self.balanced(light)), np.uint16)
        x, y, width, height = self.check_box(box)
        picture, matrix = np.empty((height, width, 3), np.uint16), self.matrix(light)
        for top in range(0, height, _TILE_PX):
            for left in range(0, width, _TILE_PX):
                tile = picture[top : top + _TILE_PX, left : left + _TILE_PX]
                linear = self._defringed((x + left, y + top, tile.shape[1], tile.shape[0]), light, matrix)
                tile[:] = srgb_quantise(tone_map.apply(linear, (x + left, y + top), self.size), np.uint16)
        return picture

    def _defringed(self, box: Box, light: Light, matrix: NDArray) -> Floats:
        x, y, width, height = box
        left, top = max(x - FRINGE_PX, 0), max(y - FRINGE_PX, 0)
        right, bottom = min(x + width + FRINGE_PX, self.size[0]), min(y + height + FRINGE_PX, self.size[1])
        linear = self._balance(self.camera_rgb((left, top, right - left, bottom - top)), light, matrix)
        return defringe(linear)[y - top :, x - left :][:height, :width]

    def _balance(self, camera_rgb: Floats, light: Light, matrix: NDArray, gain: float = 1.0) -> Floats:
        return linear_srgb(camera_rgb, light, matrix, gain * max(light) / self.clip, self.clip)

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
    def _colour(self) -> ColourProfile | None:
        return self.row["colour_profile"] and ColourProfile.from_dict(json.loads(self.row["colour_profile"]))


def whole_planes(mosaic: NDArray[np.uint16], cfa: str) -> NDArray[np.uint16]:
    """As `pack`, but an odd last row or column is completed by mirroring."""
    return pack(np.pad(mosaic, [(0, side % 2) for side in mosaic.shape], "reflect"), cfa)


def load_frames(dataset: DatasetFolder) -> dict[str, Frame]:
    """The ingested frames by id, in the order of their names. No pixels are read."""
    if not dataset.has("frames"):
        raise UsageError(f"{dataset.root} has no ingested frames. Run night ingest on RAW files, to its end.")
    made = {row["capture_id"]: row for row in dataset.rows("frames")}
    rows = [row | made[row["capture_id"]] for row in dataset.rows("captures") if row["capture_id"] in made]
    return {row["capture_id"]: Frame(dataset, row) for row in rows}


class FrameNames:
    """Finds a frame by its id, or by its source's path, name or stem, in any case."""

    def __init__(self, frames: Sequence[Frame]) -> None:
        self._exact = {name: frame for frame in frames for name in (frame.id, frame.name)}
        self._loose: dict[str, dict[str, Frame]] = {}
        for frame in frames:
            for source in map(Path, [frame.name, *(frame.row["raw_copies"] or [])]):
                for name in (source.as_posix(), source.with_suffix("").as_posix(), source.name, source.stem):
                    self._loose.setdefault(name.casefold(), {})[frame.id] = frame

    def find(self, name: str) -> Frame:
        """Raises `UsageError` unless exactly one frame has the name."""
        if name in self._exact:
            return self._exact[name]
        found = list(self._loose.get(name.replace("\\", "/").casefold(), {}).values())
        if len(found) == 1:
            return found[0]
        if found:
            raise UsageError(f"{name} could be {found[0].name} or {found[1].name}. Give the path.")
        raise UsageError(
            f"{name or 'An empty name'} is not a frame of this dataset. Check the name, or ingest the file."
        )
