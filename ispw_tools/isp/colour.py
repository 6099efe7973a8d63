"""From camera RGB to sRGB: white balance, the colour matrix (DNG 1.7 chapter 6) and the sRGB curve."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cache
from typing import Any

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

Matrix = tuple[float, ...]  # nine numbers, row by row

D50_XYZ = np.array([0.3457, 0.3585, 0.2958]) / 0.3585
D65_XYZ = np.array([0.3127, 0.3290, 0.3583]) / 0.3290
_CONES_FROM_XYZ = np.array([[0.8951, 0.2664, -0.1614], [-0.7502, 1.7135, 0.0367], [0.0389, -0.0685, 1.0296]])
_WEAKEST_CONE = 0.08  # as a share of the strongest: about that of a black body at 2,000 K
_IDENTITY = (1.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 1.0)


def xyz_from_rgb(primaries_xy: ArrayLike, white_xyz: NDArray) -> NDArray[np.float64]:
    """The matrix of the linear RGB space with these three (x, y) primaries and this white."""
    x, y = np.asarray(primaries_xy, float).T
    primaries = np.array([x, y, 1 - x - y])
    return primaries * np.linalg.solve(primaries, white_xyz)


def adapt(from_white_xyz: NDArray, to_white_xyz: NDArray) -> NDArray[np.float64]:
    """Bradford's matrix from XYZ under one white to XYZ under another."""
    gains = (_CONES_FROM_XYZ @ to_white_xyz) / (_CONES_FROM_XYZ @ from_white_xyz)
    return np.linalg.inv(_CONES_FROM_XYZ) @ np.diag(gains) @ _CONES_FROM_XYZ


XYZ_FROM_SRGB = xyz_from_rgb([(0.64, 0.33), (0.30, 0.60), (0.15, 0.06)], D65_XYZ)
SRGB_FROM_XYZ = np.linalg.inv(XYZ_FROM_SRGB)
SRGB_FROM_XYZ_D50 = SRGB_FROM_XYZ @ adapt(D50_XYZ, D65_XYZ)


def flat(matrix: ArrayLike) -> Matrix:
    """A 3×3 matrix as the nine numbers that a `Calibration` holds."""
    return tuple(np.asarray(matrix, float).reshape(9).tolist())


@dataclass(frozen=True)
class Calibration:
    """A camera's matrices under one light: DNG's ColorMatrix, ForwardMatrix and CameraCalibration."""

    temperature_k: float
    camera_from_xyz: Matrix
    xyz_d50_from_balanced: Matrix | None = None
    camera_from_reference: Matrix = _IDENTITY


