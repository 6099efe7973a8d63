"""A capture's flow as it is stored, and the target and mask that follow from it."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from ispw_tools.align.flow import CELL, Plane, pixel_positions
from ispw_tools.align.geometry import Matrix, shifted, size_of
from ispw_tools.align.warp import warp_by_positions
from ispw_tools.dataset.files import atomic_path

CELL_PX = 2 * CELL
"""In mosaic pixels."""
_BAND_CELLS = 32


@dataclass(frozen=True)
class DenseWarp:
    """Its grid starts at the mosaic's first red pixel."""

    flow_xy: Plane
    """For each cell, in packed pixels."""
    trusted: NDArray[np.bool_]
    photo_from_packed: Matrix

    def save(self, path: Path) -> None:
        with atomic_path(path) as partial, partial.open("wb") as file:
            np.savez(file, **vars(self))

    @classmethod
    def load(cls, path: Path) -> "DenseWarp":
        with np.load(path) as stored:
            return cls(**stored)

    def target(self, soft: NDArray) -> NDArray[np.uint8]:
        """The whole low-passed photo in the mosaic's geometry. Bands keep the map of positions small."""
        width, height = size_of(self.flow_xy)
        target = np.empty((height * CELL_PX, width * CELL_PX, 3), np.uint8)
        for top in range(0, height, _BAND_CELLS):
            above, rows = min(top, 1), min(_BAND_CELLS, height - top)
            band = self.flow_xy[top - above : top + rows + 1]
            positions = pixel_positions(
                band, self.photo_from_packed @ shifted(0, (top - above) * CELL), zoom=2
            )
            wanted = positions[above * CELL_PX : (above + rows) * CELL_PX]
            target[top * CELL_PX : (top + rows) * CELL_PX] = warp_by_positions(soft, wanted)
        return target

    def mask(self) -> NDArray:
        cells = self.trusted * np.uint8(255)
        return cv2.resize(cells, None, fx=CELL_PX, fy=CELL_PX, interpolation=cv2.INTER_NEAREST)
