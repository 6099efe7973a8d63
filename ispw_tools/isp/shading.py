"""Lens shading: the gains that lift a frame's dark corners (GainMap, DNG 1.7 chapter 7)."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class GainMap:
    """A (rows, columns) grid of gains for one Bayer site.

    The first point's place and the spacing are shares of the frame's height and width.
    `site_yx` is the site's row and column in the 2×2 cell.
    """

    grid: NDArray[np.float32]
    origin_yx: tuple[float, float]
    spacing_yx: tuple[float, float]
    site_yx: tuple[int, int]

    def _weights(self, axis: int, cells: NDArray, frame_cells: int) -> NDArray[np.float32]:
        """(cells, grid points) weights of linear interpolation along one axis, clamped at its ends."""
        points = self.grid.shape[axis]
        share = (2 * cells + self.site_yx[axis] + 0.5) / (2 * frame_cells)
        index = np.clip((share - self.origin_yx[axis]) / self.spacing_yx[axis], 0, points - 1)
        return np.maximum(1 - np.abs(index[:, None] - np.arange(points)), 0).astype(np.float32)


@dataclass(frozen=True, eq=False)
class Shading:
    """A gain map for each of R, G, G and B. Multiply by the gains after subtracting black."""

    maps: tuple[GainMap, ...]

    def gains(
        self, size_wh: tuple[int, int], window_xywh: tuple[float, float, int, int] | None = None
    ) -> NDArray[np.float32]:
        """(4, h, w) gains for a packed frame of this (width, height), or for a window of it.

        Both are in packed pixels (2×2 cells). A smaller size gives the gains of a shrunken frame.
        """
        x, y, width, height = window_xywh or (0, 0, *size_wh)
        gains = np.empty((4, height, width), np.float32)
        for plane, gain_map in zip(gains, self.maps, strict=True):
            down = gain_map._weights(0, y + np.arange(height), size_wh[1])
            across = gain_map._weights(1, x + np.arange(width), size_wh[0])
            np.matmul(down @ gain_map.grid, across.T, out=plane)
        return gains

    def to_dict(self) -> dict[str, Any]:
        """A form that JSON can hold, with gains to six decimals."""
        return {
            "maps": [
                {
                    "grid": gain_map.grid.astype(float).round(6).tolist(),
                    "origin_yx": list(gain_map.origin_yx),
                    "spacing_yx": list(gain_map.spacing_yx),
                    "site_yx": list(gain_map.site_yx),
                }
                for gain_map in self.maps
            ]
        }

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "Shading":
        """The inverse of `to_dict`."""
        return cls(
            tuple(
                GainMap(
                    np.array(entry["grid"], np.float32),
                    tuple(entry["origin_yx"]),
                    tuple(entry["spacing_yx"]),
                    tuple(entry["site_yx"]),
                )
                for entry in fields["maps"]
            )
        )
