"""Mosaics stored as PNG, TIFF or NPY, described by a JSON beside them or by the user's options."""

import json
import math
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from ispw_tools.camera.exif import clock_s
from ispw_tools.camera.folders import sidecar
from ispw_tools.camera.guards import Unusable, check_size, decoding, mislabelled
from ispw_tools.camera.pixels import decode_png, decode_tiff
from ispw_tools.camera.records import MosaicDefaults, Raw, Tags
from ispw_tools.camera.values import bayer_pattern, by_plane, is_invertible, neutral_from, noise_profile_from
from ispw_tools.isp.colour import Calibration, ColourProfile, flat
from ispw_tools.isp.mosaic import unpack

T = TypeVar("T")
_MAX_JSON_BYTES = 16 << 20
_ALIASES = {
    "cfa_pattern": ("cfa",),
    "black_level": ("black", "black_dn"),
    "white_level": ("white", "white_dn"),
    "as_shot_neutral": ("neutral",),
    "camera_name": ("camera",),
}
_ORIENTATIONS = (
    *("Horizontal (normal)", "Mirror horizontal", "Rotate 180", "Mirror vertical"),
    *("Mirror horizontal and rotate 270 CW", "Rotate 90 CW", "Mirror horizontal and rotate 90 CW"),
    "Rotate 270 CW",
)
# From 2024 the night challenge's files hold no matrix: its organisers give this one for their Huawei phone.
_HUAWEI_CAMERA_FROM_XYZ = (
    *(1.06835938, -0.29882812, -0.14257812),
    *(-0.43164062, 1.35546875, 0.05078125),
    *(-0.1015625, 0.24414062, 0.5859375),
)


class _Description:
    """The JSON beside a mosaic; empty if there is none."""

    def __init__(self, path: Path | None) -> None:
        self.name = path and path.name
        self.fields: dict[str, Any] = {}
        if path is None:
            return
        if path.stat().st_size > _MAX_JSON_BYTES:
            raise Unusable(
                f"{self.name} is over {_MAX_JSON_BYTES >> 20} MB; keep only the mosaic's settings in it"
            )
        try:
            self.fields = json.loads(path.read_bytes(), object_pairs_hook=_json_object)
        except (ValueError, TypeError, ArithmeticError, RecursionError) as error:
            raise Unusable(
                f"{self.name} is not valid JSON ({error}); correct it and save it as UTF-8"
            ) from error
        if not isinstance(self.fields, dict):
            raise Unusable(f"{self.name} must hold one JSON object, with keys such as black_level")

    def get(self, key: str, parse: Callable[[Any], T], expected: str) -> T | None:
        """A key's parsed value, or None if it is missing or null."""
        value = next((self.fields[k] for k in (key, *_ALIASES.get(key, ())) if k in self.fields), None)
        try:
            return None if value is None else parse(value)
        except (ValueError, TypeError, LookupError, ArithmeticError) as error:
            raise Unusable(f"{key} in {self.name} is {value!r:.80}; it must be {expected}") from error


def read_bare(path: Path, kind: str | None, defaults: MosaicDefaults) -> Raw:
    """The frame in a file whose first bytes show it to be of this kind. Its JSON outranks `defaults`."""
    decoders = {"PNG": decode_png, "TIFF": decode_tiff, "NPY": _decode_npy}
    if kind not in decoders:
        raise mislabelled(kind, "camera RAW or a PNG, TIFF or NPY mosaic")
    values = _sensor_values(decoders[kind](path))
    described = _Description(sidecar(path))
    cfa = described.get("cfa_pattern", _pattern, 'a name such as "RGGB", or [0, 1, 1, 2]') or defaults.cfa
    black = described.get("black_level", lambda value: _numbers(value, 1, 4), "one number or four")
    white = described.get("white_level", lambda value: _numbers(value, 1, 3, 4), "a number")
    black_dn = defaults.black_dn if black is None else black
    white_dn = defaults.white_dn if white is None else white.min()
    if cfa is None or black_dn is None or white_dn is None:
        needed = {"cfa_pattern": cfa, "black_level": black_dn, "white_level": white_dn}
        keys = [key for key, value in needed.items() if value is None]
        options = ", ".join("--" + key.partition("_")[0] for key in keys)
        raise Unusable(
            f"this mosaic needs its {', '.join(keys)}; "
            f"put that in {described.name or path.stem + '.json'} beside it, or pass {options}"
        )
    if values.ndim == 3:
        order = described.get("planes", _plane_order, 'the planes\' colours, such as "RGBG"')
        values = unpack(values[order], cfa) if order else unpack(values, "RGGB")
    if np.mean(values[::7, ::7] > 2 * white_dn) > 0.01:
        raise Unusable(
            f"its values reach {values.max()}, far above the white level {white_dn:g}; correct the level"
        )
    return Raw(
        mosaic_dn=values,
        cfa=cfa,
        black_dn=by_plane(black_dn, cfa),
        white_dn=float(white_dn),
        clip_dn=float(white_dn),
        neutral=neutral_from(
            described.get("as_shot_neutral", lambda value: _numbers(value, 3), "three numbers")
        ),
        colour=_colour(described),
        noise_profile=described.get("noise_profile", _noise_profile, "pairs of shot and read noise"),
        tags=_tags(described),
    )


