"""The night flow on 18-megapixel frames, against the ISPW recipe on a full-size rig of six captures.

Run: python benchmarks/night.py [--jobs 2] [--frames 4]

The goal for denoising, and again for all the rest, is a tenth of the recipe's time for each frame.
"""

import argparse
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from recipe import run_recipe

from ispw_tools.camera.raw import read_raw
from ispw_tools.dataset.folder import open_dataset
from ispw_tools.isp.sliders import Sliders, finish
from ispw_tools.metrics import angular_error, psnr
from ispw_tools.night.denoise import denoise_raw
from ispw_tools.night.frames import load_frames
from ispw_tools.simulate.night import BLACK_DN, NightShoot, write_night_shoot
from ispw_tools.simulate.rig import write_rig_shoot


def seconds(call: Callable[[], object], repeat: int = 1) -> float:
    return min(timeit.repeat(call, number=1, repeat=repeat))


def commands_s(shoot: NightShoot, root: Path, jobs: int) -> float:
    """As a user runs them, start-up included, with no denoiser."""
    started = time.perf_counter()
    for words in (
        ["ingest", shoot.raw_dir, "-o", root, "--denoiser", "none"],
        ["import-marks", root, shoot.marks],
        ["render", root],
    ):
        command = [sys.executable, "-m", "ispw_tools", "night", *words, "--jobs", jobs]
        subprocess.run(list(map(str, command)), check=True, capture_output=True)
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--frames", type=int, default=4)
    parser.add_argument("--scale", type=float, default=1, help="below 1, only to try the script")
    options = parser.parse_args()
    torch.set_num_threads(options.jobs)
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch)
        size = (round(5202 * options.scale), round(3464 * options.scale))
        with ThreadPoolExecutor() as pool:  # side by side, since nothing is timed yet
            drawing = pool.submit(write_night_shoot, work / "shoot", captures=options.frames, size=size)
            rig = write_rig_shoot(work / "rig", scale=options.scale, evs=(0,))
        shoot = drawing.result()
        pairs = [[str(capture.raw), str(capture.photos[0])] for capture in rig.captures]
        recipe_s = seconds(lambda: run_recipe(pairs, work / "recipe", options.jobs))
        print(f"The recipe: {recipe_s:.1f} s")

        shot = shoot.shots[0]
        raw = read_raw(shot.path)
        denoised, _ = denoise_raw(raw)  # which also loads the network
        denoise_s = seconds(lambda: denoise_raw(raw))
        clean, *others = (
            np.clip((mosaic - np.float32(BLACK_DN)) / 2000, 0, 1) ** (1 / 2.2)
            for mosaic in (shot.clean_dn, raw.mosaic_dn, denoised)
        )
        before, after = (psnr(other, clean) for other in others)
        print(f"Denoising: {denoise_s:.2f} s a frame, {denoise_s / recipe_s:.3f} of the recipe's time")
        print(f"  from {before:.1f} to {after:.1f} dB")

        rest_s = commands_s(shoot, work / "night", options.jobs) / options.frames
        print(
            f"Ingest, marks and render: {rest_s:.2f} s a frame, {rest_s / recipe_s:.3f} of the recipe's time"
        )
        dataset = open_dataset(work / "night")
        lights = [label["illuminant"] for label in dataset.rows("labels")]
        errors = angular_error(lights, [shot.illuminant for shot in shoot.shots])
        print(f"  illuminants off by {errors.mean():.2f}° on average, {errors.max():.2f}° at worst")

        frame = next(iter(load_frames(dataset).values()))
        toned = frame.toned(lights[0], frame.tone_map(lights[0]))
        box_s = seconds(lambda: frame.plain(frame.measure(shot.card).illuminant), repeat=5)
        slider_s = seconds(lambda: finish(toned, Sliders(0.5, -20, 20, 10)), repeat=5)
        print(f"A preview answers a box in {1000 * box_s:.0f} ms, and a slider in {1000 * slider_s:.0f} ms")


if __name__ == "__main__":
    main()
