"""The few EXIF fields that are used. No other field is kept, so nothing that names a person or place."""

import io
import math
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any

from PIL import Image
from PIL.ExifTags import IFD, Base, Interop

from ispw_tools.camera.guards import Unusable, decoding
from ispw_tools.camera.records import Tags

Fields = Mapping[int, Any]
_HEADER_BYTES = 1 << 20  # where RAW files that are not plain TIFF keep their EXIF
_ISO_OVERFLOW = 65535  # the ISO tag has 16 bits; faster speeds are in other tags


def exif_fields(tiff: bytes | io.BufferedReader) -> dict[int, Any]:
    """The main and EXIF directories of a TIFF structure, by tag code, as far as they can be read."""
    fields: dict[int, Any] = {}
    # Damaged tags are no reason to refuse sound pixels.
    with suppress(Unusable), decoding("EXIF"):
        exif = Image.Exif()
        exif.load_from_fp(io.BytesIO(tiff.removeprefix(b"Exif\0\0")) if isinstance(tiff, bytes) else tiff)
        fields |= _wanted(exif)
        shot = exif.get_ifd(IFD.Exif)
        fields |= _wanted(shot)
        if IFD.Interop in shot:
            fields[Interop.InteropIndex] = exif.get_ifd(IFD.Interop).get(Interop.InteropIndex)
    return fields


def raw_exif_fields(content: bytes, kind: str | None) -> dict[int, Any]:
    """`exif_fields` of a whole camera RAW file."""
    if kind in ("TIFF", "CR2"):
        return exif_fields(content)
    head = content[:_HEADER_BYTES]
    if kind == "CR3":
        return exif_fields(head.partition(b"CMT1")[2]) | exif_fields(head.partition(b"CMT2")[2])
    if head.startswith(b"II"):  # ORF and RW2 are TIFF under another signature
        return exif_fields(b"II*\0" + head[4:])
    return exif_fields(head.partition(b"Exif\0\0")[2])  # RAF starts with a JPEG


def tags_from(fields: Fields) -> Tags:
    """The record of these fields, with None for each that is missing or meaningless."""
    iso = _positive(fields.get(Base.ISOSpeedRatings))
    if iso in (None, _ISO_OVERFLOW):
        iso = _positive(fields.get(Base.RecommendedExposureIndex)) or _positive(fields.get(Base.ISOSpeed))
    bias_ev = _number(fields.get(Base.ExposureBiasValue))
    orientation = _number(fields.get(Base.Orientation)) or 1
    return Tags(
        camera=_camera(fields),
        taken_s=_taken_s(fields),
        exposure_s=_positive(fields.get(Base.ExposureTime)),
        f_number=_positive(fields.get(Base.FNumber)),
        iso=iso,
        bias_ev=bias_ev if bias_ev is not None and abs(bias_ev) < 100 else None,
        orientation=int(orientation) if orientation in range(1, 9) else 1,
    )


def is_adobe_rgb(fields: Fields) -> bool:
    """Whether EXIF marks the picture as Adobe RGB, as cameras do instead of embedding a profile."""
    return _text(fields.get(Interop.InteropIndex)) == "R03" or fields.get(Base.ColorSpace) == 2


def clock_s(taken: datetime) -> float | None:
    """A clock reading as seconds since 1970, whatever its time zone; None for a clock that was never set."""
    return (taken.replace(tzinfo=None) - datetime(1970, 1, 1)).total_seconds() if taken.year > 1970 else None


def _wanted(directory: Fields) -> dict[int, Any]:
    codes = (
        *(Base.Make, Base.Model, Base.UniqueCameraModel, Base.Orientation, Base.ColorSpace),
        *(Base.DateTimeOriginal, Base.SubsecTimeOriginal, Base.ExposureTime, Base.FNumber),
        *(Base.ISOSpeedRatings, Base.RecommendedExposureIndex, Base.ISOSpeed, Base.ExposureBiasValue),
    )
    return {code: directory[code] for code in codes if code in directory}


def _text(value: Any) -> str:
    # Pillow reads EXIF text as Latin-1, while cameras write ASCII or UTF-8.
    content = value if isinstance(value, bytes) else str(value or "").encode("latin-1")
    return "".join(filter(str.isprintable, content.partition(b"\0")[0].decode(errors="replace"))).strip()


def _number(value: Any) -> float | None:
    try:
        number = float(value[0] if isinstance(value, tuple) else value)
    except (TypeError, ValueError, IndexError, ZeroDivisionError):
        return None
    return number if math.isfinite(number) else None


def _positive(value: Any) -> float | None:
    number = _number(value)
    return number if number and number > 0 else None


def _camera(fields: Fields) -> str | None:
    make, model = _text(fields.get(Base.Make)), _text(fields.get(Base.Model))
    if not model:
        return _text(fields.get(Base.UniqueCameraModel)) or make or None
    brand = make.partition(" ")[0]  # "NIKON CORPORATION" made the "NIKON D3"
    return model if brand.lower() in model.lower() else f"{brand} {model}"


def _taken_s(fields: Fields) -> float | None:
    digits = "".join(filter(str.isdecimal, _text(fields.get(Base.DateTimeOriginal))))[:14]
    try:
        whole_s = clock_s(datetime.strptime(digits, "%Y%m%d%H%M%S")) if len(digits) == 14 else None
    except ValueError:
        return None
    decimals = _text(fields.get(Base.SubsecTimeOriginal))
    return whole_s and whole_s + (float(f"0.{decimals}") if decimals.isdecimal() else 0)
