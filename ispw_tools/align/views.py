"""A RAW, or a phone's own picture, made ready to have photos registered to it."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from ispw_tools.align.cells import CELL, Plane, pool
from ispw_tools.isp.colour import srgb_decode

GREY = np.array([0.25, 0.5, 0.25])
"""How the four sites of a Bayer cell together weigh R, G and B."""


@dataclass(frozen=True)
class View:
    """In linear light, with the bright parts near 1. Its sides are multiples of `CELL`."""

    grey: Plane
    cells_rgb: Plane
    cells_clipped: NDArray[np.bool_]
    noise: float


def top_and_noise(green: Plane, second_green: Plane) -> tuple[float, float]:
    """A bright level of two green planes, and their noise as a share of it."""
    step = max(1, max(green.shape) // 200)
    first, second = (plane[::step, ::step] for plane in (green, second_green))
    top = max(float(np.quantile(cv2.blur(first + second, (3, 3)), 0.99)) / 2, 1e-4)
    return top, 0.75 * float(np.median(np.abs(first - second))) / top


def view_of_planes(planes: Plane, clipped: NDArray[np.bool_], pooled: int = 1) -> View:
    """From (4, h, w) R, G, G, B planes with black at 0, each pixel the mean of `pooled`² Bayer cells."""
    red, green, second_green, blue = (whole_cells(plane) for plane in planes)
    # Red and blue lie a quarter of a Bayer cell off its centre.
    forward = np.array([0, 1 - 0.25 / pooled, 0.25 / pooled], np.float32)
    greens = green + second_green
    grey = cv2.sepFilter2D(red, -1, forward, forward) + greens
    grey += cv2.sepFilter2D(blue, -1, forward[::-1], forward[::-1])
    top, noise = top_and_noise(green, second_green)
    cells_rgb = cv2.merge([pool(red), pool(greens) / 2, pool(blue)]) / top
    return View(grey * (0.25 / top), cells_rgb, any_in_cell(clipped), noise)


def view_of_photo(rgb: NDArray[np.uint8]) -> View:
    linear = srgb_decode(whole_cells(rgb))
    return View(cv2.transform(linear, GREY[None]), pool(linear), any_in_cell(blown_out(rgb)), 0)


def blown_out(rgb: NDArray[np.uint8]) -> NDArray[np.bool_]:
    return cv2.inRange(rgb, (0, 0, 0), (251, 251, 251)) == 0


def any_in_cell(pixels: NDArray[np.bool_]) -> NDArray[np.bool_]:
    return pool(whole_cells(pixels * np.uint8(255))) > 0


def whole_cells(picture: NDArray) -> NDArray:
    height, width = picture.shape[:2]
    if height % CELL == width % CELL == 0:
        return picture
    return cv2.copyMakeBorder(picture, 0, -height % CELL, 0, -width % CELL, cv2.BORDER_REFLECT)
