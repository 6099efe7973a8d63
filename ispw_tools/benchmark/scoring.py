"""One sample's scores for every entry. This is what the workers run."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ispw_tools.benchmark.baseline import classical_render, estimate_light
from ispw_tools.benchmark.predictions import read_rgb
from ispw_tools.benchmark.protocols import (
    ALIGNED,
    Protocol,
    align_with_prediction,
    align_with_raw,
    picture_scores,
    quantised,
)
from ispw_tools.benchmark.samples import Sample
from ispw_tools.dataset.pictures import read_picture
from ispw_tools.errors import SourceError
from ispw_tools.metrics import SSIM_WINDOW, angular_error

Scores = dict[str, float]


@dataclass(frozen=True)
class Answer:
    """What one entry gives for one sample. The baseline's is made by the worker."""

    picture: Path | None = None
    illuminant: Sequence[float] | None = None
    baseline: bool = False


@dataclass(frozen=True)
class Task:
    sample: Sample
    answers: dict[str, Answer]
    """By entry."""


class Scorer:
    """Reads a sample's files, and finds its flow, once and only if they are needed."""

    def __init__(self, sample: Sample, protocol: Protocol) -> None:
        self.sample, self.protocol = sample, protocol

    @cached_property
    def planes(self) -> NDArray:
        return self.sample.planes()

    @cached_property
    def target(self) -> NDArray:
        assert self.sample.target
        target = read_rgb(self.sample.target)
        if min(target.shape[:2]) < SSIM_WINDOW:
            raise SourceError(self.sample.target, f"is under {SSIM_WINDOW} pixels wide. Use larger pictures.")
        return target

    @cached_property
    def trusted(self) -> NDArray | None:
        if not self.sample.mask:
            return None
        mask = np.atleast_3d(read_picture(self.sample.mask))[..., 0]
        self._require_size(self.sample.mask, mask.shape)
        return mask > 127

    @cached_property
    def aligned_with_raw(self) -> tuple[NDArray, NDArray]:
        self._require_size(self.sample.raw, [2 * side for side in self.planes.shape[1:]])
        return align_with_raw(self.planes, self.target, self.trusted)

    def prediction(self, answer: Answer) -> NDArray:
        if answer.picture:
            picture = read_rgb(answer.picture)
            self._require_size(answer.picture, picture.shape, "Predict at the target's size.")
        else:
            picture = classical_render(self.sample, self.planes)
            self._require_size(self.sample.raw, picture.shape)
        rounded = self.protocol.bits == "8" or (answer.baseline and self.protocol.bits == "as_saved")
        return quantised(picture) if rounded else picture

    def scores(self, answer: Answer, wanted: set[str]) -> Scores:
        scores = {}
        if self.sample.target and (answer.picture or answer.baseline) and wanted - {"angular_error"}:
            scores = self._picture_scores(self.prediction(answer), wanted)
            if np.isnan(list(scores.values())).any():
                raise SourceError(
                    self.sample.mask or self.sample.target, "leaves too little to score. Reject it."
                )
        if (truth := self.sample.row.get("illuminant")) and "angular_error" in wanted:
            light = estimate_light(self.sample, self.planes) if answer.baseline else answer.illuminant
            if light:
                scores["angular_error"] = float(angular_error(light, truth))
        return scores

    def _require_size(self, path: Path, shape: Sequence[int], remedy: str = "Restore or rebuild it.") -> None:
        """Nothing is ever resized to fit."""
        found, wanted = (f"{sides[1]}×{sides[0]}" for sides in (shape, self.target.shape))
        if found != wanted:
            raise SourceError(path, f"is {found}, and its target is {wanted}. {remedy}")

    def _picture_scores(self, prediction: NDArray, wanted: set[str]) -> Scores:
        covariance = self.protocol.sample_covariance
        aligned = {metric.removesuffix("_aligned") for metric in wanted & ALIGNED}
        if self.sample.is_aligned:
            scores = picture_scores(prediction, self.target, self.trusted, wanted | aligned, covariance)
            scores |= {f"{metric}_aligned": scores[metric] for metric in aligned}
            return {metric: score for metric, score in scores.items() if metric in wanted}
        scores, counted = picture_scores(prediction, self.target, None, wanted, covariance), None
        if not aligned:
            return scores
        if self.protocol.aligns_with == "raw":
            target, counted = self.aligned_with_raw
            scores["valid_share"] = float(counted.mean())
        else:
            prediction, target = align_with_prediction(prediction, self.target)
        again = picture_scores(prediction, target, counted, aligned, covariance)
        return scores | {f"{metric}_aligned": score for metric, score in again.items()}


def score_tasks(
    protocol: Protocol, wanted: set[str], tasks: Sequence[Task]
) -> list[tuple[str, str, Scores | str]]:
    """Each sample's id and entry, with the scores or the message of the file that prevented them."""
    outcomes: list[tuple[str, str, Scores | str]] = []
    for task in tasks:
        scorer = Scorer(task.sample, protocol)
        for entry, answer in task.answers.items():
            try:
                outcomes.append((task.sample.id, entry, scorer.scores(answer, wanted)))
            except SourceError as error:
                outcomes.append((task.sample.id, entry, str(error)))
    return outcomes
