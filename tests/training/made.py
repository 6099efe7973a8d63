"""Small datasets with known truth, written through the dataset format itself."""

import cv2
import numpy as np
from torch import nn

from ispw_tools.dataset.folder import building
from ispw_tools.dataset.pictures import write_png
from ispw_tools.isp.mosaic import sites_yx
from ispw_tools.isp.orientation import upright

BLACK_DN, WHITE_DN = [60.0, 62.0, 64.0, 66.0], 4095.0
NEUTRAL = np.array([0.5, 1.0, 0.6])


class Small(nn.Sequential):
    """A user's own network."""

    def __init__(self):
        super().__init__(nn.Conv2d(4, 16, 3, padding=1), nn.ReLU(), nn.Conv2d(16, 12, 1), nn.PixelShuffle(2))

    def forward(self, raw):
        return super().forward(4 * raw.clamp(min=0).sqrt() - 1.5) + 0.5


def scene(rng, height, width):
    """A colourful, textured (H, W, 3) picture from 0 to 1."""

    def layer(cell, channels):
        coarse = rng.random((height // cell + 2, width // cell + 2, channels), np.float32)
        return cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC).reshape(height, width, -1)

    return (0.1 + 0.5 * layer(24, 3) + 0.3 * layer(5, 1)).clip(0, 1)


def mosaic_of(camera_rgb, cfa="RGGB"):
    mosaic = np.empty(camera_rgb.shape[:2], np.uint16)
    for (y, x), channel, black in zip(sites_yx(cfa), (0, 1, 1, 2), BLACK_DN, strict=True):
        mosaic[y::2, x::2] = np.rint(camera_rgb[y::2, x::2, channel] * (WHITE_DN - black) + black)
    return mosaic


def eight_bit(picture):
    return np.rint(255 * picture).astype(np.uint8)


def crop_dataset(path, splits=("train",) * 4 + ("val", "test"), side=72, shading=None):
    """One crop a capture, at (40, 20) of a 400×300 frame. The last has a mask, and a rejected row follows."""
    rng = np.random.default_rng(0)
    captures, crops = [], []
    with building(path, "crops", {}) as dataset:
        for index, split in enumerate(splits):
            srgb, name = scene(rng, side, side), f"c{index}"
            files = {"raw": mosaic_of(srgb**2.2 * NEUTRAL), "target": eight_bit(srgb)}
            if index == len(splits) - 1:
                files["mask"] = np.full((side, side), 255, np.uint8)
                files["mask"][:10] = 0
            crop = {"crop_id": name, "capture_id": name, "x": 40, "y": 20, "kept": True, "split": split}
            for role, picture in files.items():
                crop[f"{role}_path"] = f"{role}/{name}.png"
                crop[f"{role}_sha256"] = write_png(dataset.file(f"{role}/{name}.png"), picture)
            crops.append(crop)
            frame = {"width": 400, "height": 300, "black_dn": BLACK_DN, "white_dn": WHITE_DN}
            captures.append({"capture_id": name, "status": "paired", "shading": shading, **frame})
        dataset.write_rows("captures", captures)
        dataset.write_rows("crops", [*crops, {"crop_id": "rejected", "kept": False, "split": "train"}])
    return path


def night_dataset(path, splits, targets=True, orientation=1, cfa="GBRG", size=(50, 38)):
    """Frames of one strong surface colour, which misleads gray world, round a white lamp-lit patch."""
    rng = np.random.default_rng(0)
    width, height = size
    rows = []
    with building(path, "night", {}) as dataset:
        for index, split in enumerate(splits):
            light = np.array([rng.uniform(0.4, 1), 1, rng.uniform(0.3, 0.9)])
            surfaces = 0.4 * scene(rng, height, width) * rng.uniform(0.3, 1, 3)
            x, y = rng.integers(width - 14), rng.integers(height - 14)
            surfaces[y : y + 14, x : x + 14] = 0.7
            row = {
                "capture_id": f"n{index}",
                "split": split,
                "denoised_path": f"denoised/{index}.png",
                **{"width": width, "height": height, "cfa": cfa, "orientation": orientation},
                **{"black_dn": BLACK_DN, "white_dn": WHITE_DN, "illuminant": light.tolist()},
                "srgb_from_camera": np.eye(3).ravel().tolist(),
            }
            write_png(dataset.file(row["denoised_path"]), mosaic_of(0.3 * surfaces * light, cfa))
            if targets:
                row["target_path"] = f"target/{index}.png"
                target = upright(eight_bit(surfaces ** (1 / 2.2)), orientation)
                write_png(dataset.file(row["target_path"]), target)
            rows.append(row)
        dataset.write_rows("labels", rows)
    return path
