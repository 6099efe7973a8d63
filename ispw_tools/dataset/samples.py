"""Stored RAW crops as pictures for people to look at."""

import numpy as np
from numpy.typing import NDArray

from ispw_tools.dataset.folder import Row
from ispw_tools.isp.colour import gray_world, render_srgb, srgb_decode
from ispw_tools.isp.mosaic import demosaic, normalise, pack

COLOUR_COLUMNS = ("black_dn", "white_dn", "neutral", "srgb_from_camera")
"""What `render_like` needs of a capture's row."""


def render_like(mosaic_dn: NDArray, capture: Row, target: NDArray) -> NDArray[np.uint8]:
    """An RGGB crop in sRGB, as bright as its target, so that the two differ mainly in alignment."""
    camera_rgb = demosaic(
        normalise(pack(mosaic_dn, "RGGB"), capture["black_dn"], capture["white_dn"]), "RGGB"
    )
    gain = srgb_decode(target[::4, ::4, 1]).mean() / max(camera_rgb[::4, ::4, 1].mean(), 1e-4)
    neutral = capture["neutral"] or gray_world(camera_rgb)
    return render_srgb(camera_rgb, neutral, capture["srgb_from_camera"], float(gain))
