"""A stored sample on the grid of its 2×2 cells, and as the means of small blocks of them."""

from dataclasses import dataclass, fields, replace
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from ispw_tools.benchmark.samples import Sample
from ispw_tools.dataset.pictures import read_picture
from ispw_tools.errors import SourceError
from ispw_tools.isp.colour import srgb_decode
from ispw_tools.isp.orientation import as_stored

Floats = NDArray[np.float32]

_BLOCK_CELLS = 8
_MOST_BLOCKS_ACROSS = 160
_PLACE_BLOCKS = 10
_BURNT = 0.97


@dataclass(frozen=True)
class Blocks:
    """Means over N blocks. Averaging leaves little noise, and little of a small misalignment."""

    raw: Floats
    """(N, 4) R, G, G, B from 0 at black to 1 at white, before lens shading."""
    shading: Floats
    """(N, 4) gains."""
    target: Floats
    """(N, 3) linear sRGB."""
    unclipped: NDArray[np.bool_]
    """(N,) in the RAW."""
    paired: NDArray[np.bool_]
    """(N,) the target is trusted there, and neither picture is clipped."""
    place: NDArray[np.intp]
    """(N,) shared by neighbours, among which vignetting and local tone mapping change little."""

    def rgb(self, black: float = 0.0) -> Floats:
        """(N, 3) camera RGB after lens shading, if true black lies at `black`."""
        red, green_1, green_2, blue = ((self.raw - np.float32(black)) * self.shading).T
        return np.stack([red, (green_1 + green_2) / 2, blue], axis=1)

    def noise(self) -> float:
        """The standard deviation of one colour of a dark block, from how its two greens differ."""
        dark = self.raw[np.argsort(self.raw.sum(axis=1))[: 1 + len(self.raw) // 5]]
        return 1.05 * float(np.median(np.abs(dark[:, 1] - dark[:, 2])))

    def where(self, chosen: NDArray) -> "Blocks":
        return Blocks(*(getattr(self, field.name)[chosen] for field in fields(self)))

    @classmethod
    def joined(cls, parts: list["Blocks"]) -> "Blocks":
        parts = [replace(part, place=part.place * len(parts) + number) for number, part in enumerate(parts)]
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))


@dataclass(frozen=True)
class Pair:
    """A RAW and its target, as the sensor lies, with one pixel a cell."""

    sample: Sample
    planes_dn: NDArray
    """(4, h, w) R, G, G, B."""
    target: NDArray | None
    """(h, w, 3) encoded sRGB, at its file's depth."""
    trusted: NDArray[np.bool_]
    """(h, w): its mask."""

    def blocks(self, shift_xy_px: NDArray, noisy: bool) -> Blocks:
        """The block means, once the target is moved back by the shift that it is known to have."""
        _, height, width = self.planes_dn.shape
        side = min(max(_BLOCK_CELLS * (1 + noisy), max(height, width) // _MOST_BLOCKS_ACROSS), height, width)
        rows, columns = height // side, width // side

        def means(picture: NDArray) -> NDArray:
            whole = picture[: rows * side, : columns * side].astype(np.float32, copy=False)
            small = cv2.resize(whole, (columns, rows), interpolation=cv2.INTER_AREA)
            return small.reshape(rows * columns, -1)

        raw = self.sample.normalised(np.stack([means(plane) for plane in self.planes_dn]))[..., 0].T
        # A plateau is clipping wherever it lies, so a wrong white level does not spoil the other checks.
        unclipped = means(self.planes_dn.max(axis=0) >= self.planes_dn.max())[:, 0] == 0
        target, paired = np.zeros((len(raw), 3), np.float32), np.zeros(len(raw), bool)
        if self.target is not None:
            back = np.c_[np.eye(2), -np.rint(shift_xy_px / self.sample.cell_px)]
            light = cv2.warpAffine(srgb_decode(self.target), back, (width, height), borderValue=(1, 1, 1))
            spoilt = (cv2.inRange(light, np.zeros(3), np.full(3, _BURNT)) == 0) | ~self.trusted
            target, paired = means(light), unclipped & (means(spoilt)[:, 0] < 0.05)
        gains = self.sample.shading(height, width)
        shading = np.ones_like(raw) if gains is None else np.hstack([means(plane) for plane in gains])
        y, x = np.indices((rows, columns)).reshape(2, -1) // _PLACE_BLOCKS
        return Blocks(raw, shading, target, unclipped, paired, y * columns + x)


def read_pair(sample: Sample) -> Pair:
    """Raises `SourceError` if a file is missing, damaged, or of the wrong shape."""
    raw, cell_px = sample.read_raw(), sample.cell_px
    planes_dn = sample.packed(raw)
    if corner := sample.camera.get("hidden_from_xy"):
        planes_dn = planes_dn[:, :, : corner[0] // cell_px]  # a calibration target, or the blank that hid it
    _, height, width = planes_dn.shape

    def by_cell(path: Path, channels: tuple[int, ...]) -> NDArray:
        stored = as_stored(read_picture(path), (sample.row.get("orientation") or 1))
        if stored.shape != (needed := (*raw.shape[:2], *channels)):
            raise SourceError(path, f"has the shape {stored.shape}, but its RAW needs {needed}. Rebuild it.")
        whole = stored[: height * cell_px, : width * cell_px]
        return cv2.resize(whole, (width, height), interpolation=cv2.INTER_AREA)

    target = by_cell(sample.target, (3,)) if sample.target else None
    trusted = by_cell(sample.mask, ()) > 127 if sample.mask else np.ones((height, width), bool)
    return Pair(sample, planes_dn, target, trusted)
