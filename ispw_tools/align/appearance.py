"""One smooth model of how two cameras differ in colour, tone and vignetting."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from ispw_tools.align.flow import Plane, noise_floor
from ispw_tools.align.geometry import pixel_grid

_SAMPLES = 3000


@dataclass(frozen=True)
class Appearance:
    """reference colour ≈ `vignetting` × `predict`(target colour), all in gamma-like values."""

    weights: Plane
    vignetting: Plane
    """(h, w), on the reference's grid."""

    def predict(self, target_rgb: Plane) -> Plane:
        return _colour_terms(target_rgb) @ self.weights


def fit_appearance(reference_rgb: Plane, target_rgb: Plane, usable: NDArray[np.bool_]) -> Appearance:
    """Fit on two registered pictures. Places where the scene changed are outvoted."""
    height, width = usable.shape
    chosen = np.flatnonzero(usable) if usable.sum() >= 100 else np.arange(usable.size)
    chosen = chosen[:: max(1, len(chosen) // _SAMPLES)]
    wanted = reference_rgb.reshape(-1, 3)[chosen].astype(np.float64)
    colours = _colour_terms(target_rgb.reshape(-1, 3)[chosen]).astype(np.float64)
    places = _place_terms((np.stack([chosen % width, chosen // width], 1) + 0.5) / (width, height))
    trust, falloff = np.ones(len(chosen)), np.ones((len(chosen), 1))
    for _ in range(6):
        weights = _least_squares(colours * falloff, wanted, trust)
        predicted = colours @ weights
        level = predicted.sum(axis=1, keepdims=True)
        shape = _least_squares(places * level, wanted.sum(axis=1, keepdims=True) - level, trust)
        falloff = 1 + places @ shape
        error = np.linalg.norm(predicted * falloff - wanted, axis=1)
        trust = 1 / (1 + (error / (3 * np.median(error) + 1e-4)) ** 2) ** 2
    coarse = 1 + _place_terms((pixel_grid((96, 96)) + 0.5) / 96) @ shape
    vignetting = cv2.resize(np.clip(coarse, 0.2, 3).astype(np.float32), (width, height))
    return Appearance(weights.astype(np.float32), vignetting)


def off_colour(reference_rgb: Plane, predicted_rgb: Plane, usable: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Where a colour is far from its prediction, by the standard of the rest of the frame."""
    error = cv2.transform(np.square(cv2.blur(reference_rgb - predicted_rgb, (3, 3))), np.ones((1, 3)))
    level = cv2.transform(predicted_rgb, np.full((1, 3), 1 / 3))
    return error > np.maximum(60 * noise_floor(error, level, usable), (0.08 * level + 0.02) ** 2)


def _colour_terms(rgb: Plane) -> Plane:
    r, g, b = np.moveaxis(rgb, -1, 0)
    terms = [
        np.ones_like(r),
        r,
        g,
        b,
        r * r,
        g * g,
        b * b,
        r * g,
        g * b,
        r * b,
        r * r * r,
        g * g * g,
        b * b * b,
    ]
    return np.moveaxis(np.stack(terms), 0, -1)


def _place_terms(shares_xy: NDArray) -> NDArray[np.float64]:
    x, y = np.moveaxis(2 * shares_xy - 1, -1, 0)
    return np.stack([x, y, x * x, x * y, y * y, x**4, x * x * y * y, y**4, (x * x + y * y) ** 3], -1)


def _least_squares(terms: NDArray, wanted: NDArray, trust: NDArray) -> NDArray[np.float64]:
    weighted = terms.T * trust
    return np.linalg.solve(weighted @ terms + 1e-4 * np.eye(terms.shape[1]), weighted @ wanted)
