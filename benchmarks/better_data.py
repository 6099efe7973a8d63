"""Does better data give a better model?

    python benchmarks/better_data.py [--photos DIR] [--work DIR]

One simulated shoot is cut three ways: by the paper's recipe, and by `build-crops` with homographies and
with flow. The tiny LiteISPNet learns from each with a plain L1 loss, from the same seeds. It is then scored
on other scenes against their true geometry, on a fixed grid of crops that no filter chose.

This takes about 20 minutes of one core. With --work, a second call goes on where the first stopped.
"""

import argparse
import tempfile
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import torch
from recipe import run_recipe

from ispw_tools.camera.raw import read_raw
from ispw_tools.crops.build import build_crops
from ispw_tools.dataset.folder import building, open_dataset
from ispw_tools.metrics import psnr, ssim
from ispw_tools.rendering import packed_sample
from ispw_tools.simulate.rig import RigShoot, write_rig_shoot
from ispw_tools.training.data import CropDataset
from ispw_tools.training.loop import train

SIDE, SPACING = 320, 480
SCORES = ("PSNR", "SSIM", "PSNR, colours matched")


def write_recipe_dataset(shoot: RigShoot, out: Path, ours: Path, jobs: int) -> None:
    """The recipe's crops, with the same camera metadata as ours, so that only the crops differ."""
    captures = open_dataset(ours).rows("captures")
    ids = {Path(row["raw_source"]).stem: row["capture_id"] for row in captures if row["raw_source"]}
    with building(out, "crops", {}) as dataset:
        run_recipe([[str(one.raw), str(one.photos[0])] for one in shoot.captures], out, jobs)
        crops = pq.read_table(dataset.manifest_path("crops")).to_pylist()
        dataset.write_rows("captures", captures)
        named = (
            row | {"crop_id": str(n), "capture_id": ids[row["capture_id"]]} for n, row in enumerate(crops)
        )
        dataset.write_rows("crops", named)
        dataset.update(complete=True)


def true_crops(shoot: RigShoot) -> Iterator[tuple[dict, np.ndarray, np.ndarray]]:
    """Samples, their perfectly aligned targets, and where those show what the phone saw."""
    for capture in shoot.captures:
        frame, (target, seen) = packed_sample(read_raw(capture.raw)), capture.truth()
        for y, x in product(*(range(0, side - SIDE + 1, SPACING) for side in seen.shape)):
            full = np.s_[y : y + SIDE, x : x + SIDE]
            packed = np.s_[:, y // 2 : (y + SIDE) // 2, x // 2 : (x + SIDE) // 2]
            if seen[full].mean() > 0.5:
                sample = frame | {name: frame[name][packed].copy() for name in ("raw", "coords")}
                yield sample, target[full] / np.float32(255), seen[full].copy()


def score(prediction: np.ndarray, target: np.ndarray, seen: np.ndarray) -> list[float]:
    """The third score leaves out the exposure, which a network can only guess, to show detail alone."""
    colours = np.dstack([prediction, np.ones(seen.shape)])
    matched = (colours @ np.linalg.lstsq(colours[seen][::7], target[seen][::7])[0]).astype(np.float32)
    return [psnr(prediction, target, seen), ssim(prediction, target, seen), psnr(matched, target, seen)]


def compare(work: Path, options: argparse.Namespace) -> None:
    photos = sorted(options.photos.glob("*.jpg")) if options.photos else []
    if photos and len(photos) <= options.unseen:
        raise SystemExit(f"{options.photos} needs more than {options.unseen} JPEG photographs.")
    taught = write_rig_shoot(
        work / "taught", photos[options.unseen :], options.captures, options.scale, evs=(0,)
    )
    unseen = write_rig_shoot(work / "unseen", photos, options.unseen, options.scale, seed=1, evs=(0,))
    for align in ("homography", "flow"):
        build_crops(
            taught.raw_dir, taught.dslr_dir, work / align, align=align, jobs=options.jobs, progress=False
        )
    if not (work / "recipe/dataset.json").exists() or "complete" not in open_dataset(work / "recipe").info:
        write_recipe_dataset(taught, work / "recipe", work / "homography", options.jobs)

    truths, means = list(true_crops(unseen)), {}
    print(f"{len(truths)} crops of {options.unseen} unseen scenes. Scores: {'; '.join(SCORES)}")
    for name in ("recipe", "homography", "flow"):
        crops, rows = CropDataset(work / name, split=None), []
        for seed in range(options.seeds):
            out, plain_l1 = work / f"run-{name}-{seed}", {"align": "none"}
            run = train(
                crops, out, "liteispnet", settings=plain_l1, steps=options.steps, seed=seed, progress=False
            )
            rows.append(np.mean([score(run.predict(sample), *truth) for sample, *truth in truths], axis=0))
            print(f"{name:<11}{len(crops):>6} crops, seed {seed}: {rows[-1].round(4)}", flush=True)
        means[name] = np.array(rows)
    for name, rows in means.items():
        gains = rows - means["recipe"]
        print(f"{name:<11} mean {rows.mean(0).round(4)}, over the recipe {gains.mean(0).round(4)}")
        print(f"{'':<11} PSNR over the recipe by seed: {gains[:, 0].round(2)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--photos", type=Path, help="JPEG scenes; without them, scenes are drawn")
    parser.add_argument("--work", type=Path, help="keep the shoot, the datasets and the runs here")
    for name, default in {
        "captures": 6,
        "unseen": 4,
        "seeds": 3,
        "steps": 1500,
        "jobs": 1,
        "scale": 1.0,
    }.items():
        parser.add_argument(f"--{name}", type=type(default), default=default)
    options = parser.parse_args()
    torch.set_num_threads(options.jobs)
    with tempfile.TemporaryDirectory() as folder:
        compare(options.work or Path(folder), options)


if __name__ == "__main__":
    main()
