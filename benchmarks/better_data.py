"""Does better data give a better model?

    python benchmarks/better_data.py [--photos DIR] [--work DIR]

One simulated shoot is cut three ways: by the paper's recipe, and by `build-crops` with homographies and
with flow. The tiny ISPW model learns from each with plain L1 losses and no flow, from the same seeds. It is
scored on other scenes against their true geometry, on a fixed grid of crops that no filter chose.

This takes about 20 minutes of one core. With --work, a second call keeps the finished trainings.
"""

import argparse
import tempfile
from copy import copy
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import torch
from recipe import run_recipe

from ispw_tools.camera.raw import read_raw
from ispw_tools.crops.build import build_crops
from ispw_tools.dataset.folder import building, open_dataset
from ispw_tools.jobs import Workers
from ispw_tools.metrics import psnr, ssim
from ispw_tools.rendering import packed_sample
from ispw_tools.simulate.rig import RigCapture, RigShoot, write_rig_shoot
from ispw_tools.training.crops import CropDataset
from ispw_tools.training.loop import train

SIDE, SPACING = 320, 640
DATASETS = ("recipe", "homography", "flow")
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


def write_truth(capture: RigCapture) -> Path:
    """A capture's samples, their perfectly aligned targets, and where those show what the phone saw."""
    frame, (target, seen), crops = packed_sample(read_raw(capture.raw)), capture.truth(), []
    for y, x in product(*(range(0, side - SIDE + 1, SPACING) for side in seen.shape)):
        full = np.s_[y : y + SIDE, x : x + SIDE]
        packed = np.s_[:, y // 2 : (y + SIDE) // 2, x // 2 : (x + SIDE) // 2]
        if seen[full].mean() > 0.5:
            crops.append(
                (frame["raw"][packed], frame["coords"][packed], frame["as_shot"], target[full], seen[full])
            )
    np.savez(capture.raw.with_suffix(".npz"), *map(np.stack, zip(*crops, strict=True)))
    return capture.raw.with_suffix(".npz")


def trial(work: Path, steps: int, truths: list[Path], job: tuple[str, int]) -> np.ndarray:
    """Train on one dataset from one seed, and score each true crop."""
    torch.set_num_threads(1)
    (name, seed), scores = job, []
    crops = CropDataset(work / name, split=None, cache=work / "cache")
    few = copy(crops)
    few.rows = crops.rows[:2]  # for the run's own page, which plays no part here
    options = {"settings": {"align": "none"}, "steps": steps, "seed": seed, "validation": few, "jobs": 0}
    run = train(crops, work / f"run-{name}-{seed}", "ispw", progress=False, **options)
    for path in truths:
        for raw, coords, as_shot, target, seen in zip(*np.load(path).values(), strict=True):
            prediction = run.predict({"raw": raw, "coords": coords, "as_shot": as_shot})
            scores.append(score(prediction, target / np.float32(255), seen))
    return np.array(scores)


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

    with Workers(options.jobs, progress=True) as workers:
        truths = sorted(path for _, path in workers.map(write_truth, unseen.captures))
        jobs = product(DATASETS, range(options.seeds))
        found = dict(workers.map(partial(trial, work, options.steps, truths), jobs, "Training"))
    print(f"{len(found['recipe', 0])} crops of {options.unseen} unseen scenes. Scores: {'; '.join(SCORES)}")
    means = {
        name: np.array([found[name, seed].mean(0) for seed in range(options.seeds)]) for name in DATASETS
    }
    for name, rows in means.items():
        gains = rows - means["recipe"]
        print(f"{name}, {len(CropDataset(work / name, None, cache=False))} crops: {rows.mean(0).round(4)}")
        print(f"  over the recipe: {gains.mean(0).round(4)}; by seed: {gains.round(3).tolist()}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--photos", type=Path, help="JPEG scenes; without them, scenes are drawn")
    parser.add_argument("--work", type=Path, help="keep the shoot, the datasets and the runs here")
    for name, default in {
        "captures": 6,
        "unseen": 4,
        "seeds": 3,
        "steps": 1000,
        "jobs": 2,
        "scale": 1.0,
    }.items():
        parser.add_argument(f"--{name}", type=type(default), default=default)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        compare(options.work or Path(folder), options)


if __name__ == "__main__":
    main()
