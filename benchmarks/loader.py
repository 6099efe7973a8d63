"""Samples a second from `CropDataset`, against a plain Dataset that decodes each PNG pair every epoch.

    python benchmarks/loader.py [--epochs N] [--jobs N] [--dataset DS]

Both go through a `DataLoader`, in shuffled batches of 16, and give the same float32 RAW and target. Ours
also gives the mask, the coordinates and the metadata. --jobs gives both that many spawned workers.
"""

import argparse
import tempfile
from collections import deque
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import torch
from measuring import timed
from torch.utils.data import DataLoader, Dataset

import ispw_tools
from ispw_tools.simulate.rig import write_rig_shoot


@dataclass
class Plain(Dataset):
    pairs: list[tuple[str, str]]
    black_dn: np.ndarray
    white_dn: float

    def __len__(self) -> int:
        return len(self.pairs)

    def __getitem__(self, index: int) -> dict:
        raw_path, target_path = self.pairs[index]
        mosaic = cv2.imread(raw_path, cv2.IMREAD_UNCHANGED)
        target = cv2.imread(target_path, cv2.IMREAD_COLOR_RGB)
        planes = np.stack([mosaic[y::2, x::2] for y in (0, 1) for x in (0, 1)]).astype(np.float32)
        return {
            "raw": torch.from_numpy((planes - self.black_dn) / (self.white_dn - self.black_dn)),
            "target": torch.from_numpy(target.transpose(2, 0, 1).astype(np.float32) / 255),
        }


def compare(root: Path, epochs: int, jobs: int) -> None:
    ours = ispw_tools.CropDataset(root, split=None)
    (levels,) = (
        row for row in ours.folder.rows("captures") if row["capture_id"] == ours.rows[0]["capture_id"]
    )
    pairs = [(str(root / row["raw_path"]), str(root / row["target_path"])) for row in ours.rows]
    plain = Plain(pairs, np.float32(levels["black_dn"]).reshape(4, 1, 1), levels["white_dn"])
    workers = {"num_workers": jobs, "multiprocessing_context": "spawn", "persistent_workers": True}
    loaders = [DataLoader(one, 16, shuffle=True, **workers if jobs else {}) for one in (plain, ours)]
    seconds = np.array([[timed(partial(deque, loader, 0)) for loader in loaders] for _ in range(epochs)])
    for name, value in plain[0].items():
        torch.testing.assert_close(ours[0][name], value)

    cache_mb = sum(file.stat().st_size for file in ours.cache.folder.iterdir()) / 1e6
    print(f"{len(ours)} crops, {cache_mb:.0f} MB of cache; samples a second")
    spans = {"first epoch": seconds[:1], "later epochs": seconds[1:], f"all {epochs} epochs": seconds}
    for title, span in spans.items():
        slow, fast = len(ours) / span.mean(0)
        print(f"{title:<16} plain {slow:6.0f}   ours {fast:6.0f}   {fast / slow:.1f}×")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--epochs", type=int, default=10, help="2 or more")
    parser.add_argument("--jobs", type=int, default=0)
    parser.add_argument("--dataset", type=Path, help="a built one; without it, a shoot is simulated")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        root = options.dataset or Path(folder, "ds")
        if not options.dataset:
            shoot = write_rig_shoot(Path(folder, "shoot"), captures=6, scale=0.5, evs=(0,))
            ispw_tools.build_crops(shoot.raw_dir, shoot.dslr_dir, root, progress=False)
        compare(root, options.epochs, options.jobs)


if __name__ == "__main__":
    main()
