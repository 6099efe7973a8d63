"""A phone beside a DSLR, simulated from photographs, with the true geometry between them.

The two views differ by a homography, lens distortion, parallax with depth edges, an object that only
the phone saw, vignetting, colour, tone and noise.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from ispw_tools.align.features import shrink
from ispw_tools.align.geometry import Size, centre, inside, pixel_grid, size_of
from ispw_tools.align.warp import Resampler, eight_bit
from ispw_tools.camera.photo import read_photo
from ispw_tools.camera.records import Tags
from ispw_tools.isp.colour import SRGB_FROM_XYZ, look_up, srgb_decode, srgb_quantise
from ispw_tools.isp.mosaic import PATTERNS
from ispw_tools.simulate.files import write_dng, write_jpeg
from ispw_tools.simulate.noise import SensorNoise, add_noise
from ispw_tools.simulate.scenes import dead_leaves

PHONE_SIZE, DSLR_SIZE = (3648, 2736), (6720, 4480)
"""Those of the ISPW paper's cameras."""
BLACK_DN, WHITE_DN = 64, 1023
START_S = 1_775_000_000
CLOCK_OFFSET_S = -2_345
_CAMERA_FROM_SRGB = np.array([[0.64, 0.29, 0.07], [0.1, 0.74, 0.16], [0.04, 0.3, 0.66]])
_DAYLIGHT = np.array([0.5, 1, 0.6])
_SAMPLE_NAMES = ("astronaut.png", "coffee.png", "motorcycle_left.png", "chelsea.png", "ihc.png", "rocket.jpg")


@dataclass(frozen=True)
class Geometry:
    """How the DSLR sees the phone's view. It is drawn from `seed`, so it is cheap to keep."""

    phone_size: Size
    dslr_size: Size
    zoom: float
    """DSLR pixels to one of the phone's."""
    seed: tuple[int, ...]
    upside_down: bool = False

    def positions(self) -> NDArray[np.float32]:
        """(H, W, 2): where each of the phone's pixels lies in the DSLR's picture as stored."""
        rng, half = np.random.default_rng([*self.seed, 0]), self.phone_size[0] / 2
        x, y = cv2.split((pixel_grid(self.phone_size) - centre(self.phone_size).astype(np.float32)) / half)
        bulge, fold, horizon, roll, *tilt = rng.normal(0, (0.012, 0.003, 0.15, 0.015, 0.012, 0.012)).tolist()
        radius = x * x + y * y
        lens = 1 + radius * (bulge + fold * radius)
        relief = rng.normal(0, 0.002, (4, 5)).astype(np.float32)
        nearness: NDArray = cv2.resize(relief, self.phone_size, interpolation=cv2.INTER_CUBIC)
        nearness += 0.015 * np.maximum(y - horizon, 0)
        for _ in range(3):
            nearness += _ellipse(self.phone_size, 0.07, rng) * np.float32(rng.uniform(0.002, 0.008))
        pose = np.eye(3)
        pose[:2] = np.c_[cv2.getRotationMatrix2D((0, 0), np.degrees(roll), 1)[:, :2], rng.normal(0, 0.02, 2)]
        pose[2, :2] = tilt
        pixels = np.diag([self.zoom * half * (-1 if self.upside_down else 1)] * 2 + [1])
        pixels[:2, 2] = centre(self.dslr_size)
        seen = cv2.merge([x * lens + nearness, y * lens + 0.2 * nearness])
        return np.asarray(cv2.perspectiveTransform(seen, pixels @ pose), np.float32)

    def changed(self, positions: NDArray[np.float32]) -> NDArray[np.bool_]:
        """The phone's pixels that the DSLR did not see."""
        passer_by = _ellipse(self.phone_size, 0.08, np.random.default_rng([*self.seed, 1]))
        return passer_by | ~inside(positions, self.dslr_size)


