"""How far a colour lies from those that flames, white lamps and daylight have."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from ispw_tools.isp.colour import ColourProfile

_WHITES_XY = (
    *((0.561, 0.404), (0.527, 0.413), (0.477, 0.414), (0.437, 0.404)),
    *((0.380, 0.377), (0.313, 0.329), (0.299, 0.315)),
)
"""From a flame at 1,700 K along the black bodies to daylight at 7,500 K."""


def off_white_deg(profile: ColourProfile, camera_rgb: NDArray) -> NDArray[np.float64]:
    """The angle from each (..., 3) colour to the nearest such light, as this camera sees them."""
    nearest = (camera_rgb @ _whites(profile).T).max(axis=-1)
    return np.degrees(np.arccos(np.minimum(nearest / np.linalg.norm(camera_rgb, axis=-1), 1)))


@lru_cache(maxsize=8)
def _whites(profile: ColourProfile) -> NDArray[np.float64]:
    knots = np.array([profile.neutral_of(white_xy) for white_xy in _WHITES_XY])
    locus = np.linspace(knots[:-1], knots[1:], 12).reshape(-1, 3)
    return locus / np.linalg.norm(locus, axis=1, keepdims=True)
