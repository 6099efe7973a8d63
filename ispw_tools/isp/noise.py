"""How noisy a frame is: measured from its flat parts, and held against what its file claims."""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
from numpy.typing import ArrayLike, NDArray

_BLOCK = 16  # cells a side
_MOST_BLOCKS = 6000  # of each plane
_LEVELS = 24
_FLAT_SHARE = 0.2
_MEDIAN_OF_MEAN_SQUARE = 0.9896  # of 64 unit normal values
_LEAST_VARIANCE = 1e-10
# A profile is believed while the measured variance is within these multiples of it. Texture can only add.
_BELIEVED = (0.6, 2.5)
_RAISED_FROM = 1.1


@dataclass(frozen=True, eq=False)
class Noise:
    """variance = shot × signal + read for each of R, G, G and B, with black at 0 and white at 1.

    `origin` is "profile", "estimated" (the file has none) or "corrected" (the file's is plainly wrong).
    The sensor reports nothing below `floor`.
    """

    shot: NDArray[np.float64]
    read: NDArray[np.float64]
    origin: str = "profile"
    floor: float = -1.0

    def variance(self, planes: NDArray) -> NDArray:
        """The variance of each value of (4, h, w) planes."""
        return self.shot[:, None, None] * np.maximum(planes, 0) + self.read[:, None, None]


def frame_noise(planes: NDArray[np.float32], profile: ArrayLike | None = None, clip: float = 1.0) -> Noise:
    """The noise of normalised (4, h, w) planes: their profile of four (shot, read), or else an estimate."""
    floor = float(planes.min())
    measured = [_flat_variances(plane, floor, clip) for plane in planes]
    levels, variances = np.concatenate(measured, axis=1)
    origin = "estimated" if profile is None else "corrected"
    lines = np.array([_fit_line(levels, variances)] * 4)
    if profile is not None:
        claimed = np.asarray(profile, float)
        if np.isfinite(claimed).all() and claimed.min() >= 0 and claimed.any(axis=1).all():
            ratio = _ratio(claimed.mean(axis=0), levels, variances, 0.5)
            if _BELIEVED[0] <= ratio <= _BELIEVED[1]:
                origin, lines = "profile", claimed.copy()
    # Noise that is told as lower than it is comes through as blotches, and phones scale colours unequally.
    for line, points in zip(lines, measured, strict=True):
        if (ratio := _ratio(line, points[0], points[1], 0.25)) > _RAISED_FROM:
            line *= min(ratio, _BELIEVED[1])
    return Noise(lines[:, 0], np.maximum(lines[:, 1], _LEAST_VARIANCE), origin, floor)


def _ratio(line: NDArray, levels: NDArray, variances: NDArray, quantile: float) -> float:
    """How many times noisier than a line the measured points are; 1 if there are none."""
    predicted = np.maximum(line[0] * levels + line[1], _LEAST_VARIANCE)
    return float(np.quantile(variances / predicted, quantile)) if len(levels) else 1.0


def _flat_variances(plane: NDArray[np.float32], floor: float, clip: float) -> tuple[NDArray, NDArray]:
    """Signal levels across a plane's range, and the variance of the flattest blocks at each.

    Variance comes from a block's diagonal Haar detail and flatness from the rest of it. For white noise the
    two are independent, so choosing the flattest blocks does not choose the quietest.
    """
    rows, columns = plane.shape[0] // _BLOCK, plane.shape[1] // _BLOCK
    step = int(np.sqrt(rows * columns / _MOST_BLOCKS)) + 1
    tiled = plane[: rows * _BLOCK, : columns * _BLOCK].reshape(rows, _BLOCK, columns, _BLOCK)
    blocks = tiled[::step, :, ::step].swapaxes(1, 2).reshape(-1, _BLOCK, _BLOCK)
    floored = (blocks <= floor).mean(axis=(1, 2))
    usable = (blocks.max(axis=(1, 2)) < clip) & (floored < 0.8)
    blocks, floored = blocks[usable], floored[usable]
    if not len(blocks):
        return np.empty(0), np.empty(0)

    diagonal = (blocks[:, ::2, ::2] - blocks[:, ::2, 1::2] - blocks[:, 1::2, ::2] + blocks[:, 1::2, 1::2]) / 2
    variance = np.square(diagonal).mean(axis=(1, 2))
    texture = blocks.var(axis=(1, 2)) - variance / 4
    level = blocks.mean(axis=(1, 2))
    points = []
    for alike in np.array_split(np.argsort(level), np.clip(len(level) // 20, 1, _LEVELS)):
        flat = alike[np.argsort(texture[alike])[: int(_FLAT_SHARE * len(alike)) + 1]]
        measured = np.median(variance[flat]) / _MEDIAN_OF_MEAN_SQUARE
        points.append((np.median(level[flat]), measured / _variance_left(floored[flat].mean())))
    levels, variances = np.array(points, float).T
    return np.maximum(levels, 0), np.maximum(variances, _LEAST_VARIANCE)


def _variance_left(floored: float) -> float:
    """The variance of unit normal noise of which this share is cut off, as some cameras do at black."""
    above, z = 1 - floored, -NormalDist().inv_cdf(max(floored, 1e-9))
    density = NormalDist().pdf(z)
    return float((z**2 + 1) * above + z * density - (z * above + density) ** 2)


def _fit_line(levels: NDArray, variances: NDArray) -> tuple[float, float]:
    """The line of least relative error, with no negative term. Points far above it are texture."""
    if not len(levels):
        return 0.0, 0.0
    design = np.stack([levels, np.ones_like(levels)], axis=1) / variances[:, None]
    weights = np.ones_like(levels)
    for _ in range(8):
        weighted = design * weights[:, None]
        line = np.linalg.lstsq(weighted, weights)[0]
        if line.min() < 0:  # the other term is then fitted alone
            line = np.linalg.lstsq(weighted * (line > 0), weights)[0].clip(0)
        weights = 1 / np.hypot(1, (design @ line - 1) / 0.05)
    return float(line[0]), float(line[1])
