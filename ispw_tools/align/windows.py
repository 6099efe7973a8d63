"""Fit a homography to each window of a registered pair, and measure how well each is aligned.

Windows are squares on the reference, handled many at a time through a fixed grid of samples.
"""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from ispw_tools.align.cells import CELL, Plane, length, sample
from ispw_tools.align.geometry import Matrix, pixel_grid, scaled
from ispw_tools.align.registration import Registration

_SIDE = 32
_SHARES = (pixel_grid((_SIDE, _SIDE)).reshape(-1, 2) + 0.5) / _SIDE
_CORNERS = np.array([[0, 0], [1, 0], [1, 1], [0, 1]], np.float32)
_FITTED = np.flatnonzero((np.indices((_SIDE, _SIDE)) % 2 == 0).all(axis=0))
_BATCH = 256
_MIN_TRUSTED, _UNKNOWN_ERROR = 0.3, 1.5


@dataclass(frozen=True)
class Window:
    reference_from_window: Matrix
    """Moves a point of the window to where the whole frame's homography should be asked about it."""
    ncc: float
    misalignment: float
    """The mean remaining shift over what both pictures show, weighted by gradient, in reference pixels."""
    changed: float
    clipped: float
    gradient: float
    """The target's mean, for each reference pixel."""


def measure_windows(
    registration: Registration, origins_xy: NDArray, side: float, dense: bool
) -> list[Window]:
    """Measure the windows whose outer top left corners are `origins_xy`.

    If `dense`, they are measured as the flow warps them, where it is trusted; else as their homographies do.
    """
    field = registration.field
    # The thin seam that a near object's edge leaves is still misaligned. Only a changed patch is excused.
    shared = cv2.blur(registration.changed.astype(np.float32), (5, 5)) < 0.6
    layers = [
        *cv2.split(field.flow_xy),
        field.texture,
        field.texture * (registration.trusted + np.float32(0.1) * shared if dense else shared),
        registration.trusted.astype(np.float32),
        registration.error,
        registration.reference_grey,
        registration.changed.astype(np.float32),
        registration.target_clipped,
    ]
    batches = (origins_xy[start : start + _BATCH] for start in range(0, len(origins_xy), _BATCH))
    return [window for batch in batches for window in _measure(registration, layers, batch, side, dense)]


def _measure(
    registration: Registration, layers: list[Plane], origins_xy: NDArray, side: float, dense: bool
) -> list[Window]:
    points = (origins_xy[:, None] + _SHARES * side).astype(np.float32)
    on_cells = cv2.perspectiveTransform(points, scaled(1 / CELL))
    u, v, texture, weight, trusted, error, ours, changed, clipped = (
        sample(layer, on_cells) for layer in layers
    )
    flow_xy = cv2.merge([u, v])
    weight += 1e-3 * weight.mean(axis=1, keepdims=True) + 1e-9
    corners = (origins_xy[:, None] + _CORNERS * side).astype(np.float32)
    moved = corners + _corner_shifts(flow_xy[:, _FITTED], weight[:, _FITTED])
    homographies = [cv2.getPerspectiveTransform(*pair) for pair in zip(corners, moved, strict=True)]
    placed = wanted = points + flow_xy
    if dense:
        # Where most of a window is masked, the flow has failed, and the little that agrees may be chance.
        error[trusted.mean(axis=1) < _MIN_TRUSTED] += _UNKNOWN_ERROR
    else:
        placed = np.vstack(
            [cv2.perspectiveTransform(*pair) for pair in zip(points[:, None], homographies, strict=True)]
        )
    off = length(length(*cv2.split(placed - wanted)), error)
    theirs = sample(
        registration.target_grey, cv2.perspectiveTransform(placed, registration.target_grey_from_reference)
    )
    means = (layer.mean(axis=1) for layer in (changed, clipped, texture))
    columns = _ncc(ours, theirs), np.average(off, axis=1, weights=weight), *means
    return [Window(h, *map(float, values)) for h, *values in zip(homographies, *columns, strict=True)]


def _motion_terms(shares_xy: NDArray) -> NDArray[np.float64]:
    """(N, 2, 8): the shifts that the eight parameters of a homography near the identity cause."""
    x, y = (2 * shares_xy.astype(np.float64) - 1).T
    one, none = np.ones_like(x), np.zeros_like(x)
    rows = [[one, none, x, y, none, none, x * x, x * y], [none, one, none, none, x, y, x * y, y * y]]
    return np.array(rows).transpose(2, 0, 1)


def _corner_shifts(flow_xy: Plane, weight: Plane) -> Plane:
    """(N, 4, 2) of the homographies with the least weighted mean distance to each window's flow.

    The distance is not squared, so a window follows its main surface and ignores a small near object.
    """
    terms = _motion_terms(_SHARES[_FITTED])
    products = np.einsum("sai,saj->sij", terms, terms).reshape(len(terms), -1)
    flat_terms = terms.reshape(-1, 8)
    stiffness = 1e-4 * np.diag([0, 0, 1, 1, 1, 1, 10, 10])
    trust = weight
    for _ in range(10):
        trust = trust / trust.sum(axis=1, keepdims=True)
        normal = (trust @ products).reshape(-1, 8, 8) + stiffness
        right = (flow_xy * trust[..., None]).reshape(len(trust), -1) @ flat_terms
        parameters = np.linalg.solve(normal, right[..., None])[..., 0]
        off = (parameters @ flat_terms.T).reshape(flow_xy.shape) - flow_xy
        trust = weight / np.sqrt(off[..., 0] ** 2 + off[..., 1] ** 2 + 0.04**2)
    return np.einsum("cai,ni->nca", _motion_terms(_CORNERS), parameters).astype(np.float32)


def _ncc(ours: Plane, theirs: Plane) -> Plane:
    """Zero-mean NCC of each row, as it would be if `ours` had no noise."""
    ours, theirs = (rows - rows.mean(axis=1, keepdims=True) for rows in (ours, theirs))
    variance = (ours * ours).mean(axis=1)
    # Noise is what differs between neighbouring samples and is not in the target; a scene is smoother.
    gap = (ours - theirs).reshape(-1, _SIDE, _SIDE)
    twist = gap[:, ::2, ::2] - gap[:, 1::2, ::2] - gap[:, ::2, 1::2] + gap[:, 1::2, 1::2]
    noise = (np.median(np.abs(twist).reshape(len(gap), -1), axis=1) / (2 * 0.6745)) ** 2
    spread = np.sqrt(np.maximum(variance - noise, 0.1 * variance) * (theirs * theirs).mean(axis=1))
    return np.clip((ours * theirs).mean(axis=1) / (spread + 1e-12), -1, 1)
