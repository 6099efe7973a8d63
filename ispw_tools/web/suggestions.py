"""Likely white patches. They are only offered: nothing counts until a person accepts it."""

import cv2
import numpy as np
from numpy.typing import NDArray

from ispw_tools.align.features import shrink
from ispw_tools.isp.lamps import off_white_deg
from ispw_tools.isp.orientation import Box
from ispw_tools.metrics import angular_error
from ispw_tools.night.frames import Frame

_OFFERED, _TRIED = 3, 10
_SEARCH_PX, _WINDOW_PX, _APART_PX = 300, 7, 30
_ROUGHEST = 0.25


def suggest_boxes(frame: Frame) -> list[Box]:
    """A few boxes that measure well, the likeliest first: plain, well lit, and coloured like some lamp."""
    camera_rgb = shrink(frame.small, _SEARCH_PX)
    height, width = camera_rgb.shape[:2]
    across, down = frame.size[0] / width, frame.size[1] / height
    doubt, reach = _doubt(frame, camera_rgb), _WINDOW_PX // 2
    boxes: list[Box] = []
    for _ in range(_TRIED):
        y, x = divmod(int(doubt.argmin()), width)
        if np.isinf(doubt[y, x]) or len(boxes) == _OFFERED:
            break
        doubt[max(y - _APART_PX, 0) : y + _APART_PX, max(x - _APART_PX, 0) : x + _APART_PX] = np.inf
        box = (
            int((x - reach) * across),
            int((y - reach) * down),
            int(_WINDOW_PX * across),
            int(_WINDOW_PX * down),
        )
        if not frame.measure(box).problem:
            boxes.append(box)
    return boxes


def unlike_lamps_deg(frame: Frame, camera_rgb: NDArray) -> NDArray[np.float64]:
    """The angle from each (..., 3) colour to the nearest usual lamp's; 0 if the camera has no matrix."""
    return off_white_deg(frame.colour, camera_rgb) if frame.colour else np.zeros(camera_rgb.shape[:-1])


def _doubt(frame: Frame, camera_rgb: NDArray[np.float32]) -> NDArray[np.float64]:
    """How unlikely the window round each pixel is to be neutral, roughly in degrees; infinite if unfit."""
    window = (_WINDOW_PX + 2,) * 2  # with a margin, so that no box touches an edge
    mean = np.maximum(cv2.blur(camera_rgb, window), 1e-6)
    variance = np.maximum(cv2.blur(camera_rgb**2, window) - mean**2, 0)
    roughness = np.sqrt(variance.sum(axis=2)) / np.linalg.norm(mean, axis=2)
    level = mean[..., 1]
    doubt = 0.25 * angular_error(mean, frame.row["gray_world"]) + 20 * roughness
    # White things are among the brightest, and the night sky, which is plain too, among the darkest.
    doubt += 1.5 * np.log2(np.maximum(np.quantile(level, 0.97) / level, 1))
    doubt += 0.7 * unlike_lamps_deg(frame, mean)
    burnt = (camera_rgb.max(axis=2) > 0.9 * frame.clip).view(np.uint8)
    unfit = cv2.dilate(burnt, np.ones(window, np.uint8), borderValue=1) > 0  # the border, too
    return np.where(unfit | (roughness > _ROUGHEST), np.inf, doubt)
