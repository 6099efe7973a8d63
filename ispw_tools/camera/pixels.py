"""Decode JPEG, PNG and TIFF files to arrays of their own bit depth, with colours in the file's order."""

import io
import re
import struct
from pathlib import Path

import cv2
import numpy as np
import simplejpeg
import tifffile
from numpy.typing import NDArray
from PIL import Image

from ispw_tools.camera.guards import COPY_AGAIN, Unusable, check_size, decoding
from ispw_tools.camera.tiff import check_page, first_page

# libjpeg's complaints about headers that some cameras write. Any other means lost pixels, which it would
# fill with grey or garbage.
_JPEG_ODDITY = re.compile(r"before marker 0x(?!d[0-79])|SOS parameters|JFIF|Adobe|subsampling")
_AS_STORED = cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION


def decode_jpeg(content: bytes, min_size: tuple[int, int] | None = None) -> NDArray[np.uint8]:
    """(H, W, 3) RGB, reduced while decoding if it can stay at least `min_size` (width, height)."""
    width, height = min_size or (0, 0)
    try:
        return simplejpeg.decode_jpeg(content, min_width=width, min_height=height, strict=True)
    except ValueError as error:
        complaint = str(error)
    if _JPEG_ODDITY.search(complaint) or _is_padded(content, complaint):
        rgb = cv2.imdecode(np.frombuffer(content, np.uint8), _AS_STORED)
        # Only the first complaint is told, so look for the grey that stands in for missing blocks.
        if rgb is not None and not (rgb[-1, -8:] == 128).all():
            return np.asarray(rgb, np.uint8)
    raise Unusable(f"the JPEG is truncated or damaged ({complaint}); {COPY_AGAIN}")


def _is_padded(content: bytes, complaint: str) -> bool:
    """Whether the bytes left over before the end marker are zeros, not data that decoding failed to reach."""
    spare = re.search(r"(\d+) extraneous bytes before marker 0xd9", complaint)
    return spare is not None and bytes(int(spare[1])) + b"\xff\xd9" in content


def decode_png(path: Path) -> NDArray:
    """(H, W) or (H, W, channels) values, uint8 or uint16."""
    content = path.read_bytes()
    with decoding("PNG"):
        check_size(*struct.unpack_from(">2I", content, 16))
        if content.rfind(b"IEND") < 0:
            raise Unusable(f"the PNG is truncated; {COPY_AGAIN}")
        return _decode_with_opencv(content, "PNG")


def decode_tiff(path: Path) -> NDArray:
    """The first picture's (H, W) or (H, W, channels) values, or a stack of four (4, H, W)."""
    with decoding("TIFF"), tifffile.TiffFile(path) as tiff:
        page = first_page(tiff)
        check_page(page)
        if (
            page.compression not in tifffile.TIFF.DECOMPRESSORS
            or page.photometric == tifffile.PHOTOMETRIC.PALETTE
        ):
            return _decode_with_libtiff(path.read_bytes(), page)
        if len(tiff.pages) == 4 and page.ndim == 2 and all(other.shape == page.shape for other in tiff.pages):
            return tiff.asarray(key=range(4))
        values = page.asarray()
        return np.moveaxis(values, 0, -1) if page.axes == "SYX" else values


def _decode_with_libtiff(content: bytes, page: tifffile.TiffPage) -> NDArray:
    """For palettes, and LZW and JPEG data. OpenCV hides damage in 8-bit files; Pillow cuts 16 bits to 8."""
    retagged = bytearray(content)
    if tag := page.tags.get("Orientation"):  # both would turn the picture, whatever they are told
        struct.pack_into(page.parent.byteorder + "H", retagged, tag.valueoffset, 1)
    if page.bitspersample > 8:
        return _decode_with_opencv(retagged, "TIFF")
    with Image.open(io.BytesIO(retagged)) as image:
        return np.array(image.convert("RGB") if image.mode == "P" else image)


def _decode_with_opencv(content: bytes | bytearray, what: str) -> NDArray:
    values = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED)
    if values is None:
        raise Unusable(f"the {what} is truncated or damaged; {COPY_AGAIN}")
    if values.ndim == 3 and values.shape[2] > 2:
        cv2.cvtColor(values, cv2.COLOR_BGR2RGB if values.shape[2] == 3 else cv2.COLOR_BGRA2RGBA, dst=values)
    return values
