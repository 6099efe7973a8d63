"""Stuck pixels, which are so far above the noise that a denoiser takes them for stars."""

import cv2
import numpy as np
from numpy.typing import NDArray

from ispw_tools.isp.noise import Noise

_RING = np.array([[1, 1, 1], [1, 0, 1], [1, 1, 1]], np.uint8)
_AROUND = np.array([[-1, 0], [1, 0], [0, -1], [0, 1]])
_LEAST_SIGMAS = 5
_LEAST_SPILL = 0.04  # of its height, which even the sharpest point of light gives the pixels beside it


def remove_hot_pixels(planes: NDArray[np.float32], noise: Noise) -> None:
    """In (4, h, w) planes of an RGGB mosaic, level each spike that lights no pixel beside it."""

    def at(y: NDArray, x: NDArray) -> NDArray:
        """Values by place in the mosaic. It is mirrored at its edges."""
        y, x = (
            last - np.abs(last - np.abs(place)) for place, last in ((y, 2 * height - 1), (x, 2 * width - 1))
        )
        return planes[2 * (y % 2) + x % 2, y // 2, x // 2]

    def background(y: NDArray, x: NDArray) -> NDArray:
        return np.median([at(y + 2 * down, x + 2 * across) for down, across in _AROUND], axis=0)

    _, height, width = planes.shape
    for index, plane in enumerate(planes):
        shot, read = np.float32(noise.shot[index]), np.float32(noise.read[index])
        highest = cv2.dilate(plane, _RING)
        rows, columns = np.divmod(np.flatnonzero(plane - highest > _LEAST_SIGMAS * np.sqrt(read)), width)
        sigma = np.sqrt(shot * np.maximum(highest[rows, columns], 0) + read)
        spikes = plane[rows, columns] - highest[rows, columns] > _LEAST_SIGMAS * sigma
        rows, columns, sigma = rows[spikes], columns[spikes], sigma[spikes]
        y, x = 2 * rows + index // 2, 2 * columns + index % 2
        beside = [(y + down, x + across) for down, across in _AROUND]
        spill = np.sum([at(*place) - background(*place) for place in beside], axis=0) / 4
        level = background(y, x)
        hot = spill < _LEAST_SPILL * (plane[rows, columns] - level) + sigma
        plane[rows[hot], columns[hot]] = level[hot]
