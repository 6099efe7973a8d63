"""PNG files. Encoding is the largest cost of cutting crops, and ISA-L deflates four times as fast as zlib."""

import struct
from collections.abc import Mapping
from pathlib import Path

import cv2
import numpy as np
from isal import isal_zlib
from numpy.typing import NDArray

from ispw_tools.dataset.files import write_atomic
from ispw_tools.errors import SourceError

_GREY, _RGB = 0, 2
_FILTERS = {_GREY: 0, _RGB: 2}
"""RGB rows are stored less the row above. That says little about a mosaic's row, which has other colours."""
_SIGNATURE = b"\x89PNG\r\n\x1a\n"


def encode_png(picture: NDArray, chunks: Mapping[bytes, bytes] | None = None) -> bytes:
    """Encode (H, W) grey or (H, W, 3) RGB, uint8 or uint16. `chunks`, such as iCCP, go before the pixels."""
    height, width = picture.shape[:2]
    lines = np.ascontiguousarray(picture, picture.dtype.newbyteorder(">")).view(np.uint8).reshape(height, -1)
    rows = np.empty((height, 1 + lines.shape[1]), np.uint8)
    colour = _GREY if picture.ndim == 2 else _RGB
    rows[:, 0], rows[:, 1:] = _FILTERS[colour], lines
    if colour == _RGB:
        rows[1:, 1:] -= lines[:-1]
    header = struct.pack(">IIBBBBB", width, height, 8 * picture.itemsize, colour, 0, 0, 0)
    parts = [_SIGNATURE]
    bodies = {b"IHDR": header, **(chunks or {}), b"IDAT": isal_zlib.compress(rows.data, 1), b"IEND": b""}
    for name, body in bodies.items():
        check = isal_zlib.crc32(body, isal_zlib.crc32(name))
        parts += [len(body).to_bytes(4), name, body, check.to_bytes(4)]
    return b"".join(parts)


def write_png(path: Path, picture: NDArray, chunks: Mapping[bytes, bytes] | None = None) -> str:
    """Write atomically, and return the file's checksum."""
    return write_atomic(path, encode_png(picture, chunks))


def encode_jpeg(rgb: NDArray[np.uint8], quality: int = 85) -> bytes:
    """For previews and pages alone. Samples are never JPEG."""
    bgr = cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR if rgb.ndim == 3 else cv2.COLOR_GRAY2BGR)
    return cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes()


def read_picture(path: Path) -> NDArray:
    """A dataset's picture at its own depth: (H, W) grey or (H, W, 3) RGB. Camera files go to `camera`."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise SourceError(
            path, f"it cannot be read ({error.strerror}); restore it or build it again"
        ) from None
    picture = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED) if content else None
    if picture is None:
        raise SourceError(path, "it is damaged or is not a picture; restore it or build it again")
    return picture if picture.ndim == 2 else cv2.cvtColor(picture, cv2.COLOR_BGR2RGB)
