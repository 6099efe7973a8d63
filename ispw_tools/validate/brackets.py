"""How bright a target's photo is beside the other frames of its bracket, where they are still at hand.

Two cameras that meter for themselves differ by a stop, so a RAW cannot prove its target a stop out.
"""

from contextlib import suppress
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from ispw_tools.dataset.files import file_checksum
from ispw_tools.dataset.folder import DatasetFolder, Row
from ispw_tools.errors import SourceError
from ispw_tools.isp.colour import srgb_decode
from ispw_tools.validate.selection import Shot

_SIDE_PX, _GRID = 200, (16, 16)
_RANKS = np.linspace(0.005, 0.995, 100)
_MIDTONES = (0.02, 0.6)
_LEAST_RANKS = 8
_SAME_VIEW = 0.8


class Step(NamedTuple):
    """From another frame of the bracket to the target's photo, in stops."""

    stated_ev: float
    measured_ev: float


def measure_steps(shot: Shot, dataset: DatasetFolder) -> list[Step]:
    """From the two frames nearest in exposure. Empty unless all three can be read and compared."""
    evs = shot.camera.get("bracket_evs") or []
    if len(evs) < 3 or None in evs or evs.count(shot.ev) != 1:
        return []
    ranks = sorted(range(len(evs)), key=lambda rank: abs(evs[rank] - shot.ev))[:3]
    with suppress(OSError, SourceError, ImportError):  # a machine for training has no camera files or readers
        own, *others = (_green(dataset, shot.camera, rank) for rank in ranks)
        steps = [
            Step(shot.ev - evs[rank], measured_ev)
            for rank, other in zip(ranks[1:], others, strict=True)
            if (measured_ev := stops_between(other, own)) is not None
        ]
        return steps if len(steps) == 2 else []
    return []


def stops_between(first: NDArray, second: NDArray) -> float | None:
    """How much brighter the second is, at the ranks where neither is near black or white.

    Ranks outlast a small move of the camera. None if the two show different views.
    """
    both = np.quantile(first, _RANKS), np.quantile(second, _RANKS)
    middle = (np.minimum(*both) > _MIDTONES[0]) & (np.maximum(*both) < _MIDTONES[1])
    views = [cv2.resize(np.sqrt(green), _GRID, interpolation=cv2.INTER_AREA) for green in (first, second)]
    if (
        middle.sum() < _LEAST_RANKS
        or cv2.matchTemplate(views[0], views[1], cv2.TM_CCOEFF_NORMED).item() < _SAME_VIEW
    ):
        return None
    return float(np.median(np.log2(both[1][middle] / both[0][middle])))


def _green(dataset: DatasetFolder, capture: Row, rank: int) -> NDArray:
    """A frame's linear green, small."""
    from ispw_tools.camera.folders import is_camera_raw
    from ispw_tools.camera.photo import read_photo

    path = dataset.source("dslr", capture["bracket_sources"][rank])
    if is_camera_raw(path) or file_checksum(path) != capture["bracket_sha256"][rank]:
        raise SourceError(path, "is not a finished photo that the dataset was built from.")
    photo = read_photo(path, _SIDE_PX)
    step = max(max(photo.shape) // _SIDE_PX, 1)
    return srgb_decode(photo[::step, ::step])[..., 1]
