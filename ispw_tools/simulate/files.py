"""Write DNG and JPEG files as cameras do, from pixels and tags that are known."""

import struct
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from numpy.typing import ArrayLike, NDArray
from PIL import Image
from PIL.ExifTags import IFD, Base, Interop
from PIL.TiffImagePlugin import IFDRational

from ispw_tools.camera.records import Tags
from ispw_tools.isp.colour import SRGB_FROM_XYZ
from ispw_tools.isp.mosaic import sites_yx

TiffTag = tuple[int, str, int, Any]  # code, type, count and value, as tifffile takes them
_NO_TAGS = Tags()
_ILLUMINANT_A, _ILLUMINANT_D65 = 17, 21


def write_dng(
    path: Path,
    mosaic: NDArray,
    *,
    cfa: str = "RGGB",
    black_dn: float | Sequence[float] = 64,
    white_dn: float = 1023,
    neutral: Sequence[float] | NDArray | None = (0.5, 1.0, 0.625),
    camera_from_xyz: ArrayLike | None = None,
    tags: Tags = _NO_TAGS,
    tungsten_camera_from_xyz: ArrayLike | None = None,
    xyz_d50_from_balanced: ArrayLike | None = None,
    active_area: tuple[int, int, int, int] | None = None,
    gain_maps: NDArray | None = None,
    noise_profile: ArrayLike | None = None,
    baseline_ev: float = 0.0,
    extra_tags: Sequence[TiffTag] = (),
) -> Path:
    """Write an (H, W) mosaic, at least 22 pixels a side, as an uncompressed DNG, and return its path.

    `camera_from_xyz` is the D65 colour matrix; by default, balanced camera RGB is linear sRGB.
    `active_area` is (top, left, bottom, right), and `cfa` names its first cell. `black_dn` is one level or
    R, G, G, B. `gain_maps` is (4, rows, columns) in that order, spread from edge to edge.
    `noise_profile` is one (shot, read) pair or one each for R, G and B. `extra_tags` replace ours.
    """
    if camera_from_xyz is None:
        camera_from_xyz = np.diag((1, 1, 1) if neutral is None else neutral) @ SRGB_FROM_XYZ
    black_cell = np.empty((2, 2))
    for site, level in zip(sites_yx(cfa), np.broadcast_to(black_dn, 4), strict=True):
        black_cell[site] = level
    entries: list[TiffTag] = [
        (Base.DNGVersion, "B", 4, (1, 4, 0, 0)),
        (Base.Orientation, "H", 1, tags.orientation),
        (Base.CFARepeatPatternDim, "H", 2, (2, 2)),
        (33422, "B", 4, tuple("RGB".index(colour) for colour in cfa)),  # CFAPattern
        (Base.BlackLevelRepeatDim, "H", 2, (2, 2)),
        _rationals(Base.BlackLevel, black_cell),
        (Base.WhiteLevel, "I", 1, round(white_dn)),
        _rationals(Base.ColorMatrix1, camera_from_xyz, signed=True),
        (Base.CalibrationIlluminant1, "H", 1, _ILLUMINANT_D65),
        _rationals(Base.BaselineExposure, baseline_ev, signed=True),
        (Base.UniqueCameraModel, "s", 0, (tags.camera or "Simulated camera").encode()),
    ]
    if tungsten_camera_from_xyz is not None:
        entries.append(_rationals(Base.ColorMatrix2, tungsten_camera_from_xyz, signed=True))
        entries.append((Base.CalibrationIlluminant2, "H", 1, _ILLUMINANT_A))
    if xyz_d50_from_balanced is not None:
        codes = (Base.ForwardMatrix1, Base.ForwardMatrix2)[: 1 if tungsten_camera_from_xyz is None else 2]
        entries += [_rationals(code, xyz_d50_from_balanced, signed=True) for code in codes]
    if neutral is not None:
        entries.append(_rationals(Base.AsShotNeutral, neutral))
    if active_area:
        entries.append((Base.ActiveArea, "I", 4, active_area))
    if gain_maps is not None:
        top, left, bottom, right = active_area or (0, 0, *mosaic.shape)
        opcodes = _gain_map_opcodes(gain_maps, cfa, bottom - top, right - left)
        entries.append((Base.OpcodeList2, "B", len(opcodes), opcodes))
    if noise_profile is not None:
        entries.append((Base.NoiseProfile, "d", np.size(noise_profile), np.ravel(noise_profile).tolist()))
    for code, value in _exif_fields(tags).items():
        if isinstance(value, str):
            entries.append((code, "s", 0, value.encode()))
        elif code == Base.ISOSpeedRatings:
            entries.append((code, "I", 1, value))
        else:
            entries.append(_rationals(code, float(value), signed=code == Base.ExposureBiasValue))
    by_code: dict[int, Any] = {int(code): (int(code), *rest) for code, *rest in [*entries, *extra_tags]}
    path.parent.mkdir(parents=True, exist_ok=True)
    tifffile.imwrite(
        path,
        mosaic.astype(np.uint16, copy=False),
        photometric="cfa",
        metadata=None,
        software=False,
        extratags=list(by_code.values()),
    )
    return path


