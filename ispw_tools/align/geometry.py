"""Homographies between pixel grids. A pixel's centre has whole coordinates."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

Matrix = NDArray[np.float64]
Size = tuple[int, int]
"""Width, height."""


def size_of(picture: NDArray) -> Size:
    return picture.shape[1], picture.shape[0]


def shifted(x: float, y: float) -> Matrix:
    return np.array([[1, 0, x], [0, 1, y], [0, 0, 1]], np.float64)


def scaled(x: float, y: float | None = None) -> Matrix:
    """From a grid to one with `x` by `y` times the pixels over the same frame."""
    y = x if y is None else y
    return np.array([[x, 0, (x - 1) / 2], [0, y, (y - 1) / 2], [0, 0, 1]], np.float64)


def resized(source: Size, result: Size) -> Matrix:
    """From a picture to its resized copy."""
    return scaled(result[0] / source[0], result[1] / source[1])


def project(homography: Matrix, points_xy: ArrayLike) -> NDArray[np.float64]:
    """Map (..., 2) points."""
    mapped = np.asarray(points_xy, np.float64) @ homography[:, :2].T + homography[:, 2]
    return mapped[..., :2] / mapped[..., 2:]


def corners(size: Size) -> NDArray[np.float64]:
    """The centres of a picture's four corner pixels, in order around it."""
    right, bottom = size[0] - 1, size[1] - 1
    return np.array([[0, 0], [right, 0], [right, bottom], [0, bottom]], np.float64)


def centre(size: Size) -> NDArray[np.float64]:
    return (np.array(size) - 1) / 2


def inside(points_xy: NDArray, size: Size) -> NDArray[np.bool_]:
    """Which of the (..., 2) points lie on the picture."""
    x, y = points_xy[..., 0], points_xy[..., 1]
    return (x >= 0) & (y >= 0) & (x <= size[0] - 1) & (y <= size[1] - 1)


def jacobian(homography: Matrix, point_xy: ArrayLike) -> Matrix:
    """The 2×2 linear part of a homography near a point."""
    origin, *steps = project(homography, np.asarray(point_xy) + np.array([[0, 0], [1, 0], [0, 1]]))
    return (steps - origin).T


def magnification(homography: Matrix, point_xy: ArrayLike) -> float:
    """How many pixels of the result span one pixel of the source, near a point."""
    return float(np.sqrt(abs(np.linalg.det(jacobian(homography, point_xy)))))


def pixel_grid(size: Size) -> NDArray[np.float32]:
    """(H, W, 2): each pixel's own x and y."""
    grid = np.empty((size[1], size[0], 2), np.float32)
    grid[..., 0] = np.arange(size[0])
    grid[..., 1] = np.arange(size[1])[:, None]
    return grid
