"""Bring levels, lights and noise figures, which every format writes in its own way, to the form of `Raw`."""

import numpy as np
from numpy.typing import ArrayLike

from ispw_tools.camera.guards import Unusable
from ispw_tools.isp.mosaic import PATTERNS, sites_yx

QUAD_BAYER = (
    "a quad Bayer mosaic (2×2 pixels under each colour) is not supported; "
    "shoot in the camera's binned RAW mode, usually 12 megapixels"
)
X_TRANS = (
    "an X-Trans mosaic (a 6×6 pattern) is not supported; use a camera with a Bayer sensor, "
    "or give this file as a target photo"
)


def bayer_pattern(colours: str) -> str:
    """The name of the Bayer pattern whose colours, row by row, these are; any other pattern is refused."""
    if colours in PATTERNS:
        return colours
    if len(colours) == 36:
        raise Unusable(X_TRANS)
    if len(colours) == 16 and colours[0] == colours[1] == colours[4] == colours[5]:
        raise Unusable(QUAD_BAYER)
    raise Unusable(f"the colour pattern {colours[:16]} is not Bayer; only {', '.join(PATTERNS)} can be used")


def by_plane(cell: ArrayLike, cfa: str) -> tuple[float, ...]:
    """One value, or four given row by row over the 2×2 cell, in R, G, G, B order."""
    values = np.broadcast_to(np.ravel(cell), 4)
    return tuple(float(values[2 * y + x]) for y, x in sites_yx(cfa))


def neutral_from(light: ArrayLike | None) -> tuple[float, ...] | None:
    """Three positive numbers, scaled to green 1; None for anything else."""
    values = np.asarray(() if light is None else light, float)
    if values.shape != (3,) or not (np.isfinite(values) & (values > 0)).all():
        return None
    return tuple((values / values[1]).tolist())


def noise_profile_from(pairs: ArrayLike | None) -> tuple[tuple[float, float], ...] | None:
    """(shot, read) for R, G, G and B from one pair, or one a colour or plane; None if meaningless."""
    values = np.ravel(np.asarray(() if pairs is None else pairs, float))
    planes = {2: (0, 0, 0, 0), 6: (0, 1, 1, 2), 8: (0, 1, 2, 3)}.get(len(values))
    if planes is None or not (np.isfinite(values).all() and (values[::2] > 0).all()):
        return None
    return tuple((float(values[2 * plane]), max(float(values[2 * plane + 1]), 0.0)) for plane in planes)


def is_invertible(matrix: ArrayLike) -> bool:
    """Whether nine numbers make a usable colour matrix; files without one often hold zeros."""
    return bool(np.isfinite(matrix).all() and np.linalg.cond(np.reshape(matrix, (3, 3))) < 1e4)
