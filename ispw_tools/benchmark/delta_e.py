"""The CIEDE2000 colour difference (Sharma et al. 2005), with hues as unit vectors in place of angles.

Angles take two arctangents and six sines a pixel, which are most of the textbook form's time.
"""

import math

import cv2
import numpy as np
from numpy.polynomial import Chebyshev, Polynomial
from numpy.typing import NDArray

from ispw_tools.align.cells import Plane, length
from ispw_tools.isp.colour import srgb_decode

_STRIP_PIXELS = 1 << 14  # so that the work stays in the processor's cache

# scikit-image's rounding of the matrix and of D65, so that the two give the same scores.
_RELATIVE_XYZ_FROM_SRGB = np.array(
    [[0.412453, 0.357580, 0.180423], [0.212671, 0.715160, 0.072169], [0.019334, 0.119193, 0.950227]]
) / [[0.95047], [1.0], [1.08883]]
_LAB_FROM_ROOTS = np.array([[0, 116, 0, -16], [500, -500, 0, 0], [0, 200, -200, 0]], np.float64)
_TOE, _TOE_SLOPE = 216 / 24389, 841 / 108

# Sharma's T is the sum of weight · cos(n · hue + phase), which is P(cos hue) + sin hue · Q(cos hue).
_WEIGHTS, _PHASES = np.array([1, -0.17, 0.24, 0.32, -0.20]), np.radians([0, -30, 0, 6, -63])
_P: list = Chebyshev(_WEIGHTS * np.cos(_PHASES)).convert(kind=Polynomial).coef.tolist()
_Q: list = (
    Chebyshev(-_WEIGHTS * np.sin(_PHASES) / [1, 1, 2, 3, 4]).deriv().convert(kind=Polynomial).coef.tolist()
)

_BLUE = math.radians(275)
_BLUE_FALLOFF = [-term / math.radians(25) ** 2 for term in (0, 1, 1 / 12, 1 / 90, 1 / 560)]
"""−(angle / 25°)², as a series in the square of the angle's chord."""


def mean_delta_e(prediction: NDArray, target: NDArray, valid: NDArray[np.bool_] | None = None) -> float:
    """Of two (H, W, 3) sRGB pictures under D65: 8-bit, 16-bit, or floats from 0 to 1."""
    step = max(_STRIP_PIXELS // target.shape[1], 1)
    strips = (np.s_[top : top + step] for top in range(0, len(target), step))
    differences = np.vstack([ciede2000(*(lab_from_srgb(p[s]) for p in (prediction, target))) for s in strips])
    counted = differences if valid is None else differences[valid]
    return float(counted.mean(dtype=np.float64)) if counted.size else math.nan


def lab_from_srgb(srgb_encoded: NDArray) -> Plane:
    """CIELAB of an (H, W, 3) picture. OpenCV's own conversion is a coarse table, so it is not used."""
    xyz = cv2.transform(srgb_decode(srgb_encoded), _RELATIVE_XYZ_FROM_SRGB)
    lifted = xyz.clip(_TOE, math.inf)
    cube_roots = cv2.exp(cv2.log(lifted) / 3)  # a fifteenth of np.cbrt's time
    return cv2.transform(cube_roots + _TOE_SLOPE * (xyz - lifted), _LAB_FROM_ROOTS)


def ciede2000(lab_1: Plane, lab_2: Plane) -> Plane:
    """The difference at each pixel of two (H, W, 3) CIELAB pictures."""
    (l1, a1, b1), (l2, a2, b2) = cv2.split(lab_1), cv2.split(lab_2)
    stretch = 1.5 - 0.5 * _vividness((length(a1, b1) + length(a2, b2)) / 2)
    (c1, x1, y1), (c2, x2, y2) = _polar(a1 * stretch, b1), _polar(a2 * stretch, b2)
    chroma, dx, dy = (c1 + c2) / 2, x2 - x1, y2 - y1
    # The mean hue lies along the hues' sum and across their difference; one of the two is always long.
    way = np.copysign(1, x1 * y2 - x2 * y1)
    _, x, y = _polar(x1 + x2 + way * dy, y1 + y2 - way * dx)
    hue_weight = _polynomial(_P, x) + y * _polynomial(_Q, x)
    off_grey = np.square((l1 + l2) / 2 - 50)
    d_light = (l2 - l1) / (1 + 0.015 * off_grey / np.sqrt(20 + off_grey))
    d_chroma = (c2 - c1) / (1 + 0.045 * chroma)
    d_hue = np.sqrt(c1 * c2) * (x * dy - y * dx) / (1 + 0.015 * chroma * hue_weight)
    blueness = cv2.exp(_polynomial(_BLUE_FALLOFF, 2 - 2 * math.cos(_BLUE) * x - 2 * math.sin(_BLUE) * y))
    rotation = -2 * _vividness(chroma) * np.sin(math.radians(60) * blueness)
    return np.sqrt(d_light * d_light + d_chroma * d_chroma + d_hue * (d_hue + rotation * d_chroma))


def _polar(x: Plane, y: Plane) -> tuple[Plane, Plane, Plane]:
    """A vector's length and its direction, which is (0, 0) if it has none."""
    size = length(x, y)
    divisor = size + 1e-20
    return size, x / divisor, y / divisor


def _polynomial(coefficients: list[float], x: Plane) -> Plane:
    """From the constant up. numpy's `polyval` would work in float64."""
    value = x * coefficients[-1]
    for coefficient in coefficients[-2:0:-1]:
        value += coefficient
        value *= x
    return value + coefficients[0]


def _vividness(chroma: Plane) -> Plane:
    """√(C⁷ / (C⁷ + 25⁷)). The floor keeps it clear of denormal numbers, which are slow."""
    ratio = (chroma / 25).clip(1e-3, math.inf)
    seventh = np.square(ratio * ratio * ratio) * ratio
    return np.sqrt(seventh / (seventh + 1))
