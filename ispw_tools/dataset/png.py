"""PNG over ISA-L, which deflates four times and inflates twice as fast as the picture libraries' zlib.

Encoding is the largest cost of cutting crops, and decoding that of reading them.
"""

import struct
from collections.abc import Hashable, Mapping
from typing import NamedTuple

import numpy as np
from isal import igzip_lib, isal_zlib
from numpy.typing import NDArray

_GREY, _RGB = 0, 2
_CHANNELS = {_GREY: 1, _RGB: 3, 3: 3, 4: 2, 6: 4}
"""By colour type. The last three are a palette, grey with alpha and RGB with alpha."""
_FILTERS = {_GREY: 0, _RGB: 2}
"""RGB rows are stored less the row above. That says little about a mosaic's row, which has other colours."""
_MOST_BYTES = 2**30
_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_ZLIB_HEADER, _LAST_BLOCK = b"\x78\x01", b"\x03\x00"
_HEADER = struct.Struct(">IIBB3x")
"""Width, height, bits and colour type."""
_HEADER_AT, _PIXELS = 16, slice(41, -16)
"""Places in a file that has one chunk of pixels and no optional one."""


def encode_png(picture: NDArray, chunks: Mapping[bytes, bytes] | None = None) -> bytes:
    """Encode (H, W) grey or (H, W, 3) RGB, uint8 or uint16. `chunks`, such as iCCP, go before the pixels."""
    return _file(_header(picture), isal_zlib.compress(_filtered(picture).data, 1), chunks or {})


class _Band(NamedTuple):
    """Filtered rows, deflated so that any other band may follow them."""

    deflated: bytes
    adler: int
    length: int


class SlidingEncoder:
    """Encodes windows of a picture. Where one's upper half is the last one's lower half, it is deflated once.

    A window's file is the same, whichever came before it.
    """

    def __init__(self) -> None:
        self._lower: dict[object, _Band] = {}

    def encode(self, window: NDArray, column: Hashable, top: int) -> bytes:
        """`window`, of four rows or more, starts at the row `top` of the strip that `column` stands for."""
        half, end = len(window) // 2, len(window)
        # A window's first row has no row above it, so each half's first row is a band of its own.
        upper = self._lower.get((column, top, top + half)) or _band(window, 1, half)
        lower = _band(window, half + 1, end)
        self._lower = {(column, top + half, top + end): lower}
        bands = _band(window, 0, 1), upper, _band(window, half, half + 1), lower
        low, high = 1, 0  # the two sums of Adler-32 (RFC 1950), carried across the bands
        for band in bands:
            high += (band.adler >> 16) + (low - 1) * band.length
            low += (band.adler & 0xFFFF) - 1
        check = struct.pack(">HH", high % 65521, low % 65521)
        deflated = b"".join([_ZLIB_HEADER, *(band.deflated for band in bands), _LAST_BLOCK, check])
        return _file(_header(window), deflated, {})


def _band(picture: NDArray, start: int, end: int) -> _Band:
    above = min(start, 1)
    rows = _filtered(picture[start - above : end])[above:]
    deflater = isal_zlib.compressobj(1, wbits=-isal_zlib.MAX_WBITS)
    deflated = deflater.compress(rows.data) + deflater.flush(isal_zlib.Z_SYNC_FLUSH)
    return _Band(deflated, isal_zlib.adler32(rows.data), rows.size)


def _header(picture: NDArray) -> bytes:
    return _HEADER.pack(
        picture.shape[1], len(picture), 8 * picture.itemsize, _GREY if picture.ndim == 2 else _RGB
    )


def _filtered(picture: NDArray) -> NDArray[np.uint8]:
    """The rows as PNG stores them, each after its filter's code."""
    lines = (
        np.ascontiguousarray(picture, picture.dtype.newbyteorder(">"))
        .view(np.uint8)
        .reshape(len(picture), -1)
    )
    rows = np.empty((len(lines), 1 + lines.shape[1]), np.uint8)
    colour = _GREY if picture.ndim == 2 else _RGB
    rows[:, 0], rows[:, 1:] = _FILTERS[colour], lines
    if colour == _RGB:
        rows[1:, 1:] -= lines[:-1]
    return rows


def png_shape(start: bytes) -> tuple[int, int, int] | None:
    """The width, height and channels that a file's first bytes give, if they are a sound PNG header."""
    end = _HEADER_AT + _HEADER.size
    chunk, check = start[_HEADER_AT - 4 : end], start[end : end + 4]
    if not start.startswith(_SIGNATURE + b"\0\0\0\rIHDR") or isal_zlib.crc32(chunk).to_bytes(4) != check:
        return None
    width, height, _, colour = _HEADER.unpack_from(start, _HEADER_AT)
    return (width, height, _CHANNELS[colour]) if colour in _CHANNELS else None


def decode_own_png(content: bytes) -> NDArray | None:
    """The picture in a sound file such as `encode_png` writes without `chunks`. None for any other."""
    deflated = memoryview(content)[_PIXELS]
    if content[_PIXELS.start - 8 : _PIXELS.start] != len(deflated).to_bytes(4) + b"IDAT":
        return None
    width, height, bits, colour = header = _HEADER.unpack_from(content, _HEADER_AT)
    if bits not in (8, 16) or colour not in _FILTERS or content != _file(_HEADER.pack(*header), deflated, {}):
        return None
    size = height * (1 + width * _CHANNELS[colour] * bits // 8)
    if not (width and 0 < size < _MOST_BYTES):
        return None
    inflater = igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_ZLIB)
    try:
        rows = np.frombuffer(inflater.decompress(deflated, size + 1), np.uint8)
    except igzip_lib.IsalError:  # type: ignore[misc]  # its stub declares an instance
        return None
    if not (inflater.eof and len(rows) == size and (rows[:: size // height] == _FILTERS[colour]).all()):
        return None
    rows, shape = rows.reshape(height, -1), (height, width) if colour == _GREY else (height, width, 3)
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
