"""The illuminant that follows from a frame's marks, or else from an estimate."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace

import numpy as np
from numpy.typing import NDArray

from ispw_tools.dataset.files import fingerprint
from ispw_tools.errors import UsageError
from ispw_tools.isp.orientation import Box
from ispw_tools.isp.white_patch import (
    PROBLEMS,
    Colour,
    Patch,
    combine_illuminants,
    combine_patches,
    widest_angle_deg,
)
from ispw_tools.night.frames import Frame
from ispw_tools.night.marks import Mark, latest, load_marks
from ispw_tools.night.receipts import Receipt

#: Takes (H, W, 3) linear camera RGB, upright and about 1,500 px long. Returns the light's R, G and B.
Estimator = Callable[[NDArray[np.float32]], Sequence[float] | NDArray]

DISPUTED_DEG = 2.0
_BLACK_SIGMAS = 0.25  # a mean this far into the read noise has the colour of the black level's error


@dataclass(frozen=True)
class Assessment:
    """What a frame's marks amount to.

    `state` is "marked", which alone has an `illuminant`, or "unmarked", "skipped" or "unusable" (every
    patch is flagged), with the `reason` in words. `patches` has one for each box, by annotator.
    `by_annotator` holds each one's own illuminant, and `annotators` those that count. A frame is `disputed`
    while they differ by over `DISPUTED_DEG`, or one skips it and another marks it, until it is settled.
    """

    state: str
    reason: str | None
    illuminant: Colour | None
    marks: dict[str, Mark]
    patches: dict[str, list[Patch]]
    by_annotator: dict[str, Colour]
    annotators: list[str]
    spread_deg: float | None
    disagreement_deg: float | None
    disputed: bool
    settled_for: str | None

    def flags(self) -> list[str]:
        """A sentence for each patch that cannot be used."""
        return [
            f"The box at {box[0]}, {box[1]} ({annotator}) is not used. {PROBLEMS[patch.problem]}"
            for annotator, mark in self.marks.items()
            for box, patch in zip(mark.boxes, self.patches[annotator], strict=True)
            if patch.problem
        ]


def choose_light(frame: Frame, estimator: bool | Estimator | None = None) -> tuple[Assessment, Colour | None]:
    """A frame's marks, and the light of its label if it gets one. Only an `estimator` stores anything."""
    assessment = assess(frame)
    if assessment.illuminant or assessment.state == "skipped":
        return assessment, assessment.illuminant
    if estimator is True and frame.row["brightness"] < _BLACK_SIGMAS * frame.row["noise_read"][1] ** 0.5:
        assessment = replace(assessment, reason=f"{assessment.reason} It is too dark for gray world.")
        estimator = None
    return assessment, _automatic_illuminant(frame, estimator)


def assess(frame: Frame) -> Assessment:
    """Measure and combine a frame's saved marks. A box is measured once, so pixels are seldom read."""
    marks = {name: mark for name, mark in load_marks(frame).items() if mark != Mark()}
    patches = {name: [_measured(frame, box) for box in mark.boxes] for name, mark in marks.items()}
    return combine_marks(marks, patches, latest(frame, "settlement").value)


def combine_marks(
    marks: Mapping[str, Mark], patches: Mapping[str, list[Patch]], settled_for: str | None = None
) -> Assessment:
    """Each annotator has one voice, however many boxes they drew. Flagged patches have none."""
    settled_for = settled_for if settled_for in marks else None
    usable = {name: good for name in marks if (good := [p for p in patches[name] if not p.problem])}
    lights = {name: combine_patches(good) for name, good in usable.items()}
    heard = [settled_for] if settled_for else list(marks)
    annotators = [name for name in heard if name in lights]
    skips = [skip for name in heard if (skip := marks[name].skip)]
    disagreement_deg = widest_angle_deg(list(lights.values())) if len(lights) > 1 else None
    spreads = [widest_angle_deg([patch.illuminant for patch in usable[name]]) for name in annotators]
    if annotators:
        state, reason = "marked", None
    elif skips:
        state, reason = "skipped", _sentences(skips)
    elif heard:
        problems = (PROBLEMS[patch.problem or ""] for name in heard for patch in patches[name])
        state, reason = "unusable", _sentences(problems)
    else:
        state, reason = "unmarked", "No white patch is marked. Run annotate or night import-marks."
    return Assessment(
        state,
        reason,
        combine_illuminants([lights[name] for name in annotators]) if annotators else None,
        dict(marks),
        dict(patches),
        lights,
        annotators,
        max(spreads, default=None),
        disagreement_deg,
        not settled_for and bool(annotators) and (bool(skips) or (disagreement_deg or 0) > DISPUTED_DEG),
        settled_for,
    )


def _sentences(texts: Iterable[str]) -> str:
    return " ".join(dict.fromkeys(texts))


def _measured(frame: Frame, box: Box) -> Patch:
    inputs = frame.row["frame_key"], box
    receipt = Receipt(frame.dataset, f"cache/patches/{fingerprint(*inputs)}.json", *inputs)
    fields = receipt.result() or receipt.sign(asdict(frame.measure(box)))
    return Patch(**fields | {"illuminant": fields["illuminant"] and tuple(fields["illuminant"])})


def _automatic_illuminant(frame: Frame, estimator: bool | Estimator | None) -> Colour | None:
    light = latest(frame, "automatic_illuminant").value
    if estimator:
        estimate = np.asarray(
            estimator(frame.small.copy()) if callable(estimator) else frame.row["gray_world"]
        )
        if estimate.shape != (3,) or not (np.isfinite(estimate) & (estimate > 0)).all():
            raise UsageError(
                f"The estimate for {frame.name} is {estimate}; it must be three positive numbers."
            )
        if (fresh := (estimate / estimate[1]).tolist()) != light:
            frame.dataset.decisions.record("automatic_illuminant", {frame.id: fresh})
        light = fresh
    return light and tuple(light)
