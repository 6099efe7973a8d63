"""The colour of the light from a neutral patch, and from several."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from ispw_tools.isp.mosaic import cell_rgb
from ispw_tools.isp.noise import Noise
from ispw_tools.metrics import angular_error

Colour = tuple[float, ...]

#: Why a patch cannot be used, in words for the person who marked it.
PROBLEMS = {
    "too_small": "The box is too small to measure. Draw one at least 8 pixels a side.",
    "clipped": "The patch is burnt out, so its colour is lost. Choose a dimmer one.",
    "too_dark": "The patch is too dark to measure. Choose a brighter or larger one.",
    "uneven": "The box holds more than one colour. Keep it inside one plain surface.",
}

_LEAST_CELLS = 9
_MOST_CELLS = 1 << 16  # a larger patch is sampled
_MOST_CLIPPED = 0.3
_LEAST_KEPT = 0.55
_DARKEST = 0.004  # of white; below this the usual error of a black level turns the colour by degrees
_MOST_UNCERTAIN_DEG = 1.5
_MOST_UNEVEN_DEG = 2.5
_NEVER_SURER_DEG = 0.3  # no real surface is more neutral than this


@dataclass(frozen=True)
class Patch:
    """A measured patch. `problem` is a key of `PROBLEMS`, or None if the patch can be used.

    `illuminant` is camera R, G, B with green 1, or None if nothing could be measured. `level` is green as
    a share of white. `uncertainty_deg` is the error to expect from noise, and `unevenness_deg` how much
    the patch's parts differ beyond that.
    """

    illuminant: Colour | None
    problem: str | None
    level: float = 0.0
    clipped_share: float = 0.0
    uncertainty_deg: float = 0.0
    unevenness_deg: float = 0.0


def measure_patch(planes: NDArray[np.float32], clipped: NDArray[np.bool_], noise: Noise) -> Patch:
    """Measure (4, h, w) linear planes, black at 0 and shading removed; (h, w) `clipped` marks burnt cells.

    Clipped cells, glints and specks are left out together with their blurred rims. The rest is averaged
    plainly, which noise does not bias as it would a median of ratios.
    """
    if clipped.size < _LEAST_CELLS:
        return Patch(None, "too_small")
    clipped_share = float(clipped.mean())
    step = int(np.sqrt(clipped.size / _MOST_CELLS)) + 1
    rgb, clipped = cell_rgb(np.ascontiguousarray(planes[:, ::step, ::step])), clipped[::step, ::step]
    if clipped_share > _MOST_CLIPPED:
        return Patch(None, "clipped", float(rgb[..., 1].mean()), clipped_share)

    smooth = cv2.blur(rgb, (3, 3))
    typical = np.median(smooth[~clipped], axis=0)
    distance = np.abs(smooth - typical)
    limit = np.maximum(6 * np.median(distance[~clipped], axis=0), 0.05 * typical.max())
    odd = (distance > limit).any(axis=2)
    kept = cv2.dilate((odd | clipped).view(np.uint8), np.ones((3, 3), np.uint8)) == 0
    if kept.sum() < _LEAST_CELLS:
        return Patch(None, "clipped" if clipped_share else "uneven", float(typical[1]), clipped_share)

    mean = rgb[kept].mean(axis=0, dtype=float)
    if mean.min() <= 0 or mean.max() < _DARKEST:
        return Patch(None, "too_dark", max(float(mean[1]), 0), clipped_share)
    cell_deg = _noise_deg(mean, noise)
    uncertainty_deg = cell_deg / float(kept.sum() * step**2) ** 0.5
    unevenness_deg = _unevenness_deg(rgb, kept, mean, cell_deg)
    problem = None
    if uncertainty_deg > _MOST_UNCERTAIN_DEG:
        problem = "too_dark"
    elif unevenness_deg > _MOST_UNEVEN_DEG or 1 - odd.mean() < _LEAST_KEPT:
        problem = "uneven"
    return Patch(_green_one(mean), problem, float(mean[1]), clipped_share, uncertainty_deg, unevenness_deg)


def combine_patches(patches: Sequence[Patch]) -> Colour:
    """The light that usable patches agree on; a noisy patch counts for less."""
    weights = [1 / (patch.uncertainty_deg**2 + _NEVER_SURER_DEG**2) for patch in patches]
    return combine_illuminants([patch.illuminant for patch in patches], weights)


def combine_illuminants(illuminants: Sequence[Colour | None], weights: Sequence[float] = (1.0,)) -> Colour:
    """The mean direction of one or more illuminants, in which a stray one among three counts for little."""
    directions = np.array(illuminants, float)
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    trust = np.ones(len(directions))
    for _ in range(12 if len(directions) > 2 else 1):
        centre = (trust * np.array(weights)) @ directions
        trust = 1 / np.maximum(angular_error(directions, centre), 1)
    return _green_one(centre)


def widest_angle_deg(illuminants: Sequence[Colour | None]) -> float:
    """The largest angle between any two of one or more illuminants."""
    colours = np.array(illuminants, float)
    return float(angular_error(colours[:, None], colours).max())


def _green_one(colour: NDArray) -> Colour:
    return tuple((colour / colour[1]).tolist())


def _noise_deg(colour: NDArray, noise: Noise) -> float:
    """The root mean square angle by which noise turns one cell of this colour."""
    red, green_1, green_2, blue = noise.variance(colour[[0, 1, 1, 2], None, None]).ravel()
    length = np.linalg.norm(colour)
    sideways = np.array([red, (green_1 + green_2) / 4, blue]) @ (1 - (colour / length) ** 2)
    return float(np.degrees(np.sqrt(sideways) / length))


def _unevenness_deg(rgb: NDArray, kept: NDArray[np.bool_], mean: NDArray, cell_deg: float) -> float:
    """The root mean square angle of a patch's parts from its mean, less twice what noise explains."""
    size = [min(8, max(1, side // 4)) for side in kept.shape[::-1]]
    weight = kept.astype(np.float32)
    parts = cv2.resize(rgb * weight[..., None], size, interpolation=cv2.INTER_AREA)
    cells = cv2.resize(weight, size, interpolation=cv2.INTER_AREA) * kept.size / np.prod(size)
    angles = np.nan_to_num(angular_error(parts, mean))
    excess = ((cells * angles**2).sum() - 2 * np.count_nonzero(cells) * cell_deg**2) / cells.sum()
    return float(np.sqrt(max(excess, 0)))
