"""Samples a second from `CropDataset`, against a plain loop that decodes each PNG pair every epoch.

Both give the same float32 RAW and target, in one process. Run: python benchmarks/loader.py [EPOCHS]
"""

import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
import torch

from ispw_tools.crops.build import build_crops
from ispw_tools.simulate.rig import BLACK_DN, WHITE_DN, write_rig_shoot
from ispw_tools.training.crops import CropDataset


def plain_sample(root: Path, row: dict) -> dict:
    mosaic = cv2.imread(str(root / row["raw_path"]), cv2.IMREAD_UNCHANGED)
    target = cv2.imread(str(root / row["target_path"]), cv2.IMREAD_COLOR_RGB)
    planes = np.stack([mosaic[y::2, x::2] for y in (0, 1) for x in (0, 1)]).astype(np.float32)
    return {
        "raw": torch.from_numpy((planes - BLACK_DN) / (WHITE_DN - BLACK_DN)),
        "target": torch.from_numpy(target.transpose(2, 0, 1).astype(np.float32) / 255),
    }


def main(epochs: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder, "ds")
        shoot = write_rig_shoot(Path(folder, "shoot"), captures=3, scale=0.5, evs=(0,))
        build_crops(shoot.raw_dir, shoot.dslr_dir, root, progress=False)
        dataset = CropDataset(root, split=None)
        loaders = {
            "plain": lambda index: plain_sample(root, dataset.rows[index]),
            "ours": dataset.__getitem__,
        }
        seconds = {name: [] for name in loaders}
        for epoch in range(epochs):
            for name, load in loaders.items():
                start = time.perf_counter()
                for index in np.random.default_rng(epoch).permutation(len(dataset)):
                    load(index)
                seconds[name].append(time.perf_counter() - start)
        for name, value in loaders["plain"](0).items():
            torch.testing.assert_close(dataset[0][name], value)

    print(f"{len(dataset)} crops of 320×320, samples a second")
    spans = {"first epoch": np.s_[:1], "later epochs": np.s_[1:], f"all {epochs} epochs": np.s_[:]}
    for title, span in spans.items():
        plain, ours = (len(dataset) / np.mean(seconds[name][span]) for name in loaders)
        print(f"{title:<16} plain {plain:6.0f}   ours {ours:6.0f}   {ours / plain:.1f}×")


if __name__ == "__main__":
    main(max(2, int(sys.argv[1])) if len(sys.argv) > 1 else 10)
