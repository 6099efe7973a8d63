"""Bayer mosaics and their four planes.

A pattern (`cfa`) names the top left 2×2 cell row by row. Planes are always in R, G, G, B order, the first
G being on red's row; each holds its site of the mosaic's own 2×2 cells.
"""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

PATTERNS = ("RGGB", "GRBG", "GBRG", "BGGR")
_BAND_CELLS = 1 << 15  # demosaicing this many cells at a time keeps its work in the processor's cache


def red_xy(cfa: str) -> tuple[int, int]:
    """The column and row of red in the 2×2 cell."""
    row, column = divmod(PATTERNS.index(cfa), 2)
    return column, row


def sites_yx(cfa: str) -> list[tuple[int, int]]:
    """The row and column in the 2×2 cell of R, G, G and B."""
    x, y = red_xy(cfa)
    return [(y, x), (y, 1 - x), (1 - y, x), (1 - y, 1 - x)]


def pack(mosaic: NDArray, cfa: str) -> NDArray:
    """An (H, W) mosaic as (4, H // 2, W // 2) planes of the same type; an odd last row or column is left."""
    height, width = mosaic.shape[0] // 2 * 2, mosaic.shape[1] // 2 * 2
    return np.stack([mosaic[y:height:2, x:width:2] for y, x in sites_yx(cfa)])


def unpack(planes: NDArray, cfa: str) -> NDArray:
    """The inverse of `pack`."""
    mosaic = np.empty((2 * planes.shape[1], 2 * planes.shape[2]), planes.dtype)
    for plane, (y, x) in zip(planes, sites_yx(cfa), strict=True):
        mosaic[y::2, x::2] = plane
    return mosaic


def mirrored_to_rggb(mosaic: NDArray, cfa: str) -> NDArray:
    """A copy that starts on red and has even sides. The original starts at its `red_xy(cfa)`.

    Mirroring about the edge keeps the pattern.
    """
    (left, top), (height, width) = red_xy(cfa), mosaic.shape
    return np.pad(mosaic, ((top, (top + height) % 2), (left, (left + width) % 2)), "reflect")


def normalise(
    planes: NDArray, black_dn: float | Sequence[float] | NDArray, white_dn: float
) -> NDArray[np.float32]:
    """Scale (4, h, w) planes so that black (one level, or one a plane) is 0 and white is 1.

    Nothing is clipped: cutting off the noise below black would brighten night shadows.
    """
    black = np.asarray(black_dn, np.float32).reshape(-1, 1, 1)
    scaled = np.subtract(planes, black, dtype=np.float32)
    scaled /= np.float32(white_dn) - black
    return scaled


def clip_level(black_dn: Sequence[float], white_dn: float, clip_dn: float) -> float:
    """Where the sensor saturates on the scale of `normalise`: in the plane that does so first."""
    return (clip_dn - max(black_dn)) / (white_dn - max(black_dn))


def cell_rgb(planes: NDArray) -> NDArray[np.float32]:
    """(4, h, w) planes as an (h, w, 3) picture: one pixel a cell, the greens averaged."""
    red, green_1, green_2, blue = planes.astype(np.float32, copy=False)
    return np.asarray(cv2.merge([red, _mean(green_1, green_2), blue]))


def demosaic(planes: NDArray, cfa: str) -> NDArray[np.float32]:
    """Interpolate (4, h, w) planes bilinearly to a (2h, 2w, 3) picture, unclipped, mirrored at its edges."""
    _, height, width = planes.shape
    rgb = np.empty((2 * height, 2 * width, 3), np.float32)
    cell_rows = rgb.reshape(height, 2, width, 6)
    step = max(8, _BAND_CELLS // width)
    for top in range(0, height, step):
        bottom = min(top + step, height)
        band = planes[:, max(top - 1, 0) : bottom + 1].astype(np.float32, copy=False)
        margins = (int(top == 0), int(bottom == height), 1, 1)
        padded = {
            site: cv2.copyMakeBorder(plane, *margins, cv2.BORDER_REPLICATE)
            for site, plane in zip(sites_yx(cfa), band, strict=True)
        }
        for y in (0, 1):
            channels = _site_rgb(padded, cfa, y, 0) + _site_rgb(padded, cfa, y, 1)
            cv2.merge(channels, dst=cell_rows[top:bottom, y])
    return rgb


def _site_rgb(padded: dict[tuple[int, int], NDArray], cfa: str, y: int, x: int) -> list[NDArray]:
    """Red, green and blue at one site of every cell, from planes padded by one cell."""

    def at(dy: int, dx: int) -> NDArray:
        (cell_y, site_y), (cell_x, site_x) = divmod(y + dy, 2), divmod(x + dx, 2)
        plane = padded[site_y, site_x]
        return plane[1 + cell_y : plane.shape[0] - 1 + cell_y, 1 + cell_x : plane.shape[1] - 1 + cell_x]

    beside, above = _mean(at(0, -1), at(0, 1)), _mean(at(-1, 0), at(1, 0))
    if cfa[2 * y + x] == "G":
        channels = [beside, at(0, 0), above]
    else:
        diagonal = _mean(_mean(at(-1, -1), at(-1, 1)), _mean(at(1, -1), at(1, 1)))
        channels = [at(0, 0), _mean(beside, above), diagonal]
    return channels if y == red_xy(cfa)[1] else channels[::-1]


def _mean(a: NDArray, b: NDArray) -> NDArray:
    return cv2.addWeighted(a, 0.5, b, 0.5, 0)
