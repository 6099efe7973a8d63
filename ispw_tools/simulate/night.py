"""A night shoot whose lights are known, made from photographs."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from ispw_tools.align.geometry import Size
from ispw_tools.camera.records import Tags
from ispw_tools.dataset.pictures import write_png
from ispw_tools.isp.colour import SRGB_FROM_XYZ, srgb_decode
from ispw_tools.isp.orientation import Box, as_stored, upright_size
from ispw_tools.simulate.files import write_dng
from ispw_tools.simulate.noise import SensorNoise, add_noise
from ispw_tools.simulate.rig import mosaic_of
from ispw_tools.simulate.scenes import dead_leaves

CFA, BLACK_DN, WHITE_DN = "GBRG", 2048, 15000
CAMERA_FROM_SRGB = np.array([[0.66, 0.28, 0.06], [0.10, 0.75, 0.15], [0.03, 0.27, 0.70]])

_LIGHTS = ((1.05, 1, 0.24), (0.8, 1, 0.35), (0.58, 1, 0.5), (0.43, 1, 0.7))  # from sodium to cool LED
_NOISES = (SensorNoise(1e-4, 4e-7), SensorNoise(3e-4, 2e-6), SensorNoise(8e-4, 6e-6))
_CAMERA_FROM_XYZ = np.diag([0.45, 1, 0.68]) @ CAMERA_FROM_SRGB @ SRGB_FROM_XYZ


@dataclass(frozen=True, eq=False)
class NightShot:
    """The truth of one shot. `card` is a box inside its grey card, in the upright picture."""

    path: Path
    illuminant: tuple[float, ...]
    card: Box
    orientation: int
    noise: SensorNoise
    clean_dn: NDArray[np.uint16]


@dataclass(frozen=True)
class NightShoot:
    raw_dir: Path
    marks: Path
    shots: list[NightShot]


def write_night_shoot(
    out: Path,
    photos: Sequence[Path] = (),
    captures: int = 4,
    size: Size = (1200, 800),
    seed: int = 0,
    orientations: Sequence[int] = (1, 6, 3, 8),
) -> NightShoot:
    """Write OUT/raw and OUT/marks.csv: scenes in pools of light, with burnt lamps and a glinting grey card.

    Scenes are the `photos` in turn, or drawn if there are none. `size` is the sensor's (width, height).
    Shots alternate between DNG and the night challenge's PNG + JSON; every third has no noise profile.
    """
    shots = []
    for index, orientation in zip(range(captures), cycle(orientations), strict=False):
        rng = np.random.default_rng([seed, index])
        photo = photos[index % len(photos)] if photos else None
        scene, card = _night_scene(photo, upright_size(size, orientation), rng)
        light = np.array(_LIGHTS[index % len(_LIGHTS)]) * np.exp(rng.normal(0, 0.04, 3) * (1, 0, 1))
        camera = cv2.transform(as_stored(scene, orientation), light[:, None] * CAMERA_FROM_SRGB)
        clean = mosaic_of(cv2.GaussianBlur(camera, (0, 0), 0.6), CFA)
        noise = _NOISES[index % len(_NOISES)]
        path = out / "raw" / f"NIGHT_{index + 1:04d}.{'png' if index % 2 else 'dng'}"
        profile = None if index % 3 == 2 else (noise.shot, noise.read)
        _write_shot(path, _counts(add_noise(clean, noise, rng)), orientation, profile)
        shots.append(NightShot(path, tuple(light.tolist()), card, orientation, noise, _counts(clean)))
    rows = [",".join(map(str, (shot.path.name, *shot.card))) for shot in shots]
    (out / "marks.csv").write_text("\n".join(["image,x,y,width,height", *rows, ""]), "utf-8")
    return NightShoot(out / "raw", out / "marks.csv", shots)


def _night_scene(photo: Path | None, size: Size, rng: np.random.Generator) -> tuple[NDArray[np.float32], Box]:
    if photo is None:
        picture = dead_leaves(size, rng)
    else:
        with Image.open(photo) as image:
            picture = np.array(ImageOps.fit(ImageOps.exif_transpose(image).convert("RGB"), size))
    pools = cv2.resize(rng.normal(-2.8, 0.8, (4, 5)).astype(np.float32), size, interpolation=cv2.INTER_CUBIC)
    scene = srgb_decode(picture) * np.exp(pools)[..., None]
    for _ in range(6):
        centre, radius = rng.integers(size).tolist(), 1 + int(max(size) * rng.uniform(0.002, 0.008))
        cv2.circle(scene, centre, radius, (8, 8, 8), cv2.FILLED)
    side = max(min(size) // 8, min(48, min(size) // 3))
    x, y = (int(rng.uniform(0.1, 0.9) * (extent - side)) for extent in size)
    scene[y : y + side, x : x + side] = rng.uniform(0.06, 0.15)
    cv2.circle(scene, (x + side // 3, y + side // 3), side // 14, (8, 8, 8), cv2.FILLED)
    return scene, (x + 3, y + 3, side - 6, side - 6)


def _counts(signal: NDArray) -> NDArray[np.uint16]:
    return np.clip(np.rint(signal * (WHITE_DN - BLACK_DN) + BLACK_DN), 0, WHITE_DN).astype(np.uint16)


def _write_shot(path: Path, mosaic: NDArray, orientation: int, profile: tuple[float, float] | None) -> None:
    if path.suffix == ".dng":
        write_dng(
            path,
            mosaic,
            cfa=CFA,
            black_dn=BLACK_DN,
            white_dn=WHITE_DN,
            neutral=None,
            camera_from_xyz=_CAMERA_FROM_XYZ,
            tags=Tags(orientation=orientation),
            noise_profile=profile,
        )
        return
    write_png(path, mosaic)
    facts = {
        "black_level": [BLACK_DN] * 4,
        "white_level": [WHITE_DN],
        "cfa_pattern": ["RGB".index(colour) for colour in CFA],
        "color_matrix_1": _CAMERA_FROM_XYZ.ravel().tolist(),
        "color_matrix_2": _CAMERA_FROM_XYZ.ravel().tolist(),
        "orientation": [orientation],
        "noise_profile": profile and [[term] for term in profile],
    }
    path.with_suffix(".json").write_text(json.dumps(facts), "utf-8")
