"""From sensor values to what the networks read. Datasets and whole frames both go through here."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np
from numpy.typing import NDArray

from ispw_tools.isp.mosaic import demosaic, normalise, pack
from ispw_tools.isp.orientation import Box
from ispw_tools.isp.shading import Shading

Floats = NDArray[np.float32]

_DAYLIGHT = (1 / 2.5, 1, 1 / 1.4)  # the balance that the ISPW paper's processed RAW assumes
_BRIGHTNESS = 0.1


@dataclass(frozen=True)
class Sensor:
    """How to read one frame's values. `size` is the whole mosaic's (width, height)."""

    size: tuple[int, int]
    cfa: str
    black_dn: Sequence[float]
    white_dn: float
    shading: Shading | None = None

    def planes(self, window_dn: NDArray, x: int = 0, y: int = 0) -> Floats:
        """(4, h, w) scaled R, G, G, B of a window that starts at (x, y) with the pattern `cfa`."""
        planes = normalise(pack(window_dn, self.cfa), self.black_dn, self.white_dn)
        if self.shading:
            packed_size = (self.size[0] // 2, self.size[1] // 2)
            planes *= self.shading.gains(packed_size, (x / 2, y / 2, planes.shape[2], planes.shape[1]))
        return planes

    def camera_rgb(self, mosaic_dn: NDArray, box: Box) -> Floats:
        """(H, W, 3) of any box of the whole mosaic, equal to that box of the demosaiced frame."""
        x, y, width, height = box
        left, top = max(x - 2, 0) & ~1, max(y - 2, 0) & ~1
        window = mosaic_dn[top : y + height + 2, left : x + width + 2]
        window = np.pad(window, [(0, side % 2) for side in window.shape], "reflect")
        rgb = demosaic(self.planes(window, left, top), self.cfa)
        return rgb[y - top : y - top + height, x - left : x - left + width]


@lru_cache(maxsize=1024)
def stored_shading(text: str | None) -> Shading | None:
    """The gains in a manifest's `shading` column."""
    return Shading.from_dict(json.loads(text)) if text else None


def as_shot_gains(neutral: Sequence[float] | None, brightness: float | None) -> Floats:
    """4×1×1 gains that take out what a crop cannot tell of its frame's light; 1 for what is unknown.

    They turn the as-shot `neutral` into a typical daylight's. They also take a quarter of the stops by
    which the frame's mean green, its `brightness`, is off a typical one: the rest is the scene's own.
    """
    balance = np.divide(_DAYLIGHT, neutral)[[0, 1, 1, 2]] if neutral else np.ones(4)
    exposure = 1 if brightness is None else (_BRIGHTNESS / max(brightness, 1e-3)) ** 0.25
    return (balance * exposure).astype(np.float32).reshape(4, 1, 1)


def coordinates(box: Sequence[int], frame_size: Sequence[int], step: int = 2) -> Floats:
    """x and y of the centres of a box's `step`×`step` cells, from −1 to 1 over the frame: (2, h, w)."""
    x, y, width, height = box
    coords = np.empty((2, height // step, width // step), np.float32)
    coords[0] = (x + step * (np.arange(width // step) + 0.5)) * (2 / frame_size[0]) - 1
    coords[1] = (y + step * (np.arange(height // step)[:, None] + 0.5)) * (2 / frame_size[1]) - 1
    return coords


def shrunk(planes: NDArray, size: tuple[int, int]) -> NDArray:
    """(C, H, W) planes averaged down to a (width, height)."""
    interleaved = planes.transpose(1, 2, 0)
    if len(planes) > 1 and interleaved.strides[2] == planes.itemsize:  # parting them costs more than the rest
        return np.ascontiguousarray(
            cv2.resize(interleaved, size, interpolation=cv2.INTER_AREA).transpose(2, 0, 1)
        )
    return np.stack([cv2.resize(plane, size, interpolation=cv2.INTER_AREA) for plane in planes])
