"""PNG over ISA-L, which deflates four times and inflates twice as fast as the picture libraries' zlib.

Encoding is the largest cost of cutting crops, and decoding that of reading them.
"""

import struct
from collections.abc import Mapping

import numpy as np
from isal import isal_zlib
from numpy.typing import NDArray

_GREY, _RGB = 0, 2
_FILTERS = {_GREY: 0, _RGB: 2}
"""RGB rows are stored less the row above. That says little about a mosaic's row, which has other colours."""
_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_HEADER = struct.Struct(">IIBB3x")
"""Width, height, bits and colour type."""
_HEADER_AT, _PIXELS = 16, slice(41, -16)
"""Places in a file that has one chunk of pixels and no optional one."""


def encode_png(picture: NDArray, chunks: Mapping[bytes, bytes] | None = None) -> bytes:
    """Encode (H, W) grey or (H, W, 3) RGB, uint8 or uint16. `chunks`, such as iCCP, go before the pixels."""
    height, width = picture.shape[:2]
    lines = np.ascontiguousarray(picture, picture.dtype.newbyteorder(">")).view(np.uint8).reshape(height, -1)
    rows = np.empty((height, 1 + lines.shape[1]), np.uint8)
    colour = _GREY if picture.ndim == 2 else _RGB
    rows[:, 0], rows[:, 1:] = _FILTERS[colour], lines
    if colour == _RGB:
        rows[1:, 1:] -= lines[:-1]
    header = _HEADER.pack(width, height, 8 * picture.itemsize, colour)
    return _file(header, isal_zlib.compress(rows.data, 1), chunks or {})


def decode_own_png(content: bytes) -> NDArray | None:
    """The picture in a sound file such as `encode_png` writes without `chunks`. None for any other."""
    deflated = memoryview(content)[_PIXELS]
    if not content.endswith(len(deflated).to_bytes(4) + b"IDAT", 0, _PIXELS.start) or not deflated:
        return None
    width, height, bits, colour = header = _HEADER.unpack_from(content, _HEADER_AT)
    if bits not in (8, 16) or colour not in _FILTERS or content != _file(_HEADER.pack(*header), deflated, {}):
        return None
    shape = (height, width) if colour == _GREY else (height, width, 3)
    try:
        inflated = np.frombuffer(isal_zlib.decompress(deflated, bufsize=4 * len(deflated)), np.uint8)
        rows = inflated.reshape(height, 1 + width * (1 + colour) * bits // 8)
    except (isal_zlib.error, ValueError):
        return None
    if (rows[:, 0] != _FILTERS[colour]).any():
        return None
    lines = _summed_down(rows[:, 1:]) if colour == _RGB else rows[:, 1:]
    return lines.view(f">u{bits // 8}").astype(f"u{bits // 8}").reshape(shape)


def _summed_down(differences: NDArray[np.uint8], band: int = 16) -> NDArray[np.uint8]:
    """`cumsum` down the columns, which NumPy does a column at a time. This adds rows, in and across bands."""
    lines = differences.copy()
    for row in range(1, band):
        lines[row::band] += lines[row - 1 : -1 : band]
    for start in range(band, len(lines), band):
        lines[start : start + band] += lines[start - 1]
    return lines


def _file(header: bytes, deflated: bytes | memoryview, chunks: Mapping[bytes, bytes]) -> bytes:
    parts: list[bytes | memoryview] = [_SIGNATURE]
    for name, body in ((b"IHDR", header), *chunks.items(), (b"IDAT", deflated), (b"IEND", b"")):
        check = isal_zlib.crc32(body, isal_zlib.crc32(name))
        parts += [len(body).to_bytes(4), name, body, check.to_bytes(4)]
    return b"".join(parts)


def __getattr__(name: str):  # type: ignore[no-untyped-def]  # TEMPORARY: these moved to dataset/pictures.py
    if name not in ("read_picture", "write_png", "encode_jpeg"):
        raise AttributeError(name)
    return getattr(__import__("importlib").import_module("ispw_tools.dataset.pictures"), name)
