"""From each cell's Lucas-Kanade equations to one flow, and how sure it is.

The equations are summed up a pyramid and solved down it, each level with the one above as its prior. So
each place uses the smallest window that its texture and noise allow, and flat, noisy or changed places
take their flow from their surroundings. Where the evidence contradicts the prior, as at the edge of a
near object, the prior is loosened.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from ispw_tools.align.cells import Plane, length
from ispw_tools.align.geometry import Size, pixel_grid, size_of

_TREND_GRID = (24, 18)
_SPREAD, _SPREAD_GROWTH = 0.008, 6
"""The variance of a smooth scene's flow about the level above, in square pixels, and its growth a level."""


@dataclass(frozen=True)
class Estimate:
    """For each cell, in pixels of the reference."""

    flow_xy: Plane
    doubt: Plane
    """The standard error across the local edges, where an error would show."""
    slack: Plane
    """The standard error along them."""


def smooth_flow(flow_xy: Plane, equations: Sequence[Plane]) -> Estimate:
    """`equations` are xx, xy, yy and the two right-hand sides of a step from `flow_xy`, over their noise."""
    xx, xy, yy, pull_u, pull_v = _across_lines(*equations)
    trend = _lens_trend(flow_xy, xx + yy)
    u, v = cv2.split(flow_xy - trend)
    levels = [[xx, xy, yy, xx * u + xy * v + pull_u, xy * u + yy * v + pull_v]]
    while min(levels[-1][0].shape) > 4:
        levels.append([4 * cv2.pyrDown(plane) for plane in levels[-1]])
    levels[0] = [4 * cv2.GaussianBlur(plane, (3, 3), 0.85) for plane in levels[0]]

    u = v = across = along = np.zeros_like(levels[-1][0])
    for depth, (xx, xy, yy, right_u, right_v) in reversed(list(enumerate(levels))):
        if u.shape != xx.shape:
            u, v, across, along = (cv2.pyrUp(plane, dstsize=size_of(xx)) for plane in (u, v, across, along))
        pull_u, pull_v = right_u - xx * u - xy * v, right_v - xy * u - yy * v
        strength = xx + yy + 1e-6
        spread = _SPREAD * _SPREAD_GROWTH**depth + _departure(pull_u * pull_u + pull_v * pull_v, strength)
        weakest = np.maximum(strength - length(xx - yy, 2 * xy), 0) / 2
        across = 1 / (strength + 1 / (across + 0.3 * spread))
        along = 1 / (weakest + 1 / (along + 0.3 * spread))
        # Along an edge the equations say nothing, however strong the edge is.
        hold = 1 / spread + 0.003 * strength
        xx, yy = xx + hold, yy + hold
        determinant = xx * yy - xy * xy
        u = u + (yy * pull_u - xy * pull_v) / determinant
        v = v + (xx * pull_v - xy * pull_u) / determinant
    return Estimate(cv2.merge([u, v]) + trend, np.sqrt(across) / 2, np.sqrt(along))


def _across_lines(xx: Plane, xy: Plane, yy: Plane, pull_u: Plane, pull_v: Plane) -> tuple[Plane, ...]:
    """The equations, less what they claim along a straight line: that is aliasing, and locks in any slide."""
    a, b, c = (cv2.GaussianBlur(plane, (3, 3), 0.85) for plane in (xx, xy, yy))
    gap = length(a - c, 2 * b) + 1e-12
    roundness = np.maximum(a + c - gap, 0) / (a + c + gap)
    half_dropped = 0.5 / (1 + np.square(roundness / 0.06))
    # [[p, q], [q, r]] shrinks the line's direction, whose doubled angle has this cosine and sine.
    cosine, sine = (c - a) / gap, -2 * b / gap
    p, q, r = 1 - half_dropped * (1 + cosine), -half_dropped * sine, 1 - half_dropped * (1 - cosine)
    top_left, top_right = p * xx + q * xy, p * xy + q * yy
    return (
        top_left * p + top_right * q,
        top_left * q + top_right * r,
        (q * xx + r * xy) * q + (q * xy + r * yy) * r,
        p * pull_u + q * pull_v,
        q * pull_u + r * pull_v,
    )


def _departure(squared_pull: Plane, strength: Plane) -> Plane:
    """The variance to allow beyond a smooth scene's: where the pull exceeds noise, and round such places."""
    excess = np.maximum(cv2.blur(squared_pull / strength, (3, 3)) - 0.8, 0)
    here = excess / np.maximum(cv2.blur(strength, (3, 3)), 1e-6)
    return 100 * (here + np.maximum(cv2.blur(np.minimum(here, 1), (15, 15)), 0))


def _lens_trend(flow_xy: Plane, strength: Plane) -> Plane:
    """The flow that two lenses explain: a cubic, which carries on sensibly where there is no texture."""
    height, width = strength.shape
    weight, *sums = (
        cv2.resize(plane, _TREND_GRID, interpolation=cv2.INTER_AREA).ravel()
        for plane in (strength + 1e-9, *(part * strength for part in cv2.split(flow_xy)))
    )
    terms, means = _lens_terms(_TREND_GRID, height / width), np.stack(sums, axis=1) / weight[:, None]
    # No region counts for more than its area, however sharp it is.
    trust = fair = weight / (weight + 0.1)
    for _ in range(5):
        weighted = terms.T * trust
        fit = np.linalg.solve(weighted @ terms + 0.01 * np.eye(terms.shape[1]), weighted @ means)
        trust = fair / np.hypot(1, np.linalg.norm(terms @ fit - means, axis=1) / 0.5)
    fine = (_lens_terms((96, 72), height / width) @ fit).astype(np.float32)
    return cv2.resize(fine.reshape(72, 96, 2), (width, height))


def _lens_terms(grid: Size, aspect: float) -> NDArray[np.float64]:
    x, y = (2 * (pixel_grid(grid).reshape(-1, 2) + 0.5) / grid - 1).T
    radius = x * x + (aspect * y) ** 2
    return np.stack([np.ones_like(x), x, y, x * x, x * y, y * y, x * radius, y * radius], axis=1)
