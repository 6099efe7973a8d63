"""A run's scores on a few samples, with pictures."""

from dataclasses import dataclass, replace
from functools import partial

import cv2
import numpy as np
from numpy.typing import NDArray

from ispw_tools.isp.colour import gray_world, render_srgb
from ispw_tools.isp.mosaic import cell_rgb
from ispw_tools.metrics import angular_error, psnr
from ispw_tools.progress import progress_bar
from ispw_tools.training.crops import CropDataset
from ispw_tools.training.frames import NightDataset
from ispw_tools.training.runs import Run
from ispw_tools.training.samples import Sample, Samples
from ispw_tools.training.tiles import to_8_bits

_SCORED, _SHOWN = 32, 6
_FRAME_SIDE, _CROP_SIDE = 320, 448
SCORE_NAMES = {"psnr": "PSNR, dB", "angular": "illuminant error, degrees"}


@dataclass(frozen=True)
class Example:
    name: str
    pictures: dict[str, NDArray[np.uint8]]
    scores: dict[str, float]


def evaluate(run: Run, samples: Samples, progress: bool = False) -> tuple[dict[str, float], list[Example]]:
    """Mean scores on up to 32 evenly spread samples, and some of them in pictures.

    Night frames are scored small, and large crops by their middle. `benchmark` gives the full scores.
    """
    scored = np.unique(np.linspace(0, len(samples) - 1, _SCORED).round().astype(int)).tolist()
    in_a_lane = replace(run, machine=replace(run.machine, lanes=1))
    with run.machine.side_by_side() as each:
        made = each(partial(_example, in_a_lane, samples), scored)
        examples = list(progress_bar("Scoring", progress, made, total=len(scored), leave=False))
    found = {name: [one.scores[name] for one in examples if name in one.scores] for name in SCORE_NAMES}
    means = {name: float(np.mean(values)) for name, values in found.items() if values}
    return means, examples[:: -(-len(examples) // _SHOWN)]


def _example(run: Run, samples: Samples, index: int) -> Example:
    row, scores = samples.rows[index], {}
    sample: Sample
    if isinstance(samples, NightDataset):
        sample = samples.reduced(index, min(_FRAME_SIDE, *samples.size(index)))
        camera_rgb = sample["raw"].transpose(1, 2, 0)
        name = row["raw_source"] or row["capture_id"]
    else:
        assert isinstance(samples, CropDataset)
        width, height = samples.size(index)
        x, y = (max(side - _CROP_SIDE, 0) // 4 * 2 for side in (width, height))
        sample = samples.window(index, (x, y, min(width, _CROP_SIDE), min(height, _CROP_SIDE)))
        camera_rgb, name = cell_rgb(sample["raw"]), row["raw_path"]
    gain = 0.18 / max(float(camera_rgb[..., 1].mean()), 1e-4)
    pictures = {"RAW in gray world": render_srgb(camera_rgb, gray_world(camera_rgb), gain=gain)}

    if run.finds_illuminants and row["illuminant"]:
        estimate = run.illuminant(sample["raw"])
        scores["angular"] = float(angular_error(estimate, sample["illuminant"]))
        if not run.renders:
            for title, light in (("estimated light", estimate), ("labelled light", sample["illuminant"])):
                pictures[title] = render_srgb(camera_rgb, light, gain=gain)
    if run.renders and "target" in sample:
        prediction, target = run.predict(sample), np.ascontiguousarray(sample["target"].transpose(1, 2, 0))
        valid = sample["mask"][0] > 0 if "mask" in sample else None
        if valid is None or valid.any():
            scores["psnr"] = min(psnr(prediction, target, valid), 100.0)
        pictures |= {"prediction": to_8_bits(prediction), "target": to_8_bits(target)}
    if isinstance(samples, NightDataset):
        width, height = samples.size(index)
        shape = (max(len(camera_rgb) * width // height, 1), len(camera_rgb))
        pictures = {title: np.asarray(cv2.resize(square, shape)) for title, square in pictures.items()}
    return Example(name, pictures, scores)