@dataclass(frozen=True)
class RigCapture:
    """The truth of one capture. The phone's own JPEG lies beside `raw`."""

    raw: Path
    photos: dict[int, Path]
    """By EV."""
    cfa: str
    geometry: Geometry

    def truth(self) -> tuple[NDArray[np.uint8], NDArray[np.bool_]]:
        """The perfectly aligned EV 0 target of the whole mosaic, and where it shows what the phone saw."""
        positions = self.geometry.positions()
        photo = Resampler(read_photo(self.photos[0]), self.geometry.zoom)
        return photo.by_positions(positions), ~self.geometry.changed(positions)


@dataclass(frozen=True)
class RigShoot:
    raw_dir: Path
    dslr_dir: Path
    captures: list[RigCapture]


def sample_photos() -> list[Path]:
    """The colour photographs that scikit-image ships."""
    return [Path(str(files("skimage") / "data" / name)) for name in _SAMPLE_NAMES]


def write_rig_shoot(
    out: Path,
    photos: Sequence[Path] = (),
    captures: int = 6,
    scale: float = 1,
    seed: int = 0,
    *,
    awkward: bool = False,
    evs: Sequence[int] = (0, -1, 1),
    clocks: bool = True,
) -> RigShoot:
    """Write OUT/phone and OUT/dslr, at `scale` times the size of the paper's cameras.

    Scenes are the `photos` in turn, or each drawn anew if there are none. With `awkward`, the Bayer
    pattern varies, and captures are in turn portrait, manually bracketed, through a long lens, and dim.
    """
    times_s = START_S + np.cumsum(np.random.default_rng(seed).integers(40, 600, captures))
    shoot = RigShoot(out / "phone", out / "dslr", [])
    phone_size, dslr_size = (
        (int(width * scale) // 2 * 2, int(height * scale) // 2 * 2)
        for width, height in (PHONE_SIZE, DSLR_SIZE)
    )
    for number, taken_s in enumerate(times_s.tolist()):
        rng = np.random.default_rng([seed, number])
        quirk = ("portrait", "manual", "long lens", "dim")[number % 4] if awkward else None
        zoom = rng.uniform(1.5, 1.62) * (1.5 if quirk == "long lens" else 1)
        capture = RigCapture(
            shoot.raw_dir / f"IMG_{number + 1:04d}.dng",
            {
                ev: shoot.dslr_dir / f"DSC_{len(evs) * number + step + 1:04d}.JPG"
                for step, ev in enumerate(evs)
            },
            PATTERNS[(number + 1) % 4] if awkward else "RGGB",
            Geometry(phone_size, dslr_size, zoom, (seed, number), upside_down=quirk == "portrait"),
        )
        scene = _scene(photos[number % len(photos)] if photos else None, dslr_size, rng)
        if quirk == "portrait":
            scene = cv2.flip(scene, -1)
        _write_bracket(capture, scene, taken_s + CLOCK_OFFSET_S if clocks else None, quirk)
        _write_phone(capture, scene, taken_s + int(rng.integers(-3, 4)) if clocks else None, quirk, rng)
        shoot.captures.append(capture)
    return shoot


def _scene(photo: Path | None, size: Size, rng: np.random.Generator) -> NDArray:
    if photo is None:
        return dead_leaves(size, rng, smallest_px=max(3, size[0] / 400))
    picture = eight_bit(shrink(read_photo(photo), max(size) * 2))
    window = (np.multiply(size, np.divide(size_of(picture), size).min()) * rng.uniform(0.9, 1)).astype(int)
    x, y = rng.integers(size_of(picture) - window + 1)
    method = cv2.INTER_AREA if window[0] > size[0] else cv2.INTER_CUBIC
    return cv2.resize(picture[y : y + window[1], x : x + window[0]], size, interpolation=method)


def _ellipse(size: Size, radius_share: float, rng: np.random.Generator) -> NDArray[np.bool_]:
    middle, axes = rng.uniform(0.15, 0.85, 2) * size, rng.uniform(1.4, 2.8, 2) * radius_share * size[0]
    box = (middle.tolist(), axes.tolist(), rng.uniform(0, 180))
    return cv2.ellipse(np.zeros(size[::-1], np.uint8), box, 1, cv2.FILLED).view(np.bool_)


def _write_bracket(capture: RigCapture, scene: NDArray, taken_s: float | None, quirk: str | None) -> None:
    light = srgb_decode(np.arange(256, dtype=np.uint8))
    for step, (ev, path) in enumerate(capture.photos.items()):
        curve = srgb_quantise(light * 2.0**ev / (1 + light * (2.0**ev - 1)))
        bias_ev, orientation = 0 if quirk == "manual" else ev, 8 if quirk == "portrait" else 1
        tags = Tags("Simulated DSLR", taken_s and taken_s + step, 2.0**ev / 32, 16, 100, bias_ev, orientation)
        write_jpeg(path, look_up(scene, curve), tags)


def _write_phone(
    capture: RigCapture, scene: NDArray, taken_s: float | None, quirk: str | None, rng: np.random.Generator
) -> None:
    geometry = capture.geometry
    positions = geometry.positions()
    view: NDArray = Resampler(scene, geometry.zoom).by_positions(positions)
    elsewhere = cv2.resize(dead_leaves((456, 342), rng), geometry.phone_size, interpolation=cv2.INTER_CUBIC)
    view = cv2.copyTo(elsewhere, geometry.changed(positions).view(np.uint8), view)
    view = cv2.GaussianBlur(view, (0, 0), 0.55)

    iso, exposure = (1600, 0.12) if quirk == "dim" else (50 * 2 ** int(rng.integers(4)), rng.uniform(0.5, 1))
    neutral = _DAYLIGHT * np.exp(rng.normal(0, 0.12) * np.array([1, 0, -1]))
    tones = np.linspace(0, 1, 256, dtype=np.float32)
    linear = srgb_decode(tones + 0.04 * np.sin(2 * np.pi * tones))  # undoes the DSLR's contrast curve
    camera = cv2.transform(look_up(view, linear), neutral[:, None] * _CAMERA_FROM_SRGB)
    mosaic = mosaic_of(camera, capture.cfa)
    width, height = geometry.phone_size
    x, y = np.linspace(-0.5, 0.5, width, dtype="f4"), np.linspace(-0.5, 0.5, height, dtype="f4")[:, None]
    mosaic *= exposure / (1 + 1.8 * x * x + y * y) ** 2
    noisy = add_noise(mosaic, SensorNoise(2e-6 * iso, (1.2e-5 * iso) ** 2), rng)
    tags = Tags("Simulated Phone", taken_s, 0.01, 1.8, iso, None, 6 if quirk == "portrait" else 1)
    write_dng(
        capture.raw,
        np.clip(np.rint(noisy * (WHITE_DN - BLACK_DN) + BLACK_DN), 0, WHITE_DN).astype(np.uint16),
        cfa=capture.cfa,
        black_dn=BLACK_DN,
        white_dn=WHITE_DN,
        neutral=neutral,
        camera_from_xyz=_DAYLIGHT[:, None] * _CAMERA_FROM_SRGB @ SRGB_FROM_XYZ,
        tags=tags,
    )
    finished = look_up(view, np.rint(255 * tones**0.85).astype(np.uint8))
    grainy: NDArray = cv2.add(finished, 1.5 * rng.standard_normal(view.shape, np.float32), dtype=cv2.CV_8U)
    write_jpeg(capture.raw.with_suffix(".jpg"), grainy, tags)


def mosaic_of(camera_rgb: NDArray, cfa: str) -> NDArray:
    """What a Bayer filter lets through of an (H, W, 3) picture."""
    mosaic = np.empty(camera_rgb.shape[:2], camera_rgb.dtype)
    for site, colour in enumerate(cfa):
        pixels = np.s_[site // 2 :: 2, site % 2 :: 2]
        mosaic[pixels] = camera_rgb[pixels][..., "RGB".index(colour)]
    return mosaic
