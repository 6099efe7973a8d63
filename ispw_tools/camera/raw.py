"""Read a Bayer frame from a camera file or a bare mosaic."""

from pathlib import Path

import numpy as np

from ispw_tools.camera.folders import is_camera_raw
from ispw_tools.camera.guards import COPY_AGAIN, Unusable, reading
from ispw_tools.camera.records import NO_DEFAULTS, MosaicDefaults, Raw
from ispw_tools.camera.values import QUAD_BAYER


def read_raw(path: Path, defaults: MosaicDefaults = NO_DEFAULTS) -> Raw:
    """Read a camera RAW file, or a PNG, TIFF or NPY mosaic, bit for bit.

    A bare mosaic's pattern and levels come from the JSON beside it, or else from `defaults`.
    Raises `SourceError`, with the cause and a remedy, for a file that is damaged or not 2×2 Bayer.
    """
    path = Path(path)
    with reading(path) as kind:
        # Each reader is imported when needed: a folder of one kind does not pay for the other's libraries.
        if is_camera_raw(path):
            from ispw_tools.camera.libraw import read_mosaic

            raw = read_mosaic(path, kind)
        else:
            from ispw_tools.camera.bare import read_bare

            raw = read_bare(path, kind, defaults)
        if not 0 <= min(raw.black_dn) <= max(raw.black_dn) < raw.white_dn:
            raise Unusable(
                f"its black level {max(raw.black_dn, key=abs):g} does not lie between 0 and its white level "
                f"{raw.white_dn:g}; correct the levels"
            )
        if _ends_in_zeros(raw):
            raise Unusable(f"its last rows are all zeros, as after a copy that was cut short; {COPY_AGAIN}")
        if _is_quad_bayer(raw):
            raise Unusable(f"though it is tagged {raw.cfa}, its pixels show otherwise: {QUAD_BAYER}")
    return raw


def _ends_in_zeros(raw: Raw) -> bool:
    """A sensor with a black level never gives whole rows of 0, beyond a few of padding."""
    rows = max(16, len(raw.mosaic_dn) // 50)
    return min(raw.black_dn) > 0 and not raw.mosaic_dn[-rows:].any() and bool(raw.mosaic_dn[:rows].all())


def _is_quad_bayer(raw: Raw) -> bool:
    """Some apps tag quad data as Bayer. Its mean levels then differ between 2×2 cells, not within them."""
    height, width = (side // 4 for side in raw.mosaic_dn.shape)
    if min(height, width) < 16:
        return False
    tiles = raw.mosaic_dn[: 4 * height, : 4 * width].reshape(height, 4, 4 * width)[:: 1 + height // 32]
    means = tiles.mean(axis=0).reshape(2, 2, width, 2, 2).mean(axis=2)  # cell y, site y, cell x, site x
    between, within = np.ptp(means.mean(axis=(1, 3))), np.ptp(means, axis=(1, 3)).max()
    return bool(between > max(8 * within, 0.1 * (means.mean() - min(raw.black_dn)), 2))
