"""Optical flow between the two pictures of a training pair, for aligned losses and aligned scores.

Flow is (H, W, 2), x then y, in pixels, on the reference's grid: the reference at p shows what the
moving picture shows at p + flow. Pictures are (H, W) or (H, W, C), of any type and range; the two
may differ in colour, tone and noise.
"""

from functools import partial
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from ispw_tools.align.cells import Plane, sample
from ispw_tools.align.dis import dis_flow, even_contrast
from ispw_tools.align.geometry import Size, pixel_grid, size_of

# With fewer steps or more smoothness, the two ways agree across an occlusion, which the mask then misses.
_search = partial(dis_flow, steps=16, smoothness=40)


class PairFlow(NamedTuple):
    flow_xy: Plane
    valid: NDArray[np.bool_]
    """(H, W): the flow lands on the moving picture, and the backward flow leads home again."""


def align_pair(reference: NDArray, moving: NDArray) -> PairFlow:
    """The flow that `warp` takes to bring `moving` onto `reference`, and where it can be trusted."""
    first, second = _details(reference, moving)
    forward, backward = _search(first, second), _search(second, first)
    return PairFlow(forward, _consistent(forward, backward) & lands_inside(forward))


def pair_flow(reference: NDArray, moving: NDArray) -> Plane:
    """The flow of `align_pair` alone, in half the time."""
    return _search(*_details(reference, moving))


def warp(moving: NDArray, flow_xy: Plane) -> NDArray:
    """Sample a picture of up to four channels at p + flow, bilinearly, repeating its edge.

    The type is kept, so pass floats to avoid rounding.
    """
    return sample(moving, pixel_grid(size_of(flow_xy)) + flow_xy)


def lands_inside(flow_xy: Plane, slack_px: float = 0.5) -> NDArray[np.bool_]:
    """Where p + flow is at most `slack_px` beyond the centres of the picture's outer pixels."""
    width, height = size_of(flow_xy)
    positions = pixel_grid((width, height)) + flow_xy
    far = (width - 1 + slack_px, height - 1 + slack_px)
    return cv2.inRange(positions, np.array([-slack_px, -slack_px]), np.array(far)) > 0


def resize_flow(found: PairFlow, size: Size) -> PairFlow:
    """The same motion on a grid of another size, such as the mosaic's from the packed RAW's."""
    flow_xy = cv2.resize(cv2.transform(found.flow_xy, np.diag(np.divide(size, size_of(found.flow_xy)))), size)
    valid = cv2.resize(found.valid.view(np.uint8), size, interpolation=cv2.INTER_NEAREST_EXACT)
    return PairFlow(flow_xy, valid.view(np.bool_))


def _consistent(forward: Plane, backward: Plane) -> NDArray[np.bool_]:
    """The forward-backward test (ISPW eq. 5), with the constants of Meister et al. 2018."""
    returned = warp(backward, forward)
    lengths = _squared_length(forward) + _squared_length(returned)
    return _squared_length(forward + returned) < 0.01 * lengths + 0.5


def _squared_length(flow_xy: Plane) -> Plane:
    squares = flow_xy * flow_xy
    return squares[..., 0] + squares[..., 1]


def _details(reference: NDArray, moving: NDArray) -> tuple[NDArray, NDArray]:
    if size_of(reference) != size_of(moving):
        raise ValueError(f"Flow needs pictures of one size, not {size_of(reference)} and {size_of(moving)}.")
    return even_contrast(_grey(reference)), even_contrast(_grey(moving))


def _grey(picture: NDArray) -> Plane:
    levels = picture.astype(np.float32)
    return levels if levels.ndim == 2 else cv2.transform(levels, np.ones((1, levels.shape[2])))