@dataclass(frozen=True)
class ColourProfile:
    """How a camera sees colour: its calibrations under one or more lights."""

    calibrations: tuple[Calibration, ...]
    analog_balance: tuple[float, ...] = (1.0, 1.0, 1.0)

    @classmethod
    def from_daylight_matrix(cls, camera_from_xyz: ArrayLike) -> "ColourProfile":
        """The profile of a camera known by one D65 matrix, as LibRaw knows CR2, NEF and the like.

        As in LibRaw, the matrix for balanced colours is then the same under every light.
        """
        camera_from_srgb = np.reshape(camera_from_xyz, (3, 3)) @ XYZ_FROM_SRGB
        srgb_from_balanced = np.linalg.inv(keeping_white(camera_from_srgb))
        forward = np.linalg.inv(SRGB_FROM_XYZ_D50) @ srgb_from_balanced
        return cls((Calibration(6500.0, flat(camera_from_xyz), flat(forward)),))

    def srgb_from_camera(self, neutral: Sequence[float] | NDArray) -> NDArray[np.float64]:
        """The 3×3 matrix from white-balanced camera RGB (camera / neutral) to linear sRGB.

        It is blended for the light whose colour in camera RGB is `neutral`. Its rows sum to 1.
        """
        light = np.asarray(neutral, float)
        weights = self._weights(self.temperature_k(light))
        forwards = [calibration.xyz_d50_from_balanced for calibration in self.calibrations]
        if all(forwards):
            reference_from_camera = np.linalg.inv(self._camera_from_reference(weights))
            balanced = reference_from_camera * light / (reference_from_camera @ light)[:, None]
            return keeping_white(SRGB_FROM_XYZ_D50 @ _blend(forwards, weights) @ balanced)
        camera_from_xyz = self._camera_from_xyz(weights)
        white_xyz = _adaptable(np.linalg.solve(camera_from_xyz, light))
        xyz_from_balanced = np.linalg.inv(camera_from_xyz) * (camera_from_xyz @ white_xyz)
        return keeping_white(SRGB_FROM_XYZ @ adapt(white_xyz, D65_XYZ) @ xyz_from_balanced)

    def temperature_k(self, neutral: Sequence[float] | NDArray) -> float:
        """The correlated colour temperature of a light given in camera RGB, from 1,000 to 15,000 K."""
        temperature_k = 5000.0
        for _ in range(8):  # the matrix depends on the temperature, and the temperature on the matrix
            camera_from_xyz = self._camera_from_xyz(self._weights(temperature_k))
            temperature_k = _correlated_temperature_k(np.linalg.solve(camera_from_xyz, np.asarray(neutral)))
        return temperature_k

    def daylight_neutral(self) -> tuple[float, ...]:
        """The colour of D65 in camera RGB: the light to assume when a file names none."""
        return self.neutral_of((0.3127, 0.3290))

    def neutral_of(self, white_xy: Sequence[float]) -> tuple[float, ...]:
        """The colour in camera RGB, with green 1, of a light of this chromaticity."""
        white_xyz = np.array([*white_xy, 1 - sum(white_xy)])
        light = self._camera_from_xyz(self._weights(_correlated_temperature_k(white_xyz))) @ white_xyz
        return tuple((light / light[1]).tolist())

    def to_dict(self) -> dict[str, Any]:
        """A form that JSON can hold."""
        return asdict(self)

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "ColourProfile":
        """The inverse of `to_dict`."""
        calibrations = (
            Calibration(
                entry["temperature_k"],
                flat(entry["camera_from_xyz"]),
                entry["xyz_d50_from_balanced"] and flat(entry["xyz_d50_from_balanced"]),
                flat(entry["camera_from_reference"]),
            )
            for entry in fields["calibrations"]
        )
        return cls(tuple(calibrations), tuple(fields["analog_balance"]))

    def _weights(self, temperature_k: float) -> NDArray[np.float64]:
        """Each calibration's share: linear in 1 / temperature, clamped at the outermost lights."""
        inverses = np.array([1 / calibration.temperature_k for calibration in self.calibrations])
        order = np.argsort(inverses)
        return np.array(
            [np.interp(1 / temperature_k, inverses[order], order == i) for i in range(len(order))]
        )

    def _camera_from_reference(self, weights: NDArray) -> NDArray[np.float64]:
        matrices = [calibration.camera_from_reference for calibration in self.calibrations]
        return np.diag(self.analog_balance) @ _blend(matrices, weights)

    def _camera_from_xyz(self, weights: NDArray) -> NDArray[np.float64]:
        matrices = [calibration.camera_from_xyz for calibration in self.calibrations]
        return self._camera_from_reference(weights) @ _blend(matrices, weights)


def _blend(matrices: Sequence[Matrix | None], weights: NDArray) -> NDArray[np.float64]:
    return (weights @ np.array(matrices)).reshape(3, 3)


def _adaptable(white_xyz: NDArray) -> NDArray:
    """A light with just enough daylight mixed in for `adapt` to be stable; none for most lights.

    Sodium lamps leave the blue cones near or below zero, and dividing by that gives a wild matrix.
    """
    cones = (_CONES_FROM_XYZ @ white_xyz) / (_CONES_FROM_XYZ @ D65_XYZ)
    return white_xyz + D65_XYZ * max(0, (_WEAKEST_CONE * cones.max() - cones.min()) / (1 - _WEAKEST_CONE))


def keeping_white(matrix: NDArray) -> NDArray[np.float64]:
    """A matrix with its rows scaled so that it takes (1, 1, 1) to (1, 1, 1)."""
    return matrix / matrix.sum(axis=1, keepdims=True)


@cache
def _planckian_locus() -> tuple[NDArray, NDArray, NDArray]:
    """Temperatures, and a black body's CIE 1960 u and v at each (Krystek's fit, 1985)."""
    t = 1 / np.linspace(1 / 15000, 1 / 1000, 4000)
    u = (0.860117757 + 1.54118254e-4 * t + 1.28641212e-7 * t**2) / (
        1 + 8.42420235e-4 * t + 7.08145163e-7 * t**2
    )
    v = (0.317398726 + 4.22806245e-5 * t + 4.20481691e-8 * t**2) / (
        1 - 2.89741816e-5 * t + 1.61456053e-7 * t**2
    )
    return t, u, v


def _correlated_temperature_k(xyz: NDArray) -> float:
    temperatures_k, locus_u, locus_v = _planckian_locus()
    u, v = xyz[:2] * (4, 6) / (xyz @ (1, 15, 3))
    return float(temperatures_k[np.argmin((locus_u - u) ** 2 + (locus_v - v) ** 2)])


