"""A capture's flow as it is stored, and the target and mask that follow from it."""

from dataclasses import dataclass
from pathlib import Path
from zipfile import BadZipFile

import cv2
import numpy as np
from numpy.typing import NDArray

from ispw_tools.align.cells import CELL, Plane, pixel_positions
from ispw_tools.align.geometry import Matrix, shifted, size_of
from ispw_tools.align.warp import Resampler
from ispw_tools.dataset.files import atomic_path
from ispw_tools.errors import SourceError

_BAND_CELLS = 32


@dataclass(frozen=True)
class DenseWarp:
    """Its grid starts at the mosaic's first red pixel."""

    flow_xy: Plane
    """For each cell, in pixels of the view that was aligned to."""
    trusted: NDArray[np.bool_]
    photo_from_view: Matrix
    step: int
    """Mosaic pixels to one of the view's."""

    @property
    def cell_px(self) -> int:
        return CELL * self.step

    def save(self, path: Path) -> None:
        with atomic_path(path) as partial, partial.open("wb") as file:
            np.savez(file, **vars(self))

    @classmethod
    def load(cls, path: Path) -> "DenseWarp":
        try:
            with np.load(path) as stored:
                return cls(
                    stored["flow_xy"], stored["trusted"], stored["photo_from_view"], int(stored["step"])
                )
        except (OSError, EOFError, KeyError, ValueError, BadZipFile):
            raise SourceError(path, "it is missing or damaged; delete it and run build-crops again") from None

    def target(self, photo: Resampler) -> NDArray[np.uint8]:
        """The whole photo in the mosaic's geometry. Bands keep the map of positions small."""
        width, height = size_of(self.flow_xy)
        target = np.empty((height * self.cell_px, width * self.cell_px, 3), np.uint8)
        for top in range(0, height, _BAND_CELLS):
            above, rows = min(top, 1), min(_BAND_CELLS, height - top)
            band = self.flow_xy[top - above : top + rows + 1]
            positions = pixel_positions(
                band, self.photo_from_view @ shifted(0, (top - above) * CELL), self.step
            )
            wanted = positions[above * self.cell_px : (above + rows) * self.cell_px]
            target[top * self.cell_px : (top + rows) * self.cell_px] = photo.by_positions(wanted)
        return target

    def mask(self) -> NDArray:
        cells = self.trusted * np.uint8(255)
        return cv2.resize(cells, None, fx=self.cell_px, fy=self.cell_px, interpolation=cv2.INTER_NEAREST)