def _decode_npy(path: Path) -> NDArray:
    with decoding("NPY file"):
        mapped = np.load(path, mmap_mode="r", allow_pickle=False)
        check_size(mapped.size // len(mapped), len(mapped))
        return np.array(mapped)


def _sensor_values(values: NDArray) -> NDArray[np.uint16]:
    """An (H, W) mosaic or (4, h, w) planes."""
    values = values.squeeze()
    if values.ndim == 3 and values.shape[2] == 4:
        values = np.moveaxis(values, 2, 0)
    if values.ndim == 3 and values.shape[2] == 3:
        raise Unusable("it is a colour picture, not a mosaic; give the RAW data as one plane or four")
    if values.ndim != 2 and not (values.ndim == 3 and len(values) == 4):
        raise Unusable(f"an array of shape {values.shape} is no mosaic; give (H, W), (4, h, w) or (h, w, 4)")
    with np.errstate(invalid="ignore"):
        whole = np.ascontiguousarray(values, np.uint16) if values.dtype.kind in "uif" else None
    if whole is None or (values.dtype != np.uint16 and not np.array_equal(whole, values)):
        raise Unusable("its values are not whole numbers from 0 to 65535; save the sensor's values unscaled")
    return whole


def _json_object(pairs: list[tuple[str, Any]]) -> Any:
    fields = {key.strip().lower(): value for key, value in pairs}
    if len(fields) < len(pairs):
        raise ValueError("a key is given twice")
    if list(fields) == ["fraction"]:  # the night challenge's way to write a rational
        numerator, denominator = fields["fraction"]
        return numerator / denominator
    return fields


def _numbers(value: Any, *counts: int) -> NDArray[np.float64]:
    numbers = np.array(value, float).ravel()
    if isinstance(value, bool) or len(numbers) not in counts or not np.isfinite(numbers).all():
        raise ValueError(value)
    return numbers


def _pattern(value: Any) -> str:
    if isinstance(value, str):
        return bayer_pattern(value.strip().upper())
    # rawpy numbers the second green 3.
    return bayer_pattern(
        "".join({0: "R", 1: "G", 2: "B", 3: "G"}[index] for index in np.ravel(value).tolist())
    )


def _plane_order(value: Any) -> list[int]:
    colours = str(value).upper()
    if sorted(colours) != list("BGGR"):
        raise ValueError(value)
    return [colours.index("R"), colours.index("G"), colours.rindex("G"), colours.index("B")]


def _noise_profile(value: Any) -> tuple[tuple[float, float], ...] | None:
    return noise_profile_from(_numbers(value, 2, 6, 8))


def _matrix(value: Any) -> tuple[float, ...]:
    if not is_invertible(_numbers(value, 9)):
        raise ValueError(value)
    return flat(value)


def _colour(described: _Description) -> ColourProfile | None:
    first, second = (
        described.get(f"color_matrix_{n}", _matrix, "an XYZ-to-camera matrix of nine numbers") for n in "12"
    )
    if first and second:
        return ColourProfile((Calibration(2850.0, first), Calibration(6500.0, second)))
    matrix = first or second or (_HUAWEI_CAMERA_FROM_XYZ if _is_challenge_huawei(described.fields) else None)
    return ColourProfile.from_daylight_matrix(matrix) if matrix else None


def _is_challenge_huawei(fields: dict[str, Any]) -> bool:
    levels = (fields.get("black_level"), fields.get("white_level"))
    return levels == ([256] * 4, 4095) and fields.get("orientation") in _ORIENTATIONS


def _orientation(value: Any) -> int:
    if value in _ORIENTATIONS:
        return _ORIENTATIONS.index(value) + 1
    return range(1, 9).index(_numbers(value, 1)[0]) + 1


def _positive(value: Any) -> float | None:
    return float(value) if 0 < float(value) < math.inf else None


def _tags(described: _Description) -> Tags:
    return Tags(
        camera=described.get("camera_name", str.strip, "text") or None,
        taken_s=described.get(
            "taken",
            lambda text: clock_s(datetime.fromisoformat(text)),
            'a time such as "2024-07-04T21:45:43"',
        ),
        exposure_s=described.get("exposure_s", _positive, "a number of seconds"),
        f_number=described.get("f_number", _positive, "a number"),
        iso=described.get("iso", _positive, "a number"),
        orientation=described.get("orientation", _orientation, "an EXIF orientation from 1 to 8") or 1,
    )
