"""The one search for optical flow: OpenCV's DIS, on pictures of even contrast.

The ISPW paper uses PWC-Net. DIS needs no weights and no GPU, and is in plain OpenCV.
"""

import cv2
import numpy as np
from numpy.typing import NDArray

from ispw_tools.align.cells import Plane

_MIN_SIDE_PX = 32  # DIS refuses, or misreads, pictures of less than a few patches


def even_contrast(grey: Plane) -> NDArray:
    """A picture's detail in 8 bits. DIS compares levels, and those of two cameras differ.

    The surround is wide, or the top of DIS's pyramid would hold nothing.
    """
    surround = (max(max(grey.shape) // 30, 15) | 1,) * 2
    detail = cv2.GaussianBlur(grey, (3, 3), 0.6) - cv2.blur(grey, surround)
    # The floor, a share of the picture's level, keeps the noise of flat places from passing for detail.
    spread = np.sqrt(cv2.blur(detail * detail, surround) + ((0.03 * cv2.mean(grey)[0]) ** 2 + 1e-9))
    return cv2.add(cv2.divide(detail, spread, scale=36), 128.0, dtype=cv2.CV_8U)


def dis_flow(reference: NDArray, moving: NDArray, steps: int, smoothness: float, stride: int = 4) -> Plane:
    """(H, W, 2) flow between two results of `even_contrast`; none if a side is under 32 pixels.

    The reference at p shows what the moving picture shows at p + flow. Patches of 8 pixels lie
    `stride` apart, and each takes up to `steps`. `smoothness` keeps them from sliding along lines; 0 does
    without, in half the time.
    """
    if min(reference.shape) < _MIN_SIDE_PX:
        return np.zeros((*reference.shape, 2), np.float32)
    search = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
    search.setFinestScale(0)
    search.setPatchStride(stride)
    search.setGradientDescentIterations(steps)
    search.setVariationalRefinementIterations(5 if smoothness else 0)
    search.setVariationalRefinementAlpha(smoothness)
    return search.calc(reference, moving, np.empty(0, np.float32))
