"""The one way in which a photo is resampled into a target: low-passed once, interpolated once."""

import cv2
import numpy as np
from numpy.typing import NDArray

from ispw_tools.align.geometry import Matrix


def low_pass(photo: NDArray, scale: float) -> NDArray:
    """Blur a photo, in place, for resampling at one pixel in `scale`. Warps do not do this themselves.

    A sharp picture already holds a blur of about 0.4 px; this tops it up to 0.4 px of the result.
    """
    if scale <= 1.1:
        return photo
    sigma = 0.4 * float(np.sqrt(scale * scale - 1))
    side = 2 * max(1, int(np.ceil(3 * sigma - 0.7))) + 1
    return cv2.GaussianBlur(photo, (side, side), sigma, dst=photo)


def warp_by_homography(soft: NDArray, photo_from_result: Matrix, side: int) -> NDArray[np.uint8]:
    flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
    return eight_bit(
        cv2.warpPerspective(soft, photo_from_result, (side, side), None, flags, cv2.BORDER_REPLICATE)
    )


def warp_by_positions(soft: NDArray, positions_xy: NDArray[np.float32]) -> NDArray[np.uint8]:
    return eight_bit(cv2.remap(soft, positions_xy, None, cv2.INTER_CUBIC, None, cv2.BORDER_REPLICATE))


def eight_bit(picture: NDArray) -> NDArray[np.uint8]:
    return picture if picture.dtype == np.uint8 else cv2.convertScaleAbs(picture, alpha=1 / 257)
