"""The grid of cells on which flow and everything measured with it is kept."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from ispw_tools.align.geometry import Matrix, pixel_grid, scaled, shifted, size_of

CELL = 4
"""A cell's side, in pixels of the reference."""
Plane = NDArray[Any]
"""float32; OpenCV's own annotations cannot say so."""


def pool(picture: NDArray, factor: int = CELL) -> NDArray:
    """The mean of each `factor` × `factor` block; `factor` is a power of two."""
    while factor > 1:  # OpenCV has a fast path for halving alone
        picture = cv2.resize(picture, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        factor //= 2
    return picture


def sample(picture: Plane, points_xy: Plane) -> Plane:
    """Bilinear, with the picture's edge repeated."""
    return cv2.remap(picture, points_xy, None, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)


def length(x: Plane, y: Plane) -> Plane:
    """`cv2.magnitude` rounds by where its input lies in memory, so two builds would differ."""
    return np.sqrt(x * x + y * y)


def cell_positions(flow_xy: Plane, target_from_reference: Matrix) -> Plane:
    """Where each cell's centre lies on the target."""
    moved = pixel_grid(size_of(flow_xy)) + flow_xy / CELL
    return cv2.perspectiveTransform(moved, target_from_reference @ scaled(CELL))


def pixel_positions(flow_xy: Plane, target_from_reference: Matrix, zoom: int = 1) -> Plane:
    """The map for `cv2.remap`, on a grid with `zoom` pixels to one of the reference."""
    # A ring of extra cells lets the interpolation carry on to the frame's edge.
    ringed = cv2.copyMakeBorder(flow_xy, 1, 1, 1, 1, cv2.BORDER_REPLICATE)
    positions = cell_positions(ringed, target_from_reference @ shifted(-CELL, -CELL))
    step = CELL * zoom
    return cv2.resize(positions, None, fx=step, fy=step)[step:-step, step:-step]


def curve(levels: Plane, knots: NDArray, values: NDArray) -> Plane:
    """`np.interp` for gamma-like levels from 0 to 2, through a table, which is ten times as quick."""
    table = np.interp(np.arange(256) / 128, knots, values).astype(np.float32)
    return cv2.LUT(cv2.convertScaleAbs(levels, alpha=128), table)


def noise_floor(unexplained: Plane, level: Plane, seen: NDArray[np.bool_]) -> Plane:
    """What is left unexplained in the well-aligned cells of each brightness."""
    step = max(1, max(level.shape) // 80)
    some = seen[::step, ::step]
    levels, values = level[::step, ::step][some], unexplained[::step, ::step][some]
    if len(levels) < 64:
        return np.full_like(level, 1e-7)
    bands = np.argsort(levels)[: len(levels) // 8 * 8].reshape(8, -1)
    return curve(level, levels[bands].mean(axis=1), 1.4 * np.quantile(values[bands], 0.2, axis=1) + 1e-7)
