"""A picture's size and channels, from its first and last bytes. Pillow takes five times as long to tell."""

import os
from collections.abc import Sequence
from functools import lru_cache

import simplejpeg
from PIL import Image

from ispw_tools.dataset.png import png_shape

_START_BYTES = 1024
_PNG_HEADER_BYTES = 33
_PNG_END, _JPEG_END = b"IEND\xaeB`\x82", b"\xff\xd9"
_JPEG_CHANNELS = {"Gray": 1, "YCbCr": 3, "RGB": 3}
_READ = os.O_RDONLY | getattr(os, "O_BINARY", 0)
_png_shape = lru_cache(png_shape)

Shape = tuple[int, int, int]
"""Width, height and channels."""


def read_shapes(folder: str, paths: Sequence[str]) -> list[Shape | None]:
    """None for a file that is cut short or is no picture."""
    return [_shape(f"{folder}/{path}") for path in paths]


def _shape(path: str) -> Shape | None:
    try:
        file = os.open(path, _READ)
        try:
            start = os.read(file, _START_BYTES)
            os.lseek(file, -len(_PNG_END), os.SEEK_END)
            end = os.read(file, len(_PNG_END))
        finally:
            os.close(file)
        if end == _PNG_END and (shape := _png_shape(start[:_PNG_HEADER_BYTES])):
            return shape
        return (end.endswith(_JPEG_END) and _jpeg_shape(start)) or _shape_by_pillow(path, end)
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError):
        return None


def _jpeg_shape(start: bytes) -> Shape | None:
    """None if tags put the header further in."""
    try:
        height, width, space, _ = simplejpeg.decode_jpeg_header(start)
        return width, height, _JPEG_CHANNELS[space]
    except (ValueError, KeyError):
        return None


def _shape_by_pillow(path: str, end: bytes) -> Shape:
    with Image.open(path) as picture:
        if not (picture.format == "JPEG" and end.endswith(_JPEG_END)):
            picture.load()  # only decoding tells a cut file from one with a trailer
        return *picture.size, 3 if picture.mode == "P" else len(picture.getbands())