def srgb_encode(linear: NDArray) -> NDArray[np.float32]:
    """Linear light to sRGB values; both run from 0 to 1, and input outside that is clipped."""
    shape = np.shape(linear)
    linear = np.clip(np.reshape(linear, (1, -1)), 0, 1, dtype=np.float32)
    # With this floor, the straight toe is the lower of the two pieces exactly where it applies.
    encoded = np.maximum(linear, 0.0031308)
    cv2.pow(encoded, 1 / 2.4, dst=encoded)  # several times quicker than numpy's
    encoded *= 1.055
    encoded -= 0.055
    linear *= 12.92
    return np.minimum(encoded, linear, out=encoded).reshape(shape)


def srgb_decode(encoded: NDArray) -> NDArray[np.float32]:
    """sRGB values (uint8, uint16, or floats from 0 to 1) to linear light from 0 to 1."""
    if encoded.dtype in (np.uint8, np.uint16):
        return look_up(encoded, _decoding_table(np.iinfo(encoded.dtype).max))
    encoded = np.clip(encoded, 0, 1, dtype=np.float32)
    return np.where(encoded <= 0.04045, encoded / 12.92, ((encoded + 0.055) / 1.055) ** 2.4)


def srgb_quantise(linear: NDArray, dtype: type[np.unsignedinteger] = np.uint8) -> NDArray:
    """Linear light from 0 to 1, clipped, as uint8 or uint16 sRGB values."""
    if dtype == np.uint16:
        return (srgb_encode(linear) * 65535 + 0.5).astype(np.uint16)
    # A step of 16-bit linear light is at most a twentieth of an 8-bit sRGB step, so a table will do.
    rows = np.asarray(linear, np.float32).reshape(len(linear), -1)
    steps = cv2.addWeighted(rows, 65535, rows, 0, 0, dtype=cv2.CV_16U)
    return look_up(steps, _encoding_table()).reshape(linear.shape)


def look_up(values: NDArray, table: NDArray) -> NDArray:
    """`table[values]` for uint8 or uint16 values and a table with an entry for each, but quicker."""
    return cv2.LUT(values.reshape(1, -1), table).reshape(values.shape) if values.size else table[values]


@cache
def _decoding_table(peak: int) -> NDArray[np.float32]:
    return srgb_decode(np.arange(peak + 1) / peak)


@cache
def _encoding_table() -> NDArray[np.uint8]:
    return np.rint(255 * srgb_encode(np.arange(65536) / 65535)).astype(np.uint8)


def gray_world(camera_rgb: NDArray, clip: float = 0.98) -> tuple[float, ...]:
    """The mean colour, with green 1, of the (..., 3) pixels that stay under `clip`; grey if there is none."""
    pixels = np.asarray(camera_rgb, np.float32).reshape(-1, 1, 3)
    mean = np.array(cv2.mean(pixels, cv2.inRange(pixels, np.full(3, -1e9), np.full(3, clip)))[:3])
    return tuple((mean / mean[1]).tolist()) if (mean > 0).all() else (1.0, 1.0, 1.0)


def linear_srgb(
    camera_rgb: NDArray,
    neutral: Sequence[float] | NDArray,
    matrix: ArrayLike | None = None,
    gain: float = 1.0,
    clip: float = 1.0,
) -> NDArray[np.float32]:
    """(H, W, 3) camera RGB as linear sRGB: balanced by `neutral`, through `matrix`, times `gain`.

    The sensor saturates at `clip`. Each channel is cut where green saturates once balanced, so that burnt
    highlights stay white instead of turning pink. The result itself is not clipped.
    """
    light = np.asarray(neutral, float) / neutral[1]
    camera_rgb = np.asarray(camera_rgb, np.float32)
    cut = np.minimum(camera_rgb, np.tile((clip * light).astype(np.float32), (camera_rgb.shape[1], 1)))
    for channel in np.flatnonzero(light > 1):
        # Under street lamps red saturates before green; it follows green from there, or lamps turn cyan.
        burnt = camera_rgb[..., channel] >= 0.99 * clip
        cut[burnt, channel] = np.maximum(cut[burnt, channel], light[channel] * cut[burnt, 1])
    srgb_from_camera = np.eye(3) if matrix is None else np.reshape(matrix, (3, 3))
    return np.asarray(cv2.transform(cut, gain * srgb_from_camera / light))


def render_srgb(
    camera_rgb: NDArray,
    neutral: Sequence[float] | NDArray,
    matrix: ArrayLike | None = None,
    gain: float = 1.0,
    clip: float = 1.0,
) -> NDArray[np.uint8]:
    """`linear_srgb` as an 8-bit picture, with no tone curve but sRGB's own."""
    return srgb_quantise(linear_srgb(camera_rgb, neutral, matrix, gain, clip))
