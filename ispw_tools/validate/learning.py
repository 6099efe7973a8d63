"""The tiny training: does a network that learns from these samples beat a guess that reads no RAW?"""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from ispw_tools.benchmark.protocols import PSNR_LIMIT_DB
from ispw_tools.benchmark.samples import Sample
from ispw_tools.dataset.folder import DatasetFolder
from ispw_tools.errors import IspwError
from ispw_tools.metrics import angular_error, psnr
from ispw_tools.progress import progress_bar
from ispw_tools.training.crops import CropDataset
from ispw_tools.training.evaluation import evaluate
from ispw_tools.training.frames import NightDataset
from ispw_tools.training.loop import train
from ispw_tools.training.runs import Run
from ispw_tools.training.samples import Samples
from ispw_tools.validate.findings import Examined
from ispw_tools.validate.results import ANGLE, PSNR, Learning

_FEW_STEPS, _MANY_STEPS = 60, 600
"""A few steps mostly answer for crops. A night model has hardly begun to find illuminants by then."""
_MOST_SAMPLES, _MOST_SCORED = 240, 12
_HELD_OUT_FROM = 5
"""With this many captures, a fifth are kept from the network and scored."""
_PIXELS_A_STEP = 300_000
"""Reading this many takes about as long as half a step."""
_LEAST_GAIN_DB, _ENOUGH_DB = 1.0, 30.0


def learn(dataset: DatasetFolder, shots: Sequence[Examined], short: bool, progress: bool) -> Learning:
    """Train the dataset's reference model until it has learned, or has had all its steps.

    The runs are thrown away, so nothing that they see can leak into a benchmark.
    """
    night = dataset.kind == "night"
    rounds = [_FEW_STEPS] if short else [_MANY_STEPS] if night else [_FEW_STEPS, _MANY_STEPS]
    with_targets = [(shot, seen) for shot, seen in shots if shot.samples[0].target]
    taught, unseen = _deal(with_targets or shots, rounds[-1] * _PIXELS_A_STEP)
    captures = {sample.row["capture_id"] for sample in (*taught, *unseen)}
    with TemporaryDirectory(prefix="ispw-tools-") as folder:
        cache = Path(folder, "cache")
        samples: Samples
        if night:
            model, settings = "cbunet", {}
            samples = NightDataset(
                dataset.root, None, targets=bool(with_targets), captures=captures, cache=cache
            )
        else:
            # With no flow in the loss, the network must cope with the alignment that the dataset has.
            model, settings = "ispw", {"align": "none"}
            samples = CropDataset(dataset.root, None, captures=captures, cache=cache)
        for steps in rounds:
            try:
                run = train(
                    _only(samples, taught),
                    Path(folder, str(steps)),
                    model,
                    settings=settings,
                    steps=steps,
                    validation=_only(samples, taught[:1]),
                    device="cpu",
                    jobs=0,
                    progress=progress,
                )
            except IspwError as error:
                return Learning(model, steps, False, note=str(error))
            if unseen and (learning := _scored(run, samples, unseen, taught, progress)).learned:
                return replace(learning, held_out=True)
            # A few captures may teach too little for new ones, which is no fault of the data.
            if (learning := _scored(run, samples, taught[:_MOST_SCORED], taught, progress)).learned:
                return learning
    if short:  # so few steps can show that the data teaches something, but not that it teaches nothing
        return replace(learning, learned=None, note="Leave out --training short to give it more steps.")
    return learning


def _deal(shots: Sequence[Examined], most_pixels: int) -> tuple[list[Sample], list[Sample]]:
    """Samples to learn from, and samples of other captures to score."""
    # One exposure a capture, the nearest to EV 0: a network cannot guess which is wanted.
    nearest = {shot.capture: (shot, seen) for shot, seen in sorted(shots, key=lambda one: -abs(one[0].ev))}
    chosen = list(nearest.values())
    apart = len(chosen) // _HELD_OUT_FROM
    taught = _in_turn(chosen[apart:], _MOST_SAMPLES, most_pixels)
    return taught, _in_turn(chosen[:apart], _MOST_SCORED, most_pixels / 4)


def _in_turn(shots: Sequence[Examined], most_samples: int, most_pixels: float) -> list[Sample]:
    """A random sample of each shot, then another of each, and so on; at least one."""
    rng = np.random.default_rng(0)
    turns = [
        (turn, shot.samples[place], seen.pixels)
        for shot, seen in shots
        for turn, place in enumerate(rng.permutation(len(shot.samples)))
    ]
    turns = sorted(turns, key=lambda turn: turn[0])[:most_samples]
    affordable = int(np.searchsorted(np.cumsum([pixels for _, _, pixels in turns]), most_pixels))
    return [sample for _, sample, _ in turns[: max(affordable, 1)]]


def _only(samples: Samples, chosen: Sequence[Sample]) -> Samples:
    part, ids = copy(samples), {sample.id for sample in chosen}
    part.rows = [row for row in samples.rows if (row.get("crop_id") or row["capture_id"]) in ids]
    return part


def _scored(
    run: Run, samples: Samples, chosen: Sequence[Sample], taught: Sequence[Sample], progress: bool
) -> Learning:
    """The run's scores on the `chosen`, beside those of guesses. Pictures decide, where there are any."""
    counted = progress_bar("Scoring", progress, chosen, leave=False)
    examples = [evaluate(run, _only(samples, [sample]))[1][0] for sample in counted]
    scores, learned = {}, None
    if "prediction" in examples[0].pictures:
        targets = [example.pictures["target"] for example in examples]
        colour = np.mean([target.mean(axis=(0, 1)) for target in targets], axis=0).astype(np.uint8)
        decibels = [
            [psnr(made, target) for made in (example.pictures["prediction"], np.full_like(target, colour))]
            for example, target in zip(examples, targets, strict=True)
        ]
        network, guess = np.minimum(decibels, PSNR_LIMIT_DB).mean(axis=0).tolist()
        scores[PSNR] = {"the network": network, "one flat colour": guess}
        learned = network > min(guess + _LEAST_GAIN_DB, _ENOUGH_DB)
    if "angular" in examples[0].scores:
        usual = np.mean([sample.row["illuminant"] for sample in taught], axis=0)
        network = float(np.mean([example.scores["angular"] for example in examples]))
        guess = float(angular_error([sample.row["illuminant"] for sample in chosen], usual).mean())
        scores[ANGLE] = {"the network": network, "one fixed light": guess}
    found = Learning(
        run.design.model, run.history.step, learned, len(taught), len(chosen), False, scores, examples
    )
    return replace(found, learned=not found.misses_lights) if learned is None else found
