"""Camera RAW files, through LibRaw: as a mosaic, or developed into a photo."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
import rawpy
import tifffile
from numpy.typing import NDArray

from ispw_tools.camera.dng import DngTags
from ispw_tools.camera.exif import clock_s, raw_exif_fields, tags_from
from ispw_tools.camera.guards import (
    COPY_AGAIN,
    MAX_PIXELS,
    Unusable,
    check_length,
    check_size,
    decoding,
    mislabelled,
)
from ispw_tools.camera.records import PhotoHeader, Raw, Tags
from ispw_tools.camera.tiff import check_page, first_page
from ispw_tools.camera.values import X_TRANS, bayer_pattern, is_invertible, neutral_from, noise_profile_from
from ispw_tools.isp.colour import ColourProfile, render_srgb
from ispw_tools.isp.mosaic import PATTERNS, cell_rgb, sites_yx

_ORIENTATION_OF_FLIP = {0: 1, 1: 2, 3: 3, 2: 4, 4: 5, 6: 6, 7: 7, 5: 8}
_JPEG_XL_COMPRESSION = 52546
_MAX_BYTES = 8 * MAX_PIXELS
_LINEAR = (
    "a Linear DNG or small RAW (such as Apple ProRAW) is already demosaiced and has no mosaic; "
    "use the camera's original RAW file, or shoot Bayer RAW"
)


@dataclass(frozen=True)
class _CameraFile:
    content: bytes
    libraw: rawpy.RawPy
    dng: DngTags | None
    tags: Tags

    @property
    def visible_yx(self) -> tuple[int, int]:
        """Where the visible area starts in the stored frame."""
        return self.libraw.sizes.top_margin, self.libraw.sizes.left_margin

    def colour(self) -> ColourProfile | None:
        if self.dng:
            return self.dng.colour()
        matrix = self.libraw.rgb_xyz_matrix[:3]
        return ColourProfile.from_daylight_matrix(matrix) if is_invertible(matrix) else None

    def neutral(self, colour: ColourProfile | None) -> tuple[float, ...] | None:
        if self.dng:
            return self.dng.neutral(colour)
        gains = neutral_from(self.libraw.camera_whitebalance[:3])
        return gains and tuple(1 / gain for gain in gains)

    def baseline_ev(self) -> float:
        return float(np.clip(self.dng.number("BaselineExposure"), -10, 10)) if self.dng else 0.0

    def visible_colours(self) -> NDArray:
        """LibRaw's colour index of each site in the visible area's first cell."""
        top, left = self.visible_yx
        return np.array([[self.libraw.raw_color(top + y, left + x) for x in (0, 1)] for y in (0, 1)])

    def pattern(self) -> str:
        """The visible area's first cell, as colour letters row by row."""
        return "".join(chr(self.libraw.color_desc[index]) for index in self.visible_colours().flat)


def read_mosaic(path: Path, kind: str | None) -> Raw:
    """The Bayer frame of a camera file whose first bytes show it to be of this kind."""
    with _opened(path, kind, bayer_only=True) as file:
        raw, dng, colour = _as_stored(file) or _unpacked(file), file.dng, file.colour()
        return replace(
            raw,
            neutral=file.neutral(colour),
            colour=colour,
            shading=dng.shading(raw.cfa, file.visible_yx) if dng else None,
            noise_profile=noise_profile_from(dng.numbers("NoiseProfile")) if dng else None,
            baseline_ev=file.baseline_ev(),
            tags=file.tags,
        )


def _unpacked(file: _CameraFile) -> Raw:
    """The mosaic and its levels, by LibRaw."""
    libraw = file.libraw
    if libraw.raw_type != rawpy.RawType.Flat:
        raise Unusable(_LINEAR)
    if libraw.num_colors == 1:
        raise Unusable("a monochrome sensor has no colour mosaic; use a camera with a Bayer sensor")
    if (pattern := libraw.raw_pattern) is not None and pattern.shape == (6, 6):
        raise Unusable(X_TRANS)
    cfa, colours = bayer_pattern(file.pattern()), file.visible_colours()
    black_dn = tuple(float(libraw.black_level_per_channel[colours[site]]) for site in sites_yx(cfa))
    if file.dng:
        black_dn = file.dng.black_dn(cfa, file.visible_yx) or black_dn
    limits_dn = [limit for limit in libraw.camera_white_level_per_channel or () if limit > max(black_dn)]
    white_dn = float(libraw.white_level)
    mosaic_dn = libraw.raw_image_visible.copy()  # LibRaw frees its own when the file is closed
    return Raw(mosaic_dn, cfa, black_dn, white_dn, clip_dn=float(min([white_dn, *limits_dn])))


def _as_stored(file: _CameraFile) -> Raw | None:
    """What `_unpacked` gives, for an uncompressed DNG such as Android phones write; None for any other file.

    LibRaw would copy it a pixel at a time, which takes most of the time of reading it.
    """
    dng, sizes, (top, left) = file.dng, file.libraw.sizes, file.visible_yx
    if not dng or not dng.is_plain((sizes.raw_height, sizes.raw_width)):
        return None
    cfa, white_dn = dng.pattern(file.visible_yx), dng.number("WhiteLevel")
    if not (white_dn and (black_dn := dng.black_dn(cfa, file.visible_yx))):
        return None
    visible = dng.stored(file.content)[top : top + sizes.height, left : left + sizes.width]
    return Raw(visible.astype(np.uint16), cfa, black_dn, white_dn, clip_dn=white_dn)


def read_header(path: Path, kind: str | None) -> PhotoHeader:
    """The size and tags of the photo that `develop` makes."""
    with _opened(path, kind) as file:
        return PhotoHeader((file.libraw.sizes.width, file.libraw.sizes.height), file.tags)


