"""The tiny training: does a network that learns from these samples beat a guess that reads no RAW?"""

import time
from collections.abc import Sequence
from copy import copy
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from ispw_tools.benchmark.baseline import render_sample
from ispw_tools.benchmark.samples import Sample
from ispw_tools.dataset.folder import DatasetFolder
from ispw_tools.errors import IspwError
from ispw_tools.metrics import angular_error, psnr
from ispw_tools.training.crops import CropDataset
from ispw_tools.training.evaluation import Example, evaluate
from ispw_tools.training.frames import NightDataset
from ispw_tools.training.loop import train
from ispw_tools.training.samples import Arrays, Samples
from ispw_tools.validate.results import Learning, Score
from ispw_tools.validate.selection import Shot

_MOST_SAMPLES, _MOST_SCORED = 240, 12
_HELD_OUT_FROM = 5
"""With this many captures, a fifth are kept from the network and scored."""
_PIXELS_A_STEP = 300_000
"""Reading this many takes about as long as half a step."""
_LEAST_GAIN_DB, _MOST_ANGLE_DEG = 1.0, 5.0


class _Crops(CropDataset):
    """The loop has no clock, so it is stopped when it asks for a sample after the `deadline`."""

    deadline = float("inf")

    def size(self, index: int) -> tuple[int, int]:
        _check_clock(self.deadline)
        return super().size(index)


class _Frames(NightDataset):
    deadline = float("inf")

    def reduced(self, index: int, side: int) -> Arrays:
        _check_clock(self.deadline)
        return super().reduced(index, side)


def _check_clock(deadline: float) -> None:
    if time.time() > deadline:
        raise _OutOfTimeError


class _OutOfTimeError(Exception):
    pass


def learn(
    dataset: DatasetFolder, shots: Sequence[tuple[Shot, int]], steps: int, deadline: float, progress: bool
) -> Learning:
    """Train the dataset's reference model on some of `shots`, which come with the pixels of one sample.

    The run is thrown away, so nothing that it sees can leak into a benchmark.
    """
    night = dataset.kind == "night"
    model = "cbunet" if night else "ispw"
    with_targets = [(shot, pixels) for shot, pixels in shots if shot.samples[0].target]
    taught, unseen = _deal(with_targets or shots, steps * _PIXELS_A_STEP)
    with TemporaryDirectory(prefix="ispw-tools-") as folder:
        captures = {sample.row["capture_id"] for sample in (*taught, *unseen)}
        cache = Path(folder, "cache")
        samples: _Crops | _Frames
        if night:
            samples = _Frames(dataset.root, None, targets=bool(with_targets), captures=captures, cache=cache)
        else:
            samples = _Crops(dataset.root, None, captures=captures, cache=cache)
        samples.deadline = deadline
        # With no flow in the loss, the network must cope with the alignment that the dataset has.
        settings = {} if night else {"align": "none"}
        try:
            run = train(
                _only(samples, taught),
                Path(folder, "run"),
                model,
                settings=settings,
                steps=steps,
                validation=_only(samples, taught[:1]),
                device="cpu",
                jobs=0,
                progress=progress,
            )
            # A few captures may teach too little for new ones, which is no fault of the data.
            for chosen in filter(None, (unseen, taught[:_MOST_SCORED])):
                examples = [evaluate(run, _only(samples, [sample]))[1][0] for sample in chosen]
                scores, learned = _score(chosen, examples, taught)
                if learned:
                    break
        except _OutOfTimeError:
            return Learning(
                model, steps, None, note="The machine was too slow or too busy to finish it in time."
            )
        except IspwError as error:
            return Learning(model, steps, False, note=str(error))
    return Learning(
        model,
        steps,
        learned,
        len(taught),
        len(chosen),
        chosen is unseen,
        scores,
        run.history.losses,
        examples,
    )


def _deal(shots: Sequence[tuple[Shot, int]], most_pixels: int) -> tuple[list[Sample], list[Sample]]:
    """Samples to learn from and samples of other captures to score, each taken from its captures in turn."""
    nearest: dict[
        str, tuple[Shot, int]
    ] = {}  # one exposure a capture: a network cannot guess which is wanted
    for shot, pixels in shots:
        if shot.capture not in nearest or abs(shot.ev) < abs(nearest[shot.capture][0].ev):
            nearest[shot.capture] = shot, pixels
    chosen = list(nearest.values())
    apart = len(chosen) // _HELD_OUT_FROM

    def in_turn(group: list[tuple[Shot, int]], most: int, pixels_left: float) -> list[Sample]:
        rng, turns = np.random.default_rng(0), []
        for shot, pixels in group:
            turns += [
                (turn, shot.samples[place], pixels)
                for turn, place in enumerate(rng.permutation(len(shot.samples)))
            ]
        turns = sorted(turns, key=lambda turn: turn[0])[:most]
        affordable = int(np.searchsorted(np.cumsum([pixels for _, _, pixels in turns]), pixels_left))
        return [sample for _, sample, _ in turns[: max(affordable, 1)]]

    return in_turn(chosen[apart:], _MOST_SAMPLES, most_pixels), in_turn(
        chosen[:apart], _MOST_SCORED, most_pixels / 4
    )


def _only(samples: Samples, chosen: Sequence[Sample]) -> Samples:
    part, ids = copy(samples), {sample.id for sample in chosen}
    part.rows = [row for row in samples.rows if (row.get("crop_id") or row["capture_id"]) in ids]
    return part


def _score(
    chosen: Sequence[Sample], examples: list[Example], taught: Sequence[Sample]
) -> tuple[list[Score], bool]:
    """The scores beside those of the guesses, and whether the first shows that something was learned."""
    scores, passed = [], []
    if "prediction" in examples[0].pictures:
        targets = [example.pictures["target"] for example in examples]
        colour = np.mean([target.mean(axis=(0, 1)) for target in targets], axis=0).astype(np.uint8)
        pictures: dict[str, list[np.ndarray]] = {
            "the network": [example.pictures["prediction"] for example in examples],
            "one flat colour": [np.full_like(target, colour) for target in targets],
        }
        if not chosen[0].is_frame and chosen[0].planes().shape[1:] <= (
            224,
            224,
        ):  # else only its middle is scored
            pictures["a classical render"] = [render_sample(sample, sample.planes()) for sample in chosen]
        means = {
            name: float(np.mean([min(psnr(*pair), 100) for pair in zip(made, targets, strict=True)]))
            for name, made in pictures.items()
        }
        scores.append(Score("PSNR", "dB", means))
        passed.append(means["the network"] > min(means["one flat colour"] + _LEAST_GAIN_DB, 30))
    if "angular" in examples[0].scores:
        usual = np.mean([sample.row["illuminant"] for sample in taught], axis=0)
        means = {
            "the network": float(np.mean([example.scores["angular"] for example in examples])),
            "one fixed light": float(
                angular_error([sample.row["illuminant"] for sample in chosen], usual).mean()
            ),
        }
        scores.append(Score("illuminant error", "degrees", means))
        passed.append(means["the network"] < max(means["one fixed light"], _MOST_ANGLE_DEG))
    return scores, passed[0]
