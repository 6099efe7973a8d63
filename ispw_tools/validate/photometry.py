"""How a target's colours and tones follow from its RAW's.

Nothing is assumed of the camera that made the target but that it keeps grey grey at every level, and
rises with the light. Vignetting and local tone mapping scale the three colours alike, so they cancel.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar

from ispw_tools.isp.colour import srgb_encode
from ispw_tools.validate.reading import Blocks

MIDDLE_GREY = 0.18
_LEAST_BLOCKS = 100
_MOST_BLOCKS = 2500


@dataclass(frozen=True)
class BlackFit:
    black: float
    """Where the RAW's true black lies, as a share of its range: 0 if the stated level is right."""
    gain: float
    """How many times smaller the fit's error is with that black than with the stated one."""


def paired(blocks: Blocks) -> Blocks | None:
    """An even share of the blocks that can be compared with their target, or None if they are too few."""
    chosen = np.flatnonzero(blocks.paired & (blocks.target.max(axis=1) > 0.002))
    return blocks.where(chosen[:: -(-len(chosen) // _MOST_BLOCKS)]) if len(chosen) >= _LEAST_BLOCKS else None


def fit_black(blocks: Blocks, floor: float) -> BlackFit:
    """Find the offset, at most `floor`, without which one hue of the target is one hue in the RAW.

    A wrong black adds the same to all three colours, so it tints the shadows. Flare and a tone curve
    add or take away light of the scene's own colour, and do not.
    """
    terms, stated = _hue_terms(blocks.target), blocks.rgb()
    unit, level = stated - blocks.rgb(1), stated.mean(axis=1)
    weights = scale = 1 / np.sqrt(level - level.min() + 0.2 * level.std() + 1e-5)

    def misfit(black: float) -> NDArray:
        return _fit_hues(stated - black * unit, terms, weights)[1]

    def error(black: float) -> float:
        return float(np.linalg.norm(weights[:, None] * misfit(black)))

    black = min(floor, 0)
    for _ in range(3):
        weights = scale * _trust(misfit(black) * scale[:, None])
        bounds = (min(floor, 0) - 0.1, floor)
        black = float(minimize_scalar(error, bounds=bounds, method="bounded", options={"xatol": 2e-4}).x)
    return BlackFit(black, error(0) / (error(black) + 1e-12))


def grey_in_raw(blocks: Blocks, black: float) -> NDArray | None:
    """The camera RGB that the target shows as grey. None if it has nothing near grey, or the RAW is noise."""
    rgb, terms = blocks.rgb(black), _hue_terms(blocks.target)
    saturation = np.hypot(terms[:, 1], terms[:, 2])
    if np.quantile(saturation, 0.05) > 0.35 or np.quantile(rgb[:, 1], 0.75) < 5 * blocks.noise():
        return None
    weights = scale = 1 / (1 + (saturation / 0.3) ** 2) / np.sqrt(np.abs(rgb.mean(axis=1)) + rgb.std() + 1e-6)
    for _ in range(4):
        shares, misfit = _fit_hues(rgb, terms, weights)
        weights = scale * _trust(misfit * scale[:, None])
    return shares[0] / shares[0, 1] if (shares[0] > 0).all() else None


def warmth_agreement(blocks: Blocks, black: float) -> float | None:
    """The correlation of red over blue in the two pictures, whatever their white balance: near 1 or −1.

    What brightness explains is taken out first. None for a scene of one hue.
    """
    rgb, encoded = blocks.rgb(black), srgb_encode(blocks.target)
    lift = 0.1 * np.abs(rgb).mean(axis=0) + 1e-6
    raw, target = np.log(np.maximum(rgb, 0) + lift), np.log(encoded + 0.1)
    warmth = np.stack([raw[:, 0] - raw[:, 2], target[:, 0] - target[:, 2]], axis=1)
    tones = np.vander(encoded.mean(axis=1), 3)
    warmth = warmth - tones @ np.linalg.lstsq(tones, warmth)[0]
    return float(np.corrcoef(warmth.T)[0, 1]) if warmth.std(axis=0).min() > 0.006 else None


def contrast(blocks: Blocks, black: float) -> float | None:
    """Stops in the decoded target for each stop in the RAW, among neighbours and above the shadows.

    Plain sRGB gives 1 and a camera's tone curve up to 1.5. Linear light read as sRGB gives nearly double.
    """
    raw, target = blocks.rgb(black)[:, 1], blocks.target[:, 1]
    lit = (raw > 6 * blocks.noise()) & (target > max(0.004, 0.03 * float(np.quantile(target, 0.98))))
    if lit.sum() < _LEAST_BLOCKS / 2:
        return None
    logs = np.log(np.stack([raw[lit], target[lit]]))
    _, place, counts = np.unique(blocks.place[lit], return_inverse=True, return_counts=True)
    x, y = (log - (np.bincount(place, log) / counts)[place] for log in logs)
    if x.std() < 0.08:
        return None
    weights = np.ones(len(x))
    for _ in range(5):
        xx, xy, yy = (np.sum(weights**2 * product) + 1e-12 for product in (x * x, x * y, y * y))
        slope = np.sqrt(yy / xx)  # a regression would be flattened by the RAW's noise
        weights = _trust((y - slope * x)[:, None])
    return float(slope) if xy > 0.8 * np.sqrt(xx * yy) else None


def middle_grey_ev(blocks: Blocks, black: float) -> float | None:
    """The RAW's green, in stops from white, where the target is middle grey: its exposure, turned round."""
    raw, target = blocks.rgb(black)[:, 1], blocks.target[:, 1]
    distance = np.abs(np.log2(np.maximum(target, 1e-6) / MIDDLE_GREY))
    near = (raw > 0) & (distance <= min(max(0.5, np.quantile(distance, 0.1)), 3))
    return float(np.median(np.log2(raw[near] * MIDDLE_GREY / target[near]))) if near.sum() >= 20 else None


def _hue_terms(target: NDArray) -> NDArray:
    """A constant, then terms that are all 0 for grey."""
    red, green, blue = srgb_encode(target).astype(np.float64).T
    level = (red + green + blue) / 3
    u, v = (red - green) / (level + 0.05), (blue - green) / (level + 0.05)
    return np.stack([np.ones_like(u), u, v, u * u, u * v, v * v, u * level, v * level], axis=1)


def _fit_hues(rgb: NDArray, terms: NDArray, weights: NDArray) -> tuple[NDArray, NDArray]:
    """Each colour as the mean of the three times a function of the target's hue; and what is left over."""
    design = terms * rgb.mean(axis=1, keepdims=True)
    shares = _solve(design, rgb, weights)
    return shares, rgb - design @ shares


def _solve(design: NDArray, wanted: NDArray, weights: NDArray) -> NDArray:
    weighted = design.T * weights**2
    gram = weighted @ design
    ridge = (1e-5 * gram[0, 0] + 1e-20) * np.diag([1e-6] + [1] * (len(gram) - 1))
    return np.linalg.solve(gram + ridge, weighted @ wanted)


def _trust(misfit: NDArray) -> NDArray:
    """Weights that leave out what moved between the two shots."""
    size = np.linalg.norm(misfit, axis=1)
    return 1 / (1 + (size / (3 * np.median(size) + 1e-12)) ** 2)
