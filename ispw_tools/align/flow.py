"""Dense registration of two grey pictures that a homography has already brought close.

DIS finds large parallax. Lucas-Kanade steps then refine it, and `smoothing` solves their equations.

The pictures are gamma-like, from about 0 to 1, and of like sharpness. Flow is kept on the reference's
cells: the reference at p shows what the target shows at `target_from_reference` (p + flow).
"""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from ispw_tools.align.cells import CELL, Plane, cell_positions, noise_floor, pixel_positions, pool, sample
from ispw_tools.align.dis import dis_flow, even_contrast
from ispw_tools.align.geometry import Matrix, inside, scaled, size_of
from ispw_tools.align.smoothing import Estimate, smooth_flow


@dataclass(frozen=True)
class Field(Estimate):
    """The flow, and what the pictures say of each cell under it."""

    texture: Plane
    """The target's gradient magnitude: how much a misalignment would show."""
    discord: Plane
    """0 where the pictures' detail is the same, or lost in noise; near 1 where it is unrelated."""
    agrees: NDArray[np.bool_]
    """Both show the same detail, above the noise."""
    seen: NDArray[np.bool_]
    """The cell lies on the target."""


def search_flow(reference: Plane, target: Plane, target_from_reference: Matrix, shrunk: int) -> Plane:
    """A first flow, from pictures at 1/`shrunk` of the size that the matrix and the flow are for.

    It is good to one of their pixels or so, where there is texture. Tone and shading may differ.
    """
    homography = scaled(1 / shrunk) @ target_from_reference @ scaled(shrunk)
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    warped = cv2.warpPerspective(target, homography, size_of(reference), None, flags, cv2.BORDER_REPLICATE)
    # At finer scales, smoothing costs too much.
    smoothness = 150 if shrunk == CELL else 0
    # On a large picture, sparser patches still follow the outlines of near objects, in half the time.
    stride = 6 if max(reference.shape) > 1500 else 4
    flow_xy = dis_flow(even_contrast(reference), even_contrast(warped), 8, smoothness, stride)
    return pool(flow_xy, CELL // shrunk) * shrunk


def refine_flow(
    reference: Plane, target: Plane, target_from_reference: Matrix, flow_xy: Plane, steps: int
) -> Field:
    """Take a first flow to a fraction of a pixel. The two must have the same tones, or soft edges shift."""
    pair = _Pair(reference, target, target_from_reference)
    for _ in range(steps - 1):
        flow_xy = pair.step(flow_xy).flow_xy
    return pair.step(flow_xy)


class _Pair:
    def __init__(self, reference: Plane, target: Plane, target_from_reference: Matrix) -> None:
        self.target, self.homography = _detail(target), target_from_reference
        self.level, self.detail = pool(reference), _detail(reference)
        self.energy = _nearby(self.detail * self.detail)

    def step(self, flow_xy: Plane) -> Field:
        """Weigh the evidence under a flow, and improve the flow by it."""
        detail = sample(self.target, pixel_positions(flow_xy, self.homography))
        seen = inside(cell_positions(flow_xy, self.homography), size_of(self.target))
        theirs, shared = _nearby(detail * detail), _nearby(detail * self.detail)
        # Lenses and local tone mapping leave one picture with a little more contrast here and there.
        found = cv2.blur(shared, (5, 5)) / (cv2.blur(theirs, (5, 5)) + 1e-12)
        gain = np.clip(found, 0.6, 1.6)
        signal = gain * gain * theirs
        unexplained = np.maximum(self.energy - 2 * gain * shared + signal, 0)
        noise = noise_floor(unexplained, self.level, seen)
        discord = np.maximum(unexplained - 2 * noise, 0) / (self.energy + signal + 2 * noise)

        # The target's gradients hold none of the reference's noise, which would pass for texture.
        dx, dy = (cv2.Sobel(detail, cv2.CV_32F, *order, ksize=1, scale=0.5) for order in ((1, 0), (0, 1)))
        error = cv2.resize(1 / gain, size_of(detail), interpolation=cv2.INTER_NEAREST_EXACT)
        error *= self.detail
        error -= detail
        terms = [pool(a * b) for a, b in ((dx, dx), (dx, dy), (dy, dy), (dx, error), (dy, error))]
        weight = seen * gain * gain * 2 / (unexplained + noise)
        # Detail that the two do not share, or that drowns in noise, would hold the flow where it is.
        weight *= np.square(np.maximum(1 - 2 * discord, 0)) * np.clip(found / gain, 0, 1)
        weight *= (signal + 0.4 * noise) / (signal + noise)
        return Field(
            **vars(smooth_flow(flow_xy, [term * weight for term in terms])),
            texture=np.sqrt(terms[0] + terms[2]),
            discord=discord,
            agrees=seen & (signal > noise) & (discord < 0.15),
            seen=seen,
        )


def _detail(grey: Plane) -> Plane:
    """The band between aliasing and shading."""
    soft: Plane = cv2.GaussianBlur(grey, (3, 3), 0.6)
    soft -= cv2.blur(soft, (7, 7))
    return soft


def _nearby(plane: Plane) -> Plane:
    """The mean over each cell and, with less weight, its neighbours."""
    return cv2.GaussianBlur(pool(plane), (3, 3), 0.85)
