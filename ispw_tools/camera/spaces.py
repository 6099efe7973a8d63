"""Convert photos from other RGB spaces to sRGB, at their own bit depth; colours outside sRGB are clipped.

Pillow's colour management handles 8 bits only, so profiles made of a matrix and curves, which nearly all
are, are read here (ICC.1:2022, sections 10.6 and 10.18).
"""

import io
import struct
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np
from numpy.typing import NDArray

from ispw_tools.camera.guards import Unusable, decoding
from ispw_tools.isp import colour

Curve = Callable[[NDArray], NDArray]
_BAND_PIXELS = 1 << 16  # converting this many at a time keeps the work in the processor's cache


@dataclass(frozen=True, eq=False)
class RgbSpace:
    """A curve to linear light for each channel, and the matrix from there to linear sRGB."""

    curves: tuple[Curve, ...]
    srgb_from_rgb: NDArray

    def matches(self, other: "RgbSpace") -> bool:
        """Whether the two show values alike; profiles of one space differ in their last digits."""
        ramp = np.linspace(0, 1, 256)
        return np.allclose(self.srgb_from_rgb, other.srgb_from_rgb, atol=0.003) and all(
            np.allclose(colour.srgb_encode(ours(ramp)), colour.srgb_encode(theirs(ramp)), atol=0.5 / 255)
            for ours, theirs in zip(self.curves, other.curves, strict=True)
        )


def _d65_space(primaries_xy: list[tuple[float, float]], curve: Curve) -> RgbSpace:
    return RgbSpace((curve,) * 3, colour.SRGB_FROM_XYZ @ colour.xyz_from_rgb(primaries_xy, colour.D65_XYZ))


SRGB = RgbSpace((colour.srgb_decode,) * 3, np.eye(3))
ADOBE_RGB = _d65_space([(0.64, 0.33), (0.21, 0.71), (0.15, 0.06)], lambda values: values ** (563 / 256))
DISPLAY_P3 = _d65_space([(0.68, 0.32), (0.265, 0.69), (0.15, 0.06)], colour.srgb_decode)
REC_2020 = _d65_space([(0.708, 0.292), (0.17, 0.797), (0.131, 0.046)], colour.srgb_decode)


def name_of(source: RgbSpace | bytes | None) -> str:
    """What to call a space or an ICC profile. A profile's own description may name its owner."""
    space = _matrix_space(source) if isinstance(source, bytes) else source or SRGB
    known = {"sRGB": SRGB, "Adobe RGB": ADOBE_RGB, "Display P3": DISPLAY_P3, "Rec. 2020": REC_2020}
    return next((name for name in known if space and space.matches(known[name])), "other ICC profile")


def to_srgb(rgb: NDArray, source: RgbSpace | bytes | None) -> NDArray:
    """Convert an (H, W, 3) uint8 or uint16 picture from a space or an ICC profile, perhaps in place."""
    if isinstance(source, bytes):
        with decoding("colour profile"):
            space = _matrix_space(source)
            return to_srgb(rgb, space) if space else _through_tables(rgb, source)
    if source is None or source.matches(SRGB):
        return rgb
    ramp = np.linspace(0, 1, np.iinfo(rgb.dtype).max + 1)
    table = np.dstack([np.clip(curve(ramp), 0, 1) for curve in source.curves]).astype(np.float32)
    if (table == table[..., :1]).all():
        table = table[..., 0].copy()  # OpenCV is quicker with one curve for all channels
    rows = max(1, _BAND_PIXELS // rgb.shape[1])
    for top in range(0, len(rgb), rows):
        band = rgb[top : top + rows]
        linear = cv2.transform(cv2.LUT(band, table), source.srgb_from_rgb)
        band[:] = colour.srgb_quantise(linear, rgb.dtype.type)
    return rgb


@lru_cache(maxsize=8)
def _matrix_space(profile: bytes) -> RgbSpace | None:
    """The space of a matrix or grey profile; None for one made of look-up tables."""
    (count,) = struct.unpack_from(">I", profile, 128)
    entries = struct.iter_unpack(">4s2I", profile[132 : 132 + 12 * count])
    tags = {name: profile[start : start + length] for name, start, length in entries}
    if b"kTRC" in tags:
        return RgbSpace((_curve(tags[b"kTRC"]),) * 3, np.eye(3))
    if b"rXYZ" not in tags:
        return None
    channels = (b"r", b"g", b"b")
    xyz_d50_from_rgb = np.array([struct.unpack_from(">3i", tags[c + b"XYZ"], 8) for c in channels]).T
    matrix = colour.keeping_white(colour.SRGB_FROM_XYZ_D50 @ xyz_d50_from_rgb)
    return RgbSpace(tuple(_curve(tags[c + b"TRC"]) for c in channels), matrix)


def _curve(tag: bytes) -> Curve:
    if tag.startswith(b"curv"):
        points = np.frombuffer(tag, ">u2", int.from_bytes(tag[8:12]), 12)
        if len(points) > 1:
            return lambda x: np.interp(x, np.linspace(0, 1, len(points)), points / 65535)
        return lambda x: x ** (points[0] / 256 if len(points) else 1)
    form = int.from_bytes(tag[8:10])
    given = (np.frombuffer(tag, ">i4", (1, 3, 4, 5, 7)[form], 12) / 65536).tolist()
    g, a, b, c, d, e, f = given + [1, 1, 0, 0, 0, 0, 0][len(given) :]
    if form < 3:
        return lambda x: np.maximum(a * x + b, 0) ** g + c
    return lambda x: np.where(x >= d, np.maximum(a * x + b, 0) ** g + e, c * x + f)


def _through_tables(rgb: NDArray, profile: bytes) -> NDArray:
    from PIL import Image, ImageCms

    if rgb.dtype != np.uint8 or profile[16:20] != b"RGB ":
        raise Unusable(
            "its colour profile is not supported; export it as sRGB, Adobe RGB, Display P3 or ProPhoto"
        )
    converted = ImageCms.profileToProfile(
        Image.fromarray(rgb),
        ImageCms.ImageCmsProfile(io.BytesIO(profile)),
        ImageCms.createProfile("sRGB"),
        ImageCms.Intent.RELATIVE_COLORIMETRIC,
    )
    return np.array(converted)
