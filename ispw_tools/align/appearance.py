"""One smooth model of how two cameras differ in colour, tone and vignetting.

A camera applies a matrix and then a curve to each channel. So, undone, the reference's linear light is a
sum of three curves, one of each of the photo's channels, times the reference's vignetting.
"""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from ispw_tools.align.cells import Plane, noise_floor
from ispw_tools.align.geometry import Size, pixel_grid

_SAMPLES = 1500
_POWERS = np.arange(1, 5)
_LEVELS = np.linspace(0, 1, 256)


@dataclass(frozen=True)
class Appearance:
    curves: NDArray[np.float64]
    """(3, 256, 3): what each value of each of the photo's channels adds to the reference's R, G and B."""
    falloff: Plane
    """The vignetting, coarse, over the reference's frame."""

    def predict(self, photo: NDArray[np.uint8], mix: NDArray) -> Plane:
        """The reference's linear R, G and B without vignetting, mixed by three weights."""
        table = (self.curves @ mix).T.astype(np.float32)
        return cv2.transform(cv2.LUT(photo, np.ascontiguousarray(table)[None]), np.ones((1, 3)))

    def vignetting(self, size: Size) -> Plane:
        return cv2.resize(self.falloff, size)


def fit_appearance(reference_rgb: Plane, photo: NDArray[np.uint8], usable: NDArray[np.bool_]) -> Appearance:
    """Fit on a linear reference and a photo registered to it. Places where the scene changed are outvoted."""
    height, width = usable.shape
    chosen = np.flatnonzero(usable) if usable.sum() >= 100 else np.arange(usable.size)
    chosen = np.random.default_rng(0).choice(chosen, min(len(chosen), _SAMPLES), replace=False)
    wanted = reference_rgb.reshape(-1, 3)[chosen].astype(np.float64)
    values = photo.reshape(-1, 3)[chosen] / 255
    tones = np.c_[(values[..., None] ** _POWERS).reshape(len(chosen), -1), np.ones(len(chosen))]
    places = _place_terms((np.stack([chosen % width, chosen // width], 1) + 0.5) / (width, height))
    fair = 1 / (np.maximum(wanted[:, 1], 0) + 0.05)  # errors count as they would look
    trust, shape = fair, np.zeros(places.shape[1])
    for _ in range(6):
        shaded = tones * np.exp(places @ shape)[:, None]
        predicted = shaded @ _least_squares(shaded, wanted, trust)
        distance = np.linalg.norm(wanted - predicted, axis=1) * np.sqrt(fair)
        trust = fair / (1 + (distance / (3 * np.median(distance) + 1e-4)) ** 2) ** 2
        # A sky darkens with height in the scene as in the lens. Solving for the tones beside the falloff
        # tells the two apart at once, where taking turns would creep.
        both = np.hstack([places * predicted.sum(axis=1, keepdims=True), shaded])
        shape += _least_squares(both, (wanted - predicted).sum(axis=1), trust)[: len(shape)].clip(-1, 1)
    weights = _least_squares(tones * np.exp(places @ shape)[:, None], wanted, trust)
    curves = (_LEVELS[:, None] ** _POWERS) @ weights[:-1].reshape(3, len(_POWERS), 3) + weights[-1] / 3
    falloff = np.exp(np.clip(_place_terms((pixel_grid((64, 64)) + 0.5) / 64) @ shape, -2.5, 1.5))
    return Appearance(curves, falloff.astype(np.float32))


def off_colour(reference_rgb: Plane, predicted_rgb: Plane, usable: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Where a gamma-like colour is far from its prediction, by the standard of the rest of the frame."""
    error = cv2.transform(np.square(cv2.blur(reference_rgb - predicted_rgb, (3, 3))), np.ones((1, 3)))
    level = cv2.transform(predicted_rgb, np.full((1, 3), 1 / 3))
    return error > np.maximum(60 * noise_floor(error, level, usable), (0.08 * level + 0.02) ** 2)


def _place_terms(shares_xy: NDArray) -> NDArray[np.float64]:
    x, y = np.moveaxis(2 * shares_xy.astype(np.float64) - 1, -1, 0)
    xx, yy = x * x, y * y
    return np.stack([x, y, xx, x * y, yy, xx * xx, xx * yy, yy * yy], -1)


def _least_squares(terms: NDArray, wanted: NDArray, trust: NDArray) -> NDArray[np.float64]:
    weighted = terms.T * trust
    return np.linalg.solve(weighted @ terms + 1e-2 * np.eye(terms.shape[1]), weighted @ wanted)