def write_jpeg(
    path: Path,
    rgb: NDArray[np.uint8],
    tags: Tags = _NO_TAGS,
    *,
    quality: int = 95,
    icc_profile: bytes | None = None,
    interop_index: str | None = None,
    extra_exif: Mapping[int, Any] | None = None,
) -> Path:
    """Write an (H, W, 3) picture as stored (it is not turned by `tags.orientation`), and return its path.

    An `interop_index` of "R03" marks Adobe RGB. `extra_exif` adds to the EXIF directory, by tag code.
    """
    fields = {**_exif_fields(tags), **(extra_exif or {})}
    exif = Image.Exif()
    exif[Base.Orientation] = tags.orientation
    if tags.camera:
        exif[Base.Model] = fields.pop(Base.Model).encode()
    if interop_index:
        fields[IFD.Interop] = {Interop.InteropIndex: interop_index}
    if fields:
        exif[IFD.Exif] = fields
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(rgb).save(path, "JPEG", quality=quality, exif=exif, icc_profile=icc_profile)
    return path


def _exif_fields(tags: Tags) -> dict[int, Any]:
    numbers = {
        Base.ExposureTime: tags.exposure_s,
        Base.FNumber: tags.f_number,
        Base.ExposureBiasValue: tags.bias_ev,
    }
    fields: dict[int, Any] = {
        code: IFDRational(_fraction(value)) for code, value in numbers.items() if value is not None
    }
    if tags.camera:
        fields[Base.Model] = tags.camera
    if tags.iso is not None:
        fields[Base.ISOSpeedRatings] = round(tags.iso)
    if tags.taken_s is not None:
        taken = datetime(1970, 1, 1) + timedelta(milliseconds=round(1000 * tags.taken_s))
        fields[Base.DateTimeOriginal] = taken.strftime("%Y:%m:%d %H:%M:%S")
        fields[Base.SubsecTimeOriginal] = f"{taken.microsecond // 1000:03d}"
    return fields


def _fraction(value: float) -> Fraction:
    """The nearest fraction whose terms fit 32 bits."""
    return Fraction(float(value)).limit_denominator(10**7 // max(1, int(abs(value))))


def _rationals(code: int, values: ArrayLike, signed: bool = False) -> TiffTag:
    terms = [term for value in np.ravel(values) for term in _fraction(value).as_integer_ratio()]
    return code, "2i" if signed else "2I", len(terms) // 2, terms


def _gain_map_opcodes(gain_maps: NDArray, cfa: str, height: int, width: int) -> bytes:
    _, rows, columns = gain_maps.shape
    opcodes = struct.pack(">I", 4)
    for grid, (top, left) in zip(gain_maps, sites_yx(cfa), strict=True):
        body = struct.pack(">10I", top, left, height, width, 0, 1, 2, 2, rows, columns)
        body += struct.pack(">4dI", 1 / max(rows - 1, 1), 1 / max(columns - 1, 1), 0, 0, 1)
        body += grid.astype(">f4").tobytes()
        opcodes += struct.pack(">4I", 9, 0x01030000, 1, len(body)) + body
    return opcodes
