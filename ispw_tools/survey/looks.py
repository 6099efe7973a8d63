"""What a shot looks like: a small picture and its features, kept on disk so that memory stays flat."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from ispw_tools.align.features import SIDE_PX, Features, Match, find_features, match_features, shrink
from ispw_tools.align.geometry import Size, size_of
from ispw_tools.align.views import top_and_noise
from ispw_tools.align.warp import eight_bit
from ispw_tools.camera.records import Raw
from ispw_tools.dataset.files import atomic_path
from ispw_tools.dataset.pictures import encode_jpeg
from ispw_tools.isp.colour import gray_world, render_srgb
from ispw_tools.isp.mosaic import cell_rgb, normalise, pack
from ispw_tools.isp.orientation import is_mirrored

_PREVIEW_PX = 480
_TONES = np.linspace(0, 1, 256)


@dataclass(frozen=True)
class Look:
    """The file that holds one shot's look."""

    path: Path

    def features(self) -> Features:
        with np.load(self.path) as stored:
            size = tuple(stored["size"].tolist())
            return Features(stored["points_xy"], stored["descriptors"], size, stored["thumbnail"])

    def descriptors(self) -> NDArray[np.uint8]:
        return self._part("descriptors")

    def preview(self) -> bytes:
        """A JPEG, as the shot is stored: not turned upright."""
        return self._part("preview").tobytes()

    def brightness(self) -> float:
        """The mean sRGB value, from 0 to 1."""
        return float(self._part("histogram") @ _TONES)

    def well_exposed(self) -> float:
        """From 0 to 1: how near its tones lie to mid-grey (Mertens et al., 2007)."""
        return float(self._part("histogram") @ np.exp(-0.5 * ((_TONES - 0.5) / 0.2) ** 2))

    def save(self, rgb: NDArray, size: Size, orientation: int) -> None:
        """From an sRGB picture of a frame of `size`, at any resolution."""
        small = eight_bit(shrink(rgb, SIDE_PX))
        features = find_features(small, size, is_mirrored(orientation))
        counts = np.bincount(small[::4, ::4].ravel(), minlength=256)
        with atomic_path(self.path) as partial, partial.open("wb") as file:
            np.savez(
                file,
                **vars(features),
                preview=np.frombuffer(encode_jpeg(shrink(small, _PREVIEW_PX), 75), np.uint8),
                histogram=counts / counts.sum(),
            )

    def _part(self, name: str) -> NDArray:
        with np.load(self.path) as stored:
            return stored[name]


def match_looks(looks: tuple[Look, Look]) -> Match | None:
    return match_features(looks[0].features(), looks[1].features())


def small_render(raw: Raw) -> NDArray[np.uint8]:
    """The whole frame in sRGB at about `SIDE_PX`, in the sensor's orientation, brightened to be seen."""
    planes = np.stack([shrink(plane.astype(np.float32), SIDE_PX) for plane in pack(raw.mosaic_dn, raw.cfa)])
    planes = normalise(planes, raw.black_dn, raw.white_dn)
    if raw.shading:
        planes *= raw.shading.gains(size_of(planes[0]))
    camera_rgb: NDArray = cell_rgb(planes)
    # In a dim frame the strongest features would all be noise.
    if (sigma := min(8 * top_and_noise(planes[1], planes[2])[1], 3.5)) > 0.5:
        camera_rgb = cv2.GaussianBlur(camera_rgb, (0, 0), sigma)
    neutral = raw.neutral or gray_world(camera_rgb)
    green = camera_rgb[::4, ::4, 1]
    middle, bright = np.maximum(np.quantile(green, (0.5, 0.98)), 1e-4)
    # Lamps may burn out if that is what it takes to see a night scene.
    gain = max(0.9 / bright, 0.04 / middle)
    matrix = raw.colour.srgb_from_camera(neutral) if raw.colour else None
    return render_srgb(camera_rgb, neutral, matrix, gain)
