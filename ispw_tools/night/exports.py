"""Whether an editor's export still fits its frame."""

from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from ispw_tools.align.warp import eight_bit
from ispw_tools.camera.photo import read_photo, read_photo_header
from ispw_tools.dataset.pictures import read_picture
from ispw_tools.errors import SourceError
from ispw_tools.isp.orientation import upright
from ispw_tools.night.frames import Frame

_LEAST_LIKENESS = 0.4


def read_export(export: Path, frame: Frame) -> NDArray[np.uint8]:
    """Its upright sRGB pixels. Raises `SourceError` if it was resized, moved or never edited."""
    picture = upright(read_photo(export), read_photo_header(export).tags.orientation)
    if (size := (picture.shape[1], picture.shape[0])) != frame.size:
        raise SourceError(
            export,
            f"is {size[0]}×{size[1]}, but {frame.name} is {frame.size[0]}×{frame.size[1]}: it was resized, "
            "cropped or turned. Export it whole, at full size.",
        )
    toned = frame.dataset.file(f"toned/{frame.id}.png")
    if picture.dtype == np.uint16 and toned.is_file() and np.array_equal(picture, read_picture(toned)):
        raise SourceError(export, "is the picture that went out, unedited. Name the folder of the exports.")
    target = eight_bit(picture)
    thumbnail = read_picture(frame.preview_path("thumbnail.jpg"))
    shrunk = cv2.resize(target, thumbnail.shape[1::-1], interpolation=cv2.INTER_AREA)
    ours, theirs = _detail(thumbnail), _detail(shrunk)
    if np.vdot(ours, theirs) < _LEAST_LIKENESS * np.linalg.norm(ours) * np.linalg.norm(theirs):
        raise SourceError(
            export,
            f"does not line up with {frame.name}. Undo any crop, flip, transform or lens correction, and "
            "export it again.",
        )
    return target


def _detail(picture: NDArray) -> NDArray:
    """Edges, with their strength evened out so that a tone curve hardly changes them."""
    grey = cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY).astype(np.float32)
    return np.tanh((cv2.GaussianBlur(grey, (0, 0), 0.8) - cv2.GaussianBlur(grey, (0, 0), 3)) / 2)
