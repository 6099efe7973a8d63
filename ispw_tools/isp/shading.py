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

    def at(self, shares_y: NDArray, shares_x: NDArray) -> NDArray[np.float32]:
        """The gains at each of these heights and widths: bilinear, and constant beyond the grid."""
        return self._weights(0, shares_y) @ self.grid @ self._weights(1, shares_x).T

    def times(self, other: "GainMap") -> "GainMap":
        """One map that does the work of both, as for a lens with one map for brightness and one for tint."""
        shares = np.linspace(0, 1, 65)
        grid = self.at(shares, shares) * other.at(shares, shares)
        return GainMap(grid, (0.0, 0.0), (1 / 64, 1 / 64), self.site_yx)

    def _weights(self, axis: int, shares: NDArray) -> NDArray[np.float32]:
        points = self.grid.shape[axis]
        index = np.clip((shares - self.origin_yx[axis]) / self.spacing_yx[axis], 0, points - 1)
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
        rows, columns = 2 * (y + np.arange(height)) + 0.5, 2 * (x + np.arange(width)) + 0.5
        gains = np.empty((4, height, width), np.float32)
        for plane, gain_map in zip(gains, self.maps, strict=True):
            site_y, site_x = gain_map.site_yx
            plane[:] = gain_map.at((rows + site_y) / (2 * size_wh[1]), (columns + site_x) / (2 * size_wh[0]))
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
