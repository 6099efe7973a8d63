"""Optical flow between the two pictures of a training pair, for aligned losses and aligned scores.

The ISPW paper uses PWC-Net here. DIS needs no weights and no GPU, and is in plain OpenCV.

Flow is (H, W, 2), x then y, in pixels, on the reference's grid: the reference at p shows what the
moving picture shows at p + flow. Pictures are (H, W) or (H, W, C), of any type and range; the two
may differ in colour, tone and noise.
"""

from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from ispw_tools.align.geometry import Size, pixel_grid, size_of

Flow = NDArray[Any]
"""float32; OpenCV's own annotations cannot say so."""

_MIN_SIDE = 32  # DIS refuses, or misreads, pictures of less than a few patches
_SURROUND = (31, 31)


class PairFlow(NamedTuple):
    flow_xy: Flow
    valid: NDArray[np.bool_]
    """(H, W): the flow lands on the moving picture, and the backward flow leads home again."""


def align_pair(reference: NDArray, moving: NDArray, *, quick: bool = False) -> PairFlow:
    """The flow that `warp` takes to bring `moving` onto `reference`, and where it can be trusted.

    `quick` stops the search at half size, for under a third of the time and a coarser flow.
    Pictures with a side under 32 pixels get no flow.
    """
    first, second = _details(reference, moving)
    forward, backward = _search(first, second, quick), _search(second, first, quick)
    return PairFlow(forward, consistent(forward, backward) & lands_inside(forward))


def pair_flow(reference: NDArray, moving: NDArray, *, quick: bool = False) -> Flow:
    """The flow of `align_pair` alone, in half the time."""
    return _search(*_details(reference, moving), quick)


def warp(moving: NDArray, flow_xy: Flow) -> NDArray:
    """Sample a picture of up to four channels at p + flow, bilinearly, repeating its edge.

    The type is kept, so pass floats to avoid rounding.
    """
    positions = pixel_grid(size_of(flow_xy)) + flow_xy
    return cv2.remap(moving, positions, None, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)


def consistent(forward: Flow, backward: Flow) -> NDArray[np.bool_]:
    """The forward-backward test (ISPW eq. 5), with the constants of Meister et al. 2018."""
    returned = warp(backward, forward)
    lengths = _squared_length(forward) + _squared_length(returned)
    return _squared_length(forward + returned) < 0.01 * lengths + 0.5


def lands_inside(flow_xy: Flow, slack_px: float = 0.5) -> NDArray[np.bool_]:
    """Where p + flow is at most `slack_px` beyond the centres of the picture's outer pixels."""
    width, height = size_of(flow_xy)
    positions = pixel_grid((width, height)) + flow_xy
    far = (width - 1 + slack_px, height - 1 + slack_px)
    return cv2.inRange(positions, np.array([-slack_px, -slack_px]), np.array(far)) > 0


def resize_flow(found: PairFlow, size: Size) -> PairFlow:
    """The same motion on a grid of another size, such as the mosaic's from the packed RAW's."""
    flow_xy = cv2.resize(found.flow_xy, size)
    flow_xy *= np.divide(size, size_of(found.flow_xy), dtype=np.float32)
    valid = cv2.resize(found.valid.view(np.uint8), size, interpolation=cv2.INTER_NEAREST_EXACT)
    return PairFlow(flow_xy, valid.view(np.bool_))


def _squared_length(flow_xy: Flow) -> NDArray[np.float32]:
    squares = flow_xy * flow_xy
    return squares[..., 0] + squares[..., 1]


def _details(reference: NDArray, moving: NDArray) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    if size_of(reference) != size_of(moving):
        raise ValueError(f"Flow needs pictures of one size, not {size_of(reference)} and {size_of(moving)}.")
    return _detail(reference), _detail(moving)


def _detail(picture: NDArray) -> NDArray:
    """Grey detail at even contrast. DIS compares levels, and those of the two pictures differ."""
    grey: NDArray = picture.astype(np.float32)
    if grey.ndim == 3:
        grey = cv2.transform(grey, np.full((1, grey.shape[2]), 1 / grey.shape[2]))
    grey = cv2.GaussianBlur(grey, (5, 5), 0.6)
    detail = grey - cv2.blur(grey, _SURROUND)
    # The floor, a share of the picture's level, keeps the noise of flat places from passing for detail.
    floor = (0.05 * cv2.mean(grey)[0]) ** 2 + 1e-12
    spread = cv2.sqrt(np.maximum(cv2.blur(detail * detail, _SURROUND), 0) + floor)
    return cv2.add(cv2.divide(detail, spread, scale=40), 128.0, dtype=cv2.CV_8U)


def _search(first: NDArray[np.uint8], second: NDArray[np.uint8], quick: bool) -> Flow:
    if min(first.shape) < _MIN_SIDE:
        return np.zeros((*first.shape, 2), np.float32)
    search = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
    search.setFinestScale(1 if quick else 0)
    search.setGradientDescentIterations(12)
    # Smoother than the preset: what is left between the pictures of a pair varies slowly, and noise does not.
    search.setVariationalRefinementAlpha(25 if quick else 60)
    return search.calc(first, second, np.empty(0, np.float32))
