"""From marks and sliders to labels: the illuminant, the 16-bit picture and the 8-bit target of each frame."""

import json
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path

from ispw_tools.dataset.folder import DatasetFolder, Row, writing
from ispw_tools.dataset.splits import stored_places
from ispw_tools.errors import UsageError
from ispw_tools.isp.white_patch import Colour
from ispw_tools.night.development import Development
from ispw_tools.night.frames import Frame, load_frames
from ispw_tools.night.lights import Assessment, Estimator, choose_light
from ispw_tools.night.pictures import remove_unlisted, write_pictures
from ispw_tools.night.plugins import Choice, Model, choose_model, run_estimator, stored_model
from ispw_tools.night.preparing import prepare_frames
from ispw_tools.night.receipts import sweep
from ispw_tools.night.report import write_report
from ispw_tools.night.workers import attempt, frame_workers, in_words


@dataclass(frozen=True)
class Rendered:
    """What a render did, by source name. `made` lists the frames whose pictures were written this time.

    `unlabelled` gives reasons, and `warnings` what a person should look at: flagged patches, disputes and
    stale targets. `problems` are faults, which left a frame without its label.
    """

    labelled: int
    made: list[str]
    unlabelled: dict[str, str]
    warnings: dict[str, list[str]]
    problems: dict[str, str]
    report: Path


@dataclass(frozen=True)
class _Outcome:
    assessment: Assessment
    light: Colour | None
    label: Row | None = None
    made: bool = False


def render_night(
    dataset: str | Path,
    *,
    tone_model: Choice | None = None,
    auto_illuminant: bool | None = None,
    illuminant_model: str | Path | Estimator | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: bool = True,
) -> Rendered:
    """Write the labels of a night dataset. Only pictures whose inputs changed, or that are gone, are made.

    `tone_model` is "builtin", an .onnx file, a cbunet run or a function (see `plugins.Choice`); by default
    the dataset keeps the one it has. Frames that have no usable mark and are not skipped get an estimate from
    `illuminant_model`, a cbunet run or a function, or with `auto_illuminant` from gray world. Estimates stand
    until a mark replaces them or `auto_illuminant=False` withdraws them.
    """
    if illuminant_model and auto_illuminant is False:
        raise UsageError("--illuminant-model makes the labels that --no-auto-illuminant withdraws. Give one.")
    if isinstance(illuminant_model, str | Path):
        illuminant_model = run_estimator(illuminant_model)
    with writing(dataset, "night") as night:
        frames = load_frames(night)
        model = choose_model(night, "tone_model", tone_model)
        if auto_illuminant is False:
            standing = night.decisions.values("automatic_illuminant")
            night.decisions.record("automatic_illuminant", dict.fromkeys(standing))
        sweep(night)
        with frame_workers(len(frames), jobs, scheduler, progress) as workers:
            _, problems = prepare_frames(frames.values(), workers, stored_model(night, "denoiser"))
            _store_rows(night, frames)
            whole = [frame for frame in frames.values() if frame.id not in problems]
            finding = partial(_light, illuminant_model or auto_illuminant)
            found, failed = attempt(workers, finding, whole, "Measuring")
            outcomes = {frame.id: outcome for frame, outcome in found}
            problems |= {frame.id: in_words(failure) for frame, failure in failed}
            _withdraw_outdated(night, outcomes)
            lit = [(frame, outcome) for frame, outcome in found if outcome.light]
            labelled, spoilt = attempt(workers, partial(_label, model), lit, "Rendering")
            outcomes |= {frame.id: outcome for (frame, _), outcome in labelled}
            problems |= {frame.id: in_words(failure) for (frame, _), failure in spoilt}
        outcomes = {key: outcomes[key] for key in frames if key not in problems}
        places = {key: place._asdict() for key, place in stored_places(night.decisions).items()}
        labels = [done.label | places.get(key, {}) for key, done in outcomes.items() if done.label]
        night.write_rows("labels", labels)
        remove_unlisted(night, labels, spared=list(problems))
        named = {frames[key].name: outcome for key, outcome in outcomes.items()}
        return Rendered(
            len(labels),
            [name for name, done in named.items() if done.made],
            {name: done.assessment.reason or "" for name, done in named.items() if not done.label},
            {name: warnings for name, done in named.items() if (warnings := _warnings(done))},
            {frames[key].name: problem for key, problem in problems.items()},
            write_report(night, progress),
        )


def _store_rows(dataset: DatasetFolder, frames: dict[str, Frame]) -> None:
    """A frame that was made again, by this run or by an ingest that was stopped, may have new facts.

    Otherwise the manifests are left alone: rewriting them makes the annotation page drop its frames.
    """
    if all(frame.row == frames[key].row for key, frame in load_frames(dataset).items()):
        return
    rows = [
        frames[key].row if (key := row["capture_id"]) in frames else row for row in dataset.rows("captures")
    ]
    dataset.write_rows("captures", rows)
    dataset.write_rows("frames", (frame.row for frame in frames.values()))


def _withdraw_outdated(dataset: DatasetFolder, outcomes: dict[str, _Outcome]) -> None:
    """If the run is stopped, no label may pair its old illuminant with pictures made under the new one."""
    labels = dataset.rows("labels") if dataset.has("labels") else []
    lights = {key: list(outcome.light or ()) for key, outcome in outcomes.items()}
    standing = [label for label in labels if label["illuminant"] == lights.get(label["capture_id"])]
    if standing != labels:
        dataset.write_rows("labels", standing)


def _warnings(outcome: _Outcome) -> list[str]:
    warnings = outcome.assessment.flags() if outcome.label else []
    if outcome.assessment.disputed:
        warnings.append("Its annotators disagree. Settle it on the annotation page.")
    if outcome.label and outcome.label["target_stale"]:
        warnings.append(
            "Its edit is stale, since its illuminant has changed, so it has no target. Edit it again, or set "
            "its sliders on the annotation page."
        )
    return warnings


def _light(estimator: bool | Estimator | None, frame: Frame) -> _Outcome:
    return _Outcome(*choose_light(replace(frame), estimator))  # a copy, so that its pixels go afterwards


def _label(model: Model, item: tuple[Frame, _Outcome]) -> _Outcome:
    frame, outcome = item
    assessment, development = outcome.assessment, Development(replace(frame), outcome.light, model.function)
    pictures, made = write_pictures(development, model.name)
    marks = {
        name: {"boxes": mark.boxes, "skip": mark.skip, "patches": list(map(asdict, assessment.patches[name]))}
        for name, mark in assessment.marks.items()
    }
    label = {
        "illuminant": list(development.light),
        "illuminant_by": "marks" if assessment.illuminant else "automatic",
        "annotators": assessment.annotators,
        "marks": json.dumps(marks),
        "spread_deg": assessment.spread_deg,
        "disagreement_deg": assessment.disagreement_deg,
        "srgb_from_camera": development.srgb_from_camera.ravel().tolist(),
        "toned_by": model.name,
    }
    return replace(outcome, label=frame.row | label | pictures, made=made)
