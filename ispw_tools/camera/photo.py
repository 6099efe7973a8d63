"""Read target photos as sRGB: JPEG, PNG, TIFF, HEIC, and camera RAW files, which are developed."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import tifffile
from numpy.typing import NDArray
from PIL import Image

from ispw_tools.camera import pixels, spaces
from ispw_tools.camera.exif import Fields, exif_fields, is_adobe_rgb, tags_from
from ispw_tools.camera.folders import is_camera_raw
from ispw_tools.camera.guards import (
    COPY_AGAIN,
    MAX_PIXELS,
    OVER_THE_LIMIT,
    Unusable,
    check_size,
    decoding,
    mislabelled,
    reading,
)
from ispw_tools.camera.records import PhotoHeader
from ispw_tools.camera.tiff import check_page, first_page

_NOT_RGB = "only grey and RGB pictures of 8 or 16 bits can be used, not {}; export it as RGB"
# HEIC may name its colours by the codes of ITU-T H.273 instead of a profile.
_HEIC_PRIMARIES = {9: spaces.REC_2020, 12: spaces.DISPLAY_P3}
_HEIC_HDR_CURVES = (16, 18)

# Pillow refuses even the header of a 200-megapixel phone's photo; its limit is raised to ours.
Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS and max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)


@dataclass(frozen=True)
class _Picture:
    header: PhotoHeader
    space: spaces.RgbSpace | bytes | None


def read_photo_header(path: Path) -> PhotoHeader:
    """The size and tags of a photo, without decoding it. Raises `SourceError`."""
    path = Path(path)
    with reading(path) as kind:
        if is_camera_raw(path):
            from ispw_tools.camera.libraw import read_header

            return read_header(path, kind)
        return _describe(path, kind).header


def read_photo(path: Path, min_side_px: int | None = None) -> NDArray:
    """A photo as (H, W, 3) sRGB, as stored: its header's orientation is not applied.

    The array is writable and contiguous; uint16 for a file of over 8 bits, else uint8. Alpha is dropped.
    With `min_side_px`, the picture may be reduced where that is quicker, its longer side staying at least
    that long. Raises `SourceError`, so that a damaged file never yields filled-in pixels.
    """
    path = Path(path)
    with reading(path) as kind:
        if is_camera_raw(path):
            from ispw_tools.camera.libraw import develop

            return develop(path, kind, min_side_px)
        picture = _describe(path, kind)
        if kind == "JPEG":
            values = pixels.decode_jpeg(path.read_bytes(), _reduced(picture.header.size, min_side_px))
        elif kind == "HEIC":
            with decoding("HEIC"):
                values = np.array(_open_heic(path))
        else:
            values = pixels.decode_png(path) if kind == "PNG" else pixels.decode_tiff(path)
        return spaces.to_srgb(_as_rgb(values), picture.space)


def read_colour_space(path: Path) -> str:
    """The name of the space from which `read_photo` converts a JPEG, PNG, TIFF or HEIC picture."""
    with reading(path) as kind, decoding("colour profile"):
        return spaces.name_of(_describe(path, kind).space)


def _reduced(size: tuple[int, int], min_side_px: int | None) -> tuple[int, int] | None:
    """The size at 1/8, 1/4 or 1/2, the scales at which JPEG decodes quickly."""
    factor = next((factor for factor in (8, 4, 2) if min_side_px and max(size) >= factor * min_side_px), None)
    return (math.ceil(size[0] / factor), math.ceil(size[1] / factor)) if factor else None


def _as_rgb(values: NDArray) -> NDArray:
    if values.dtype not in (np.uint8, np.uint16):
        raise Unusable(_NOT_RGB.format(f"{values.dtype} values"))
    channels = np.atleast_3d(values)
    if channels.shape[2] < 3:
        return cv2.cvtColor(np.ascontiguousarray(channels[..., 0]), cv2.COLOR_GRAY2RGB)
    return np.require(channels[..., :3], requirements=["C", "W"])


def _describe(path: Path, kind: str | None) -> _Picture:
    describers = {
        "JPEG": _describe_jpeg_or_png,
        "PNG": _describe_jpeg_or_png,
        "TIFF": _describe_tiff,
        "HEIC": _describe_heic,
    }
    if kind not in describers:
        raise mislabelled(kind, "a JPEG, PNG, TIFF or HEIC picture")
    with decoding(kind):
        return describers[kind](path)


def _picture(size: tuple[int, int], fields: Fields, space: spaces.RgbSpace | bytes | None) -> _Picture:
    check_size(*size)
    space = space or (spaces.ADOBE_RGB if is_adobe_rgb(fields) else None)
    return _Picture(PhotoHeader(size, tags_from(fields)), space)


def _describe_jpeg_or_png(path: Path) -> _Picture:
    try:
        image = Image.open(path)
    except Image.DecompressionBombError as error:
        raise Unusable(f"it is {OVER_THE_LIMIT}") from error
    except Image.UnidentifiedImageError as error:
        raise Unusable(f"its header is truncated or damaged; {COPY_AGAIN}") from error
    with image:
        if image.mode == "CMYK":
            raise Unusable(_NOT_RGB.format("CMYK"))
        return _picture(image.size, exif_fields(image.info.get("exif", b"")), image.info.get("icc_profile"))


def _describe_tiff(path: Path) -> _Picture:
    with path.open("rb") as file:
        fields = exif_fields(file)
    with tifffile.TiffFile(path) as tiff:
        page = first_page(tiff)
        if page.is_dng or page.is_reduced:  # the first picture is then a small preview
            raise Unusable(
                "it is a camera RAW file under another name; give it back its suffix, such as .dng"
            )
        check_page(page)
        model = tifffile.PHOTOMETRIC(page.photometric).name
        if model not in ("MINISBLACK", "RGB", "PALETTE", "YCBCR") or page.bitspersample not in (8, 16):
            raise Unusable(_NOT_RGB.format(f"{page.bitspersample}-bit {model.replace('SEPARATED', 'CMYK')}"))
        return _picture((page.imagewidth, page.imagelength), fields, page.iccprofile)


def _describe_heic(path: Path) -> _Picture:
    heic = _open_heic(path)
    codes = heic.info.get("nclx_profile", {})
    if codes.get("transfer_characteristics") in _HEIC_HDR_CURVES:
        raise Unusable("an HDR picture (PQ or HLG) has no sRGB look of its own; export it as JPEG")
    space = heic.info.get("icc_profile") or _HEIC_PRIMARIES.get(codes.get("color_primaries"))
    picture = _picture(heic.size, exif_fields(heic.info.get("exif") or b""), space)
    # libheif turns the pixels upright itself; the EXIF orientation only repeats what it has done.
    return replace(picture, header=PhotoHeader(heic.size, replace(picture.header.tags, orientation=1)))


def _open_heic(path: Path) -> Any:
    try:
        import pillow_heif
    except ImportError as error:
        raise Unusable("HEIC needs an extra; run: pip install 'ispw-tools[heic]'") from error
    return pillow_heif.open_heif(path, convert_hdr_to_8bit=False)
