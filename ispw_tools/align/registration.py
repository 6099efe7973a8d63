"""Register a whole target photo to a reference view, and say where the two show the same scene."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from ispw_tools.align.appearance import fit_appearance, off_colour
from ispw_tools.align.flow import CELL, Field, Plane, cell_positions, find_flow, pool, P
from ispw_tools.align.geometry import Matrix, centre, magnification, scaled, size_of
from ispw_tools.align.warp import eight_bit

_FOOT = 0.02
"""Added before the square root, whose slope at zero would turn noise in the shadows into detail."""
_SENSOR_GREY = np.array([[0.16, 0.64, 0.2]], np.float32)
"""About how the four sites of a Bayer cell together weigh the sRGB primaries."""
_LINEAR = ((np.arange(256) / 255) ** 2.2).astype(np.float32)


@dataclass(frozen=True)
class View:
    """A picture made ready for registration, in gamma-like values. Its sides are multiples of `CELL`."""

    grey: Plane
    cells_rgb: Plane
    cells_clipped: Plane
    """The share of each cell that is blown out."""


@dataclass(frozen=True)
class Registration:
    field: Field
    changed: NDArray[np.bool_]
    """Cells where the target shows something else."""
    trusted: NDArray[np.bool_]
    reference_grey: Plane
    """The reference's cells, less their vignetting."""
    target_grey: Plane
    """The target in the reference's tones, small, in its own geometry."""
    target_grey_from_reference: Matrix
    target_clipped: Plane
    """On the reference's cells."""


def view_of_planes(planes: Plane, clipped: NDArray[np.bool_]) -> View:
    """From a (4, h, w) packed mosaic, R, G, G, B, with black at 0."""
    red, green, second_green, blue = (_whole_cells(plane) for plane in planes)
    # Red and blue lie a quarter of a packed pixel off the centre of their Bayer cell.
    forward, back = np.array([0, 0.75, 0.25], np.float32), np.array([0.25, 0.75, 0], np.float32)
    greens = green + second_green
    grey = cv2.sepFilter2D(red, -1, forward, forward) + greens + cv2.sepFilter2D(blue, -1, back, back)
    cells = cv2.merge([pool(red), pool(greens) / 2, pool(blue)])
    top = max(float(np.quantile(cells[::2, ::2].mean(axis=2), 0.99)), 1e-4)
    noise = 0.75 * float(np.median(np.abs(green[::8, ::8] - second_green[::8, ::8]))) / top
    cells_clipped = pool(_whole_cells(clipped * np.uint8(255))) / np.float32(255)
    foot = _FOOT + P("FT", 3) * noise
    return View(
        _gamma(grey * np.float32(0.25 / top), foot), _gamma(cells / np.float32(top), _FOOT), cells_clipped
    )


def view_of_photo(rgb: NDArray[np.uint8]) -> View:
    """From an sRGB picture, at its own size."""
    rgb = _whole_cells(rgb)
    linear = cv2.LUT(rgb, _LINEAR)
    cells = pool(linear)
    clipped = cv2.threshold(
        cv2.max(cv2.max(cells[..., 0], cells[..., 1]), cells[..., 2]), 0.95, 1, cv2.THRESH_BINARY
    )[1]
    return View(_gamma(cv2.transform(linear, _SENSOR_GREY), _FOOT), _gamma(cells, _FOOT), clipped)


def register(
    reference: View, target_rgb: NDArray[np.uint8], target_from_reference: Matrix, thorough: bool
) -> Registration:
    """`target_from_reference` needs to be right to within the scene's parallax."""
    scale = magnification(target_from_reference, centre(size_of(reference.grey)))
    halvings = 2 ** max(0, int(np.log2(scale)))
    rest = halvings / scale
    target = view_of_photo(cv2.resize(eight_bit(pool(target_rgb, halvings)), None, fx=rest, fy=rest))
    small_from_reference = scaled(1 / scale) @ target_from_reference
    field = find_flow(reference.grey, target.grey, small_from_reference, thorough)

    cells_from_reference = scaled(1 / CELL) @ small_from_reference
    positions = cell_positions(field.flow_xy, cells_from_reference)

    def registered(cells: Plane) -> Plane:
        return cv2.remap(cells, positions, None, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)

    target_clipped = registered(target.cells_clipped)
    usable = field.seen & (target_clipped + reference.cells_clipped == 0)
    look = fit_appearance(reference.cells_rgb, registered(target.cells_rgb), usable & ~field.differs)
    predicted = look.predict(target.cells_rgb)
    even = reference.cells_rgb / look.vignetting[..., None]
    expected = registered(predicted)
    # Where one side is blown out, the other may be any brighter, but not darker.
    brighter = even[..., 1] > expected[..., 1]
    excused = np.where(brighter, target_clipped > 0, reference.cells_clipped > 0)
    suspect = field.differs | (off_colour(even, expected, usable) & ~field.agrees & ~excused)
    return Registration(
        field,
        _solid(suspect, field.agrees),
        field.seen & ~_solid(suspect, field.agrees),
        cv2.transform(even, _SENSOR_GREY),
        cv2.transform(predicted, _SENSOR_GREY),
        cells_from_reference,
        target_clipped,
    )


def _solid(suspect: NDArray[np.bool_], agrees: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Close the holes where a foreign object happens to have the colour of what it hides."""
    closed = cv2.morphologyEx(suspect.view(np.uint8), cv2.MORPH_CLOSE, np.ones((7, 7), np.uint8))
    return suspect | (closed.view(np.bool_) & ~agrees)


def _whole_cells(picture: NDArray) -> NDArray:
    height, width = picture.shape[:2]
    if height % CELL == width % CELL == 0:
        return picture
    return cv2.copyMakeBorder(picture, 0, -height % CELL, 0, -width % CELL, cv2.BORDER_REFLECT)


def _gamma(linear: Plane, foot: float) -> Plane:
    lifted = linear + np.float32(foot)
    return np.sqrt(np.maximum(lifted, np.float32(foot / 10), out=lifted), out=lifted)
