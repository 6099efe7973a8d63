"""A dataset's picture files. Camera files go to `camera`."""

from collections.abc import Mapping
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from ispw_tools.dataset.files import write_atomic
from ispw_tools.dataset.png import decode_own_png, encode_png
from ispw_tools.errors import SourceError


def read_picture(path: Path) -> NDArray:
    """At its own depth: (H, W) grey or (H, W, 3) RGB."""
    try:
        return decode_picture(path.read_bytes(), path)
    except OSError as error:
        raise SourceError(
            path, f"it cannot be read ({error.strerror}); restore it or build it again"
        ) from None


def decode_picture(content: bytes, path: Path) -> NDArray:
    """As `read_picture`, when the file's content is at hand."""
    if (own := decode_own_png(content)) is not None:
        return own
    picture = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED) if content else None
    if picture is None:
        raise SourceError(path, "it is damaged or is not a picture; restore it or build it again")
    return picture if picture.ndim == 2 else cv2.cvtColor(picture, cv2.COLOR_BGR2RGB)


def write_png(path: Path, picture: NDArray, chunks: Mapping[bytes, bytes] | None = None) -> str:
    """Write atomically, and return the file's checksum."""
    return write_atomic(path, encode_png(picture, chunks))


def encode_jpeg(rgb: NDArray[np.uint8], quality: int = 85) -> bytes:
    """For previews and pages alone. Samples are never JPEG."""
    bgr = cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR if rgb.ndim == 3 else cv2.COLOR_GRAY2BGR)
    return cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes()
