"""The night flow on 18-megapixel frames: python benchmarks/night.py [--jobs 2] [--frames 2]

The goal for denoising, and again for all the rest, is a tenth of the time that the ISPW recipe takes on a
full-size rig of six captures. The recipe is timed on one capture a job, and that is scaled to six.
"""

import argparse
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from measuring import measure, timed
from recipe import run_recipe

from ispw_tools.camera.raw import read_raw
from ispw_tools.dataset.folder import open_dataset
from ispw_tools.metrics import angular_error, psnr
from ispw_tools.night.denoise import denoise_raw
from ispw_tools.simulate.night import BLACK_DN, NightShoot, NightShot, write_night_shoot
from ispw_tools.simulate.rig import write_rig_shoot


def time_denoising(shot: NightShot, recipe_s: float) -> None:
    raw = read_raw(shot.path)
    denoised, _ = denoise_raw(raw)  # which also loads the network
    seconds = timed(lambda: denoise_raw(raw))
    clean, *others = (
        np.clip((mosaic - np.float32(BLACK_DN)) / 2000, 0, 1) ** (1 / 2.2)
        for mosaic in (shot.clean_dn, raw.mosaic_dn, denoised)
    )
    before, after = (psnr(other, clean) for other in others)
    print(f"Denoising: {seconds:.2f} s a frame, {seconds / recipe_s:.3f} of the recipe's time")
    print(f"  from {before:.1f} to {after:.1f} dB")


def time_commands(shoot: NightShoot, root: Path, jobs: int, recipe_s: float) -> None:
    """As a user runs them, start-up included, with no denoiser."""
    costs = [
        measure("-m", "ispw_tools", "night", *words, "--jobs", jobs)
        for words in (
            ["ingest", shoot.raw_dir, "-o", root, "--denoiser", "none"],
            ["import-marks", root, shoot.marks],
            ["render", root],
        )
    ]
    seconds = sum(cost.seconds for cost in costs) / len(shoot.shots)
    print(f"Ingest, marks and render: {seconds:.2f} s a frame, {seconds / recipe_s:.3f} of the recipe's time")
    print(f"  at most {max(cost.process_mb for cost in costs):.0f} MB a process")
    lights = [label["illuminant"] for label in open_dataset(root).rows("labels")]
    errors = angular_error(lights, [shot.illuminant for shot in shoot.shots])
    print(f"  illuminants off by {errors.mean():.2f}° on average, {errors.max():.2f}° at worst")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--frames", type=int, default=2)
    parser.add_argument("--scale", type=float, default=1, help="below 1, only to try the script")
    options = parser.parse_args()
    torch.set_num_threads(options.jobs)
    with tempfile.TemporaryDirectory() as scratch:
        work, size = Path(scratch), (round(5202 * options.scale), round(3464 * options.scale))
        with ThreadPoolExecutor() as pool:  # side by side, since nothing is timed yet
            drawing = pool.submit(write_night_shoot, work / "shoot", captures=options.frames, size=size)
            rig = write_rig_shoot(work / "rig", captures=options.jobs, scale=options.scale, evs=(0,))
        pairs = [[str(capture.raw), str(capture.photos[0])] for capture in rig.captures]
        recipe_s = timed(lambda: run_recipe(pairs, work / "recipe", options.jobs)) * 6 / len(pairs)
        print(f"The recipe: {recipe_s:.1f} s for six captures, from {len(pairs)}")
        time_denoising(drawing.result().shots[0], recipe_s)
        time_commands(drawing.result(), work / "night", options.jobs, recipe_s)


if __name__ == "__main__":
    main()