def develop(path: Path, kind: str | None, min_side_px: int | None) -> NDArray[np.uint8]:
    """An sRGB photo as stored, with the camera's white balance and no automatic brightening.

    LibRaw demosaics, which it can do for any sensor. Colour and shading are ours, since it takes a DNG's
    daylight matrix under every light and ignores gain maps.
    """
    with _opened(path, kind) as file:
        libraw, sizes = file.libraw, file.libraw.sizes
        colour, shading = file.colour(), None
        neutral = file.neutral(colour) or (colour.daylight_neutral() if colour else (1.0, 1.0, 1.0))
        if file.dng and libraw.raw_type == rawpy.RawType.Flat and file.pattern() in PATTERNS:
            shading = file.dng.shading(file.pattern(), file.visible_yx)
        balanced = libraw.postprocess(
            half_size=min_side_px is not None and 2 * min_side_px <= max(sizes.width, sizes.height),
            user_wb=[1 / neutral[channel] for channel in (0, 1, 2, 1)],
            output_color=rawpy.ColorSpace.raw,
            output_bps=16,
            gamma=(1, 1),
            no_auto_bright=True,
            adjust_maximum_thr=0,  # or the frames of a bracket would each get their own white level
            user_flip=0,
        ).astype(np.float32)
        gain = 2 ** file.baseline_ev() / 65535
    height, width, channels = balanced.shape
    if channels != 3:
        raise Unusable("only three-colour RAW files can be developed; export it as JPEG or TIFF")
    if shading:
        balanced *= cv2.resize(cell_rgb(shading.gains((256, 256))), (width, height))
    matrix = colour.srgb_from_camera(neutral) if colour else None
    return render_srgb(balanced, (1, 1, 1), matrix, gain, clip=65535)


@contextmanager
def _opened(path: Path, kind: str | None, bayer_only: bool = False) -> Iterator[_CameraFile]:
    if kind not in ("TIFF", "CR2", "CR3", None):
        raise mislabelled(kind, "camera RAW")
    if path.stat().st_size > _MAX_BYTES:
        raise Unusable(f"it is larger than any RAW file of {MAX_PIXELS // 10**6} megapixels; move it away")
    content, is_tiff = path.read_bytes(), kind in ("TIFF", "CR2")
    with decoding("RAW file"), rawpy.RawPy() as libraw:
        dng = _check_tiff(content, path.suffix.lower()) if is_tiff else None
        if dng and bayer_only:
            _check_dng_pattern(dng)
        if kind == "CR3":
            check_length(len(content), _boxes_end(content))
        try:
            libraw.open_buffer(io.BytesIO(content))
            check_size(libraw.sizes.width, libraw.sizes.height)
            tags = tags_from(raw_exif_fields(content, kind))
            yield _CameraFile(content, libraw, dng, tags if is_tiff else _completed(tags, libraw))
        except rawpy.LibRawFileUnsupportedError as error:
            raise Unusable(
                "it is damaged, or not a RAW format that LibRaw knows; "
                f"{COPY_AGAIN}, or convert it with Adobe DNG Converter"
            ) from error
        except rawpy.LibRawError as error:
            raise Unusable(f"the RAW data is truncated or damaged; {COPY_AGAIN}") from error


def _completed(tags: Tags, libraw: rawpy.RawPy) -> Tags:
    """Fill in from LibRaw what a maker's own format does not keep as EXIF."""
    other = libraw.other
    return replace(
        tags,
        taken_s=tags.taken_s or clock_s(other.timestamp),
        iso=tags.iso or other.iso_speed or None,
        orientation=_ORIENTATION_OF_FLIP.get(libraw.sizes.flip, 1),
    )


def _check_tiff(content: bytes, suffix: str) -> DngTags | None:
    """Refuse what the TIFF structure shows to be unusable; return a DNG's tags."""
    tiff = tifffile.TiffFile(io.BytesIO(content))
    first = first_page(tiff)
    if not first.is_dng and suffix not in (".cr2", ".nef"):
        return None  # other makers' byte counts cannot be relied on
    pages = [page.aspage() for top in tiff.pages for page in (top, *(top.aspage().pages or ()))]
    if first.is_dng:
        pages = [page for page in pages if page.subfiletype == 0][:1]
        if not pages:
            raise Unusable(f"the file is truncated or holds only a preview; {COPY_AGAIN}")
    for page in pages:
        check_page(page)
        if page.compression == _JPEG_XL_COMPRESSION:
            raise Unusable(
                "a JPEG XL DNG (version 1.7) cannot be decoded; set the camera to lossless JPEG, "
                "or convert it with Adobe DNG Converter, with compatibility set to Camera Raw 14 or earlier"
            )
    return DngTags(first, pages[0]) if first.is_dng else None


def _check_dng_pattern(dng: DngTags) -> None:
    """Refuse what LibRaw would force into a 2×2 pattern of whole numbers."""
    if dng.numbers("CFAPattern") is None:
        raise Unusable(_LINEAR)
    if dng.number("SampleFormat") == tifffile.SAMPLEFORMAT.IEEEFP:
        raise Unusable(
            "a floating-point DNG (a merged HDR) holds no sensor values; use the camera's own files"
        )
    dng.pattern()


def _boxes_end(content: bytes) -> int:
    """Where the pixel data of a CR3 file should end, going by the lengths of its boxes."""
    end, name = 0, b""
    while name != b"mdat" and end < len(content):
        length, name = int.from_bytes(content[end : end + 4]), content[end + 4 : end + 8]
        end += (int.from_bytes(content[end + 8 : end + 16]) if length == 1 else length) or len(content) - end
    return end
