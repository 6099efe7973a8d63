"""What the RAW denoiser learns from: simulated exposures of photographs and of drawn scenes."""

from collections.abc import Sequence

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from ispw_tools.simulate import scenes
from ispw_tools.simulate.noise import SensorNoise, add_noise

SCENE_PX = 256
PATCH_PX = 128  # of mosaic, so half that when packed


def log_uniform(low: float, high: float, rng: np.random.Generator) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def photo_window(photo: NDArray[np.uint8], rng: np.random.Generator) -> NDArray[np.float32]:
    """A random square of a photograph, turned and scaled: from sharper than any lens to soft."""
    zoom = log_uniform(0.5, 2, rng)
    side = min(round(1.45 * SCENE_PX / zoom), *photo.shape[:2])
    top, left = (rng.integers(extent - side + 1) for extent in photo.shape[:2])
    wide = round(1.45 * SCENE_PX)  # covers the scene at any angle
    window = photo[top : top + side, left : left + side].astype(np.float32)
    scaled = cv2.resize(
        window, (wide, wide), interpolation=cv2.INTER_AREA if side > wide else cv2.INTER_CUBIC
    )
    degrees = rng.normal(0, rng.choice([3, 30]))
    turn = np.asarray(cv2.getRotationMatrix2D((wide / 2, wide / 2), degrees, 1), float)
    turn[:, 2] -= (wide - SCENE_PX) / 2
    return np.asarray(cv2.warpAffine(scaled, turn, (SCENE_PX, SCENE_PX), flags=cv2.INTER_CUBIC), np.float32)


def render_scene(photos: Sequence[NDArray[np.uint8]], rng: np.random.Generator) -> NDArray[np.float16]:
    """One clean scene in linear RGB, as a lens would blur it."""
    size = (SCENE_PX, SCENE_PX)
    encoded = photo_window(photos[int(rng.integers(len(photos)))], rng)
    kind = rng.random()
    if kind < 0.35:
        if kind < 0.17:
            drawn = scenes.dead_leaves(size, rng, smallest_px=log_uniform(1.5, 10, rng))
        else:
            drawn = (scenes.edges if kind < 0.3 else scenes.text)(size, rng)
        # Drawn shapes borrow a photograph's texture, and some are faint.
        texture = rng.uniform(0, 0.5) * (rng.random() < 0.7)
        encoded = (1 - texture) * drawn.astype(np.float32) + texture * encoded
        haze = rng.uniform(0, 0.8) ** 2
        encoded = (1 - haze) * encoded + haze * encoded.mean(axis=(0, 1))
    linear = np.clip(encoded / 255, 0, 1).astype(np.float32) ** np.float32(rng.uniform(1.8, 2.8))
    if rng.random() < 0.1:
        linear += 8 * scenes.lamps(size, rng)
    return cv2.GaussianBlur(linear, (0, 0), log_uniform(0.4, 1.1, rng)).astype(np.float16)


def clean_mosaic(scene: NDArray[np.float16], rng: np.random.Generator) -> NDArray[np.float32]:
    """An RGGB patch of a scene, as a random camera sees it under a random, uneven light."""
    top, left = rng.integers(SCENE_PX - PATCH_PX + 1, size=2)
    patch = torch.from_numpy(scene[top : top + PATCH_PX, left : left + PATCH_PX]).float().numpy()
    crosstalk = np.array([[0, 0.3, 0.06], [0.12, 0, 0.16], [0.04, 0.3, 0]]) * rng.uniform(0.3, 1.5, (3, 3))
    camera_from_scene = crosstalk + np.diag(1 - crosstalk.sum(axis=1))
    if rng.random() < 0.5:
        camera_from_scene = camera_from_scene[:, rng.permutation(3)]
    light = np.array([log_uniform(0.3, 1.3, rng), 1, log_uniform(0.15, 1, rng)])
    camera = cv2.transform(patch, light[:, None] * camera_from_scene)
    camera = np.rot90(camera[:: rng.choice([-1, 1])], int(rng.integers(4)))
    mosaic = camera[..., 1].astype(np.float32, order="C")
    mosaic[::2, ::2], mosaic[1::2, 1::2] = camera[::2, ::2, 0], camera[1::2, 1::2, 2]
    pools = rng.normal(0, 0.15, (2, 2)).astype(np.float32)
    return mosaic * np.exp(cv2.resize(pools, (PATCH_PX, PATCH_PX), interpolation=cv2.INTER_CUBIC))


def sample(scene: NDArray[np.float16], rng: np.random.Generator) -> tuple[NDArray[np.float32], ...]:
    """The clean and the noisy mosaic, and the (shot, read, floor) that the network is told."""
    shot = log_uniform(2e-5, 1e-2, rng)
    dark_sigma = min(shot * log_uniform(0.8, 20, rng), 0.03)
    # Exposure is drawn against the noise, which is all that the network can tell of it.
    mid_grey = dark_sigma * log_uniform(0.4, 40, rng) if rng.random() < 0.9 else log_uniform(0.02, 1, rng)
    clean = clean_mosaic(scene, rng) * np.float32(mid_grey / 0.18)
    if rng.random() < 0.03:
        clean *= np.float32(rng.choice([0, 0.02]))

    local_sigma = (shot * float(clean.mean()) + dark_sigma**2) ** 0.5
    noise = SensorNoise(
        shot=shot,
        read=dark_sigma**2,
        row_sigma=dark_sigma * rng.uniform(0, 0.4) * (rng.random() < 0.3),
        heavy_tail_share=rng.uniform(0, 0.03) * (rng.random() < 0.3),
        hot_share=log_uniform(1e-4, 2e-3, rng) * (rng.random() < 0.25),
        hot_excess=(3 * local_sigma, 20 * local_sigma),
    )
    noisy = add_noise(clean, noise, rng)
    if rng.random() < 0.2:
        step = dark_sigma * rng.uniform(0.3, 1.5)
        noisy = np.rint(noisy / step) * step
        dark_sigma = (dark_sigma**2 + step**2 / 12) ** 0.5
    floor = -dark_sigma * max(0, rng.uniform(-1.5, 2)) if rng.random() < 0.15 else -1
    # Profiles and estimates are never exact.
    told = np.array([shot, dark_sigma**2]) * np.exp(rng.normal(0, 0.08, 2) + rng.normal(0, 0.08))
    return np.minimum(clean, 1), np.clip(noisy, floor, 1), np.array([*told, floor], np.float32)


def draw_batch(pool: Sequence[NDArray[np.float16]], size: int, rng: np.random.Generator) -> list[Tensor]:
    """The clean planes, then the network's four arguments."""
    samples = [sample(pool[index], rng) for index in rng.integers(len(pool), size=size)]
    clean, noisy, told = (torch.from_numpy(np.stack(part)).float() for part in zip(*samples, strict=True))
    planes = [F.pixel_unshuffle(mosaics[:, None], 2) for mosaics in (clean, noisy)]
    return [*planes, *told.T[..., None, None, None].expand(-1, -1, 4, 1, 1)]
