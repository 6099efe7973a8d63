"""The eight EXIF orientations: between a picture as stored and as shown (upright).

Sizes are (width, height), points are (x, y) pixel centres and boxes are (x, y, width, height).
"""

import numpy as np
from numpy.typing import NDArray

Box = tuple[int, int, int, int]

# What makes a stored picture upright, in this order: swap the axes, flip x, flip y.
_STEPS = {
    1: (False, False, False),
    2: (False, True, False),
    3: (False, True, True),
    4: (False, False, True),
    5: (True, False, False),
    6: (True, True, False),
    7: (True, True, True),
    8: (True, False, True),
}


def inverse(orientation: int) -> int:
    """The orientation that undoes this one."""
    return {6: 8, 8: 6}.get(orientation, orientation)


def is_mirrored(orientation: int) -> bool:
    """Whether the stored picture is a mirror image of the scene (2, 4, 5 and 7)."""
    return sum(_STEPS[orientation]) % 2 == 1


def upright(picture: NDArray, orientation: int) -> NDArray:
    """An (H, W, ...) stored picture as shown; contiguous, and the same array for orientation 1."""
    swap, flip_x, flip_y = _STEPS[orientation]
    if swap:
        picture = picture.swapaxes(0, 1)
    return np.ascontiguousarray(picture[:: -1 if flip_y else 1, :: -1 if flip_x else 1])


def as_stored(picture: NDArray, orientation: int) -> NDArray:
    """The inverse of `upright`."""
    return upright(picture, inverse(orientation))


def upright_size(stored_size: tuple[int, int], orientation: int) -> tuple[int, int]:
    """The size of the picture as shown."""
    width, height = stored_size
    return (height, width) if _STEPS[orientation][0] else (width, height)


def upright_from_stored(stored_size: tuple[int, int], orientation: int) -> NDArray[np.float64]:
    """The 3×3 matrix that takes a stored pixel (x, y, 1) to its place in the upright picture."""
    swap, *flips = _STEPS[orientation]
    matrix = np.eye(3)[[1, 0, 2]] if swap else np.eye(3)
    for axis, length in enumerate(upright_size(stored_size, orientation)):
        if flips[axis]:
            matrix[axis] = (length - 1) * matrix[2] - matrix[axis]
    return matrix


def upright_box(box: Box, stored_size: tuple[int, int], orientation: int) -> Box:
    """A box of the stored picture, in the upright one."""
    x, y, width, height = box
    corners = upright_from_stored(stored_size, orientation) @ [
        (x, x + width - 1),
        (y, y + height - 1),
        (1, 1),
    ]
    left, top, _ = corners.min(axis=1)
    return (round(left), round(top), *upright_size((width, height), orientation))


def stored_box(box: Box, stored_size: tuple[int, int], orientation: int) -> Box:
    """A box of the upright picture, in the stored one."""
    return upright_box(box, upright_size(stored_size, orientation), inverse(orientation))
