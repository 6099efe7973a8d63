"""Register a whole target photo to a reference view, and say where the two show the same scene."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from ispw_tools.align.appearance import fit_appearance, off_colour
from ispw_tools.align.cells import CELL, Plane, cell_positions, length, pool, sample
from ispw_tools.align.flow import Field, refine_flow, search_flow
from ispw_tools.align.geometry import Matrix, centre, inside, magnification, scaled, size_of
from ispw_tools.align.views import GREY, View, blown_out, whole_cells
from ispw_tools.align.warp import eight_bit

_FOOT = 0.02
"""Added before the square root, whose slope at zero would turn noise in the shadows into detail."""


@dataclass(frozen=True)
class Registration:
    """All but `target_grey` lie on the reference's cells."""

    field: Field
    error: Plane
    """How far off the flow is likely to be, in reference pixels, the edges of near objects included."""
    changed: NDArray[np.bool_]
    """The target shows something else here, or does not reach so far."""
    trusted: NDArray[np.bool_]
    """Not changed, nor near a place where the flow is in doubt."""
    reference_grey: Plane
    """Less its vignetting."""
    target_grey: Plane
    """The target's cells in the reference's tones, in their own geometry."""
    target_grey_from_reference: Matrix
    target_clipped: Plane


def register(reference: View, photo: NDArray, photo_from_reference: Matrix, thorough: bool) -> Registration:
    """`photo_from_reference` needs to be right to within the scene's parallax.

    `thorough` spends more time on the edges of near objects.
    """
    scale = magnification(photo_from_reference, centre(size_of(reference.grey)))
    small, small_from_reference = _resampled(photo, scale), scaled(1 / scale) @ photo_from_reference
    cells, cells_from_reference = pool(small), scaled(1 / CELL) @ small_from_reference
    blown = pool(blown_out(small) * np.uint8(255)) / np.float32(255)
    foot = _FOOT + 3 * reference.noise

    shrunk = _search_scale(reference, thorough)
    plain = cv2.cvtColor(cells if shrunk == CELL else pool(small, shrunk), cv2.COLOR_RGB2GRAY)
    flow_xy = search_flow(
        _gamma(pool(reference.grey, shrunk), foot), plain / np.float32(255), small_from_reference, shrunk
    )
    positions = cell_positions(flow_xy, cells_from_reference)
    usable = inside(positions, size_of(cells)) & (sample(blown, positions) == 0) & ~reference.cells_clipped
    look = fit_appearance(reference.cells_rgb, sample(cells, positions), usable)
    ours = _gamma(reference.grey / look.vignetting(size_of(reference.grey)), foot)
    theirs = _gamma(look.predict(small, GREY), foot)
    field = refine_flow(ours, theirs, small_from_reference, flow_xy, steps=4 if thorough else 3)

    positions = cell_positions(field.flow_xy, cells_from_reference)
    clipped = sample(blown, positions)
    even = _gamma(reference.cells_rgb / cv2.merge([look.vignetting(size_of(flow_xy))] * 3), _FOOT)
    expected = sample(_gamma(cv2.merge([look.predict(cells, mix) for mix in np.eye(3)]), _FOOT), positions)
    # Where one side is blown out, the other may be any brighter and show any detail, but not be darker.
    excused = np.where(even[..., 1] > expected[..., 1], clipped > 0.5, reference.cells_clipped)
    suspect = ((field.discord > 0.3) | (off_colour(even, expected, usable) & ~field.agrees)) & ~excused
    # Close the holes where a foreign object happens to have the colour of what it hides.
    holes = ~_grown(~_grown(suspect, 3), 3) & ~field.agrees
    changed = suspect | holes | ~field.seen

    # Where the flow bends sharply, a near object ends somewhere within the cells.
    bend = cv2.blur(length(*cv2.split(field.flow_xy - cv2.blur(field.flow_xy, (3, 3)))), (3, 3))
    trusted = ~changed & (bend < 0.25) & (field.discord < 0.1) & (field.slack < 1)
    error = length(field.doubt, 1.5 * bend)
    return Registration(
        field, error, changed, trusted, pool(ours), pool(theirs), cells_from_reference, clipped
    )


def _resampled(photo: NDArray, scale: float) -> NDArray[np.uint8]:
    """The photo at the reference's resolution, in its own geometry."""
    halvings = 2 ** max(0, int(np.log2(scale)))
    rest = halvings / scale
    return whole_cells(cv2.resize(eight_bit(pool(photo, halvings)), None, fx=rest, fy=rest))


def _search_scale(reference: View, thorough: bool) -> int:
    """A fine search follows the outlines of near objects, but it takes longer and noise leads it astray."""
    excess = max(max(reference.grey.shape) / (2200 if thorough else 600), reference.noise / 0.05)
    return 1 if excess <= 1 else 2 if excess <= 2 else CELL


def _grown(cells: NDArray[np.bool_], by: int) -> NDArray[np.bool_]:
    return cv2.dilate(cells.view(np.uint8), np.ones((2 * by + 1,) * 2, np.uint8)).view(np.bool_)


def _gamma(linear: Plane, foot: float) -> Plane:
    lifted = linear + np.float32(foot)
    return np.sqrt(np.maximum(lifted, np.float32(foot / 10), out=lifted), out=lifted)
