"""Dense registration of two grey pictures that a homography has already brought close.

DIS finds large parallax. Lucas-Kanade steps then refine it. Their normal equations are solved on
a pyramid, so that each place uses the smallest window that its texture and noise allow, and flat,
noisy or changed places take their flow from their surroundings.

Flow is kept on cells of `CELL` × `CELL` reference pixels: the reference at p shows what the target
shows at `target_from_reference` (p + flow).
"""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from ispw_tools.align.geometry import Matrix, Size, inside, pixel_grid, scaled, shifted, size_of

CELL = 4
Plane = NDArray[np.float32]
import os

P = lambda k, d: float(os.environ.get(k, d))


@dataclass(frozen=True)
class Field:
    """What is known of each cell. Lengths are in reference pixels."""

    flow_xy: Plane
    information: Plane
    """(h, w, 3): xx, xy and yy of the inverse covariance of the flow that was measured there."""
    texture: Plane
    """The target's gradient magnitude: how much a misalignment would show."""
    doubt: Plane
    """How far off the flow may still be."""
    agrees: NDArray[np.bool_]
    """Both pictures show the same detail."""
    differs: NDArray[np.bool_]
    """One shows detail that the other lacks. A flat cell neither agrees nor differs."""
    seen: NDArray[np.bool_]
    """The cell lies on the target."""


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


