"""The one way in which a photo is resampled into a target: low-passed once, interpolated once."""

import math

import cv2
import numpy as np
from numpy.typing import NDArray

from ispw_tools.align.geometry import Matrix

_BILINEAR_FROM = 1.4


class Resampler:
    """Samples an 8 or 16-bit photo at about one pixel in `scale`, to 8 bits. Warps do not low-pass."""

    def __init__(self, photo: NDArray, scale: float) -> None:
        # A sharp picture holds a blur of about 0.4 px, which is topped up to 0.4 px of the result.
        variance = 0.16 * (scale * scale - 1)
        self._method = cv2.INTER_CUBIC
        if scale >= _BILINEAR_FROM:
            # Bilinear takes a fifth of the time, and here its own blur is a part of what is needed anyway.
            self._method, variance = cv2.INTER_LINEAR, variance - 0.07
        self._soft = photo
        if variance > 0.05:
            side = 2 * max(1, math.ceil(3 * math.sqrt(variance) - 0.7)) + 1
            self._soft = cv2.GaussianBlur(photo, (side, side), math.sqrt(variance))

    def by_homography(self, photo_from_result: Matrix, side: int) -> NDArray[np.uint8]:
        flags = self._method | cv2.WARP_INVERSE_MAP
        size = (side, side)
        return eight_bit(
            cv2.warpPerspective(self._soft, photo_from_result, size, None, flags, cv2.BORDER_REPLICATE)
        )

    def by_positions(self, positions_xy: NDArray) -> NDArray[np.uint8]:
        return eight_bit(cv2.remap(self._soft, positions_xy, None, self._method, None, cv2.BORDER_REPLICATE))


def eight_bit(picture: NDArray) -> NDArray:
    return picture if picture.dtype == np.uint8 else cv2.convertScaleAbs(picture, alpha=1 / 257)