def pool(picture: NDArray, factor: int = CELL) -> NDArray:
    """The mean of each `factor` × `factor` block; `factor` is a power of two."""
    while factor > 1:  # OpenCV has a fast path for halving alone
        picture = cv2.resize(picture, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        factor //= 2
    return picture


def find_flow(reference: Plane, target: Plane, target_from_reference: Matrix, thorough: bool) -> Field:
    """Register `target` to `reference`, whose sides are multiples of `CELL`.

    Both are gamma-like, about 0..1, and of like sharpness; tone and shading may differ. `thorough`
    spends more time on the edges of near objects.
    """
    still = np.zeros((reference.shape[0] // CELL, reference.shape[1] // CELL, 2), np.float32)
    reference = cv2.GaussianBlur(reference, (5, 5), P("SG", 0.6))
    target = cv2.GaussianBlur(target, (5, 5), P("SG", 0.6))
    pair = _Pair(reference, target, target_from_reference)
    small = max(reference.shape) <= 1000
    flow_xy = pair.search(still, 1 if small or (thorough and P("FULL", 1)) else 2)
    for _ in range(int(P("IT", 2)) + thorough):
        field, pull = pair.compare(flow_xy)
        flow_xy = _solve(field, pull)
    field = pair.compare(flow_xy)[0] if thorough else field
    return Field(**vars(field) | {"flow_xy": flow_xy})


class _Pair:
    """A reference, and a target brought to its tones."""

    def __init__(self, reference: Plane, target: Plane, target_from_reference: Matrix) -> None:
        self.reference, self.target, self.homography = reference, target, target_from_reference
        self.level = pool(reference)
        self.detail = reference - cv2.blur(reference, (int(P("HP", 13)),) * 2)
        self.energy = _window(pool(self.detail * self.detail))
        positions = cell_positions(np.zeros((*self.level.shape, 2), np.float32), target_from_reference)
        seen = inside(positions, size_of(target))
        levels = cv2.remap(
            pool(target), positions / CELL - 0.375, None, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE
        )
        self.gain = _contrast_gain(self.level, levels, seen)

    def warped(self, flow_xy: Plane) -> Plane:
        positions = pixel_positions(flow_xy, self.homography)
        return cv2.remap(self.target, positions, None, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)

    def search(self, still: Plane, shrink: int) -> Plane:
        """A first flow, good to a pixel or so where there is texture."""
        first, second = pool(self.reference, shrink), pool(self.warped(still), shrink)
        noise = float(np.quantile(self.energy[::2, ::2], 0.1)) * P("NF", 4)
        gain = cv2.resize(self.gain, size_of(second))
        search = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
        search.setFinestScale(0)
        search.setPatchStride(int(P("ST", 4)))
        search.setGradientDescentIterations(int(P("GD", 8)))
        search.setVariationalRefinementIterations(int(P("VR", 0)))
        flow_xy = search.calc(_normalised(first, 1, noise), _normalised(second, gain, noise), None)
        return pool(flow_xy, CELL // shrink) * shrink

    def compare(self, flow_xy: Plane) -> tuple[Field, Plane]:
        """The evidence under a flow, and the right-hand sides of the step that would improve it."""
        warped = self.warped(flow_xy)
        detail = warped - cv2.blur(warped, (int(P("HP", 13)),) * 2)
        theirs = _window(pool(detail * detail))
        shared = _window(pool(detail * self.detail))
        wide = lambda x: cv2.blur(x, (5, 5))
        gain = np.clip(wide(shared) / (wide(theirs) + 1e-12), 0.6 * self.gain, 1.6 * self.gain)
        unexplained = np.maximum(self.energy - gain * (2 * shared - gain * theirs), 0)
        seen = inside(cell_positions(flow_xy, self.homography), size_of(self.target))
        noise = noise_floor(unexplained, self.level, seen)
        signal = gain * gain * theirs
        # 0 where the detail is the same, near 1 where it is unrelated.
        discord = np.maximum(unexplained - 2 * noise, 0) / (self.energy + signal + 2 * noise)
        # The target's gradients hold none of the reference's noise, which would pass for texture.
        dx, dy = (cv2.Sobel(detail, cv2.CV_32F, *order, ksize=1, scale=0.5) for order in ((1, 0), (0, 1)))
        xx, xy, yy = pool(dx * dx), pool(dx * dy), pool(dy * dy)
        error = (
            self.detail * cv2.resize(1 / gain, size_of(detail), interpolation=cv2.INTER_NEAREST_EXACT)
            - detail
        )
        pull_x, pull_y = pool(dx * error), pool(dy * error)
        weight = seen * gain * gain * np.maximum(1 - discord / P("DW", 0.35), 0) ** 2 / (unexplained + noise)
        differs = discord > P("DD", 0.3)
        step = np.hypot(_window(pull_x), _window(pull_y)) / (_window(xx + yy) + noise / gain**2 + 1e-12)
        field = Field(
            flow_xy=flow_xy,
            information=cv2.merge([xx * weight, xy * weight, yy * weight]),
            texture=np.sqrt(xx + yy),
            doubt=step,
            agrees=seen & (signal > noise) & (discord < 0.15),
            differs=differs,
            seen=seen,
        )
        return field, cv2.merge([pull_x * weight, pull_y * weight])


def _window(cells: Plane) -> Plane:
    return cv2.GaussianBlur(cells, (3, 3), 0.85)


def _contrast_gain(ours: Plane, theirs: Plane, seen: NDArray[np.bool_]) -> Plane:
    """The factor that takes the target's local contrast to the reference's, from levels alone."""
    if not seen.any():
        return np.ones_like(ours)
    shares = np.linspace(0.02, 0.98, 9)
    low, high = (np.quantile(levels[::2, ::2][seen[::2, ::2]], shares) for levels in (theirs, ours))
    ratio = high.mean() / max(low.mean(), 1e-4)
    slopes = (np.diff(high) + 0.02 * ratio) / (np.diff(low) + 0.02)
    slope = np.interp(theirs, (low[1:] + low[:-1]) / 2, slopes)
    side = max(ours.shape) // 8 | 1
    mean_ours, mean_theirs = (
        cv2.blur((levels * seen).astype(np.float32), (side, side)) + 1e-4
        for levels in (ours, np.interp(theirs, low, high))
    )
    return np.maximum(slope * np.clip(mean_ours / mean_theirs, 0.5, 2), 1e-3).astype(np.float32)


def _normalised(picture: Plane, gain: Plane | float, noise: float) -> NDArray[np.uint8]:
    """Detail at even contrast, as DIS wants it; detail under the noise is not blown up."""
    detail = (picture - cv2.blur(picture, (15, 15))) * gain
    spread = cv2.sqrt(cv2.blur(detail * detail, (15, 15)) + (noise + 1e-7))
    return cv2.add(cv2.divide(detail, spread, scale=36), 128.0, dtype=cv2.CV_8U)


def noise_floor(unexplained: Plane, level: Plane, seen: NDArray[np.bool_]) -> Plane:
    """What is left unexplained in the well-aligned cells of each brightness."""
    sample = seen[::3, ::3]
    levels, values = level[::3, ::3][sample], unexplained[::3, ::3][sample]
    if len(levels) < 64:
        return np.full_like(level, 1e-7)
    bands = np.array_split(np.argsort(levels), 8)
    floors = [1.4 * np.quantile(values[band], 0.2) + 1e-7 for band in bands]
    return np.interp(level, [levels[band].mean() for band in bands], floors).astype(np.float32)


def _solve(field: Field, pull: Plane) -> Plane:
    """The flow that best meets each cell's equations, with the next coarser level as its prior."""
    xx, xy, yy = cv2.split(field.information)
    trend = _trend(field) * P("TR", 1)
    u, v = cv2.split(field.flow_xy - trend)
    levels = [[xx, xy, yy, xx * u + xy * v + pull[..., 0], xy * u + yy * v + pull[..., 1]]]
    while min(levels[-1][0].shape) > 4:
        levels.append([4 * cv2.pyrDown(plane) for plane in levels[-1]])
    levels[0] = [P("W0", 4) * _window(plane) for plane in levels[0]]
    flow_xy = np.zeros((*levels[-1][0].shape, 2), np.float32)
    for depth, (xx, xy, yy, right_u, right_v) in reversed(list(enumerate(levels))):
        prior = P("LAM", 10) / P("DEC", 3) ** depth
        if flow_xy.shape[:2] != xx.shape:
            flow_xy = cv2.pyrUp(flow_xy, dstsize=size_of(xx))
        # Along an edge the equations say nothing, however strong the edge is.
        hold = prior + P("AP", 0.01) * (xx + yy)
        xx, yy = xx + hold, yy + hold
        right_u, right_v = right_u + hold * flow_xy[..., 0], right_v + hold * flow_xy[..., 1]
        flow_xy = cv2.merge([yy * right_u - xy * right_v, xx * right_v - xy * right_u])
        flow_xy /= (xx * yy - xy * xy)[..., None]
    return flow_xy + trend


def _trend(field: Field) -> Plane:
    """The flow that two lenses explain: a cubic, which carries on sensibly where there is no texture."""
    height, width = field.texture.shape
    strength = field.information[..., 0] + field.information[..., 2]
    size = (24, 18)
    weight = cv2.resize(strength, size, interpolation=cv2.INTER_AREA) + 1e-9
    means = (
        cv2.resize(field.flow_xy * strength[..., None], size, interpolation=cv2.INTER_AREA)
        / weight[..., None]
    )

    def terms(size):
        x, y = np.moveaxis((pixel_grid(size) + 0.5) / size * 2 - 1, 2, 0)
        r = x * x + y * y * (height / width) ** 2
        return np.stack([x**0, x, y, x * x, x * y, y * y, x * r, y * r], -1).reshape(-1, 8)

    A, b = terms(size), means.reshape(-1, 2)
    w0 = (weight / (weight + P("TW", 0.05))).ravel()
    w = w0
    for _ in range(5):
        c = np.linalg.solve(A.T @ (A * w[:, None]) + 0.01 * np.eye(8), A.T @ (b * w[:, None]))
        w = w0 / np.hypot(1, np.linalg.norm(A @ c - b, axis=1) / 0.5)
    return cv2.resize((terms((96, 72)) @ c).reshape(72, 96, 2).astype(np.float32), (width, height))
