"""From marks and sliders to labels: the illuminant, the 16-bit picture and the 8-bit target of each frame."""

import json
import zlib
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ImageCms

from ispw_tools.align.features import shrink
from ispw_tools.align.warp import eight_bit
from ispw_tools.dataset.files import file_checksum, fingerprint, write_atomic
from ispw_tools.dataset.folder import DatasetFolder, Row, writing
from ispw_tools.dataset.pictures import encode_jpeg, read_picture, write_png
from ispw_tools.dataset.splits import stored_places
from ispw_tools.errors import SourceError, UsageError
from ispw_tools.isp.sliders import Sliders, automatic_sliders, finish
from ispw_tools.jobs import Crashed
from ispw_tools.metrics import angular_error
from ispw_tools.night.frames import THUMBNAIL_PX, Frame, Light, load_frames
from ispw_tools.night.ingest import frame_workers, make_frames, sweep
from ispw_tools.night.marks import Assessment, assess, latest, load_sliders
from ispw_tools.night.plugins import Choice, Model, choose_model, stored_model
from ispw_tools.night.receipts import Receipt
from ispw_tools.night.report import write_report

#: Takes (H, W, 3) linear camera RGB, upright and about 1,500 px long. Returns the light's R, G and B.
Estimator = Callable[[NDArray[np.float32]], Sequence[float] | NDArray]

STALE_DEG = 0.05  # a change of illuminant below this shows in no 8-bit picture
_BLACK_SIGMAS = 0.25  # a mean this far into the read noise has the colour of the black level's error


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
    light: Light | None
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
    the dataset keeps the one it has. `auto_illuminant` gives the frames that have no usable mark and are not
    skipped an estimate: gray world if True, or a cbunet run's, or a function's. Estimates stand until a mark,
    or False, replaces them.
    """
    if isinstance(illuminant_model, str | Path):
        from ispw_tools.training.serving import illuminant_estimator

        illuminant_model = illuminant_estimator(illuminant_model)
    with writing(dataset, "night") as dataset:
        frames = load_frames(dataset)
        model = choose_model(dataset, "tone_model", tone_model)
        if auto_illuminant is False:
            standing = dataset.decisions.values("automatic_illuminant")
            dataset.decisions.record("automatic_illuminant", dict.fromkeys(standing))
        sweep(dataset)
        with frame_workers(len(frames), jobs, scheduler, progress) as workers:
            _, problems = make_frames(frames.values(), workers, stored_model(dataset, "denoiser"))
            _store_rows(dataset, frames)
            whole = [frame for frame in frames.values() if frame.id not in problems]
            outcomes: dict[str, _Outcome] = {}

            def note(frame: Frame, result: _Outcome | Crashed | SourceError) -> None:
                if isinstance(result, _Outcome):
                    outcomes[frame.id] = result
                else:
                    problems[frame.id] = result.problem if isinstance(result, Crashed) else str(result)

            for frame, result in workers.map(partial(_light, illuminant_model or auto_illuminant), whole):
                note(frame, result)
            _withdraw_outdated(dataset, outcomes)
            lit = [(frames[key], outcome) for key, outcome in outcomes.items() if outcome.light]
            for (frame, _), result in workers.map(partial(_label, model), lit, "Rendering"):
                note(frame, result)
        outcomes = {key: outcomes[key] for key in frames if key not in problems}
        places = {key: place._asdict() for key, place in stored_places(dataset.decisions).items()}
        labels = [done.label | places.get(key, {}) for key, done in outcomes.items() if done.label]
        dataset.write_rows("labels", labels)
        _remove_unlisted(dataset, labels, spared=list(problems))
        named = {frames[key].name: outcome for key, outcome in outcomes.items()}
        return Rendered(
            len(labels),
            [name for name, done in named.items() if done.made],
            {name: done.assessment.reason or "" for name, done in named.items() if not done.label},
            {name: warnings for name, done in named.items() if (warnings := _warnings(done))},
            {frames[key].name: problem for key, problem in problems.items()},
            write_report(dataset),
        )


def choose_light(
    frame: Frame, estimator: bool | Estimator | None = None
) -> tuple[Assessment, tuple[float, ...] | None]:
    """A frame's marks, and the light of its label if it gets one. Only an `estimator` stores anything."""
    assessment = assess(frame)
    if assessment.illuminant or assessment.state == "skipped":
        return assessment, assessment.illuminant
    if estimator is True and frame.row["brightness"] < _BLACK_SIGMAS * frame.row["noise_read"][1] ** 0.5:
        assessment = replace(assessment, reason=f"{assessment.reason} It is too dark for gray world.")
        estimator = None
    return assessment, _automatic_illuminant(frame, estimator)


def standing_edit(frame: Frame) -> dict[str, Any] | None:
    """The photo editor's picture that is the frame's target, unless a person has set sliders since."""
    sliders, edit = latest(frame, "sliders"), latest(frame, "edit")
    return edit.value if sliders.value is None or edit.revision > sliders.revision else None


@cache
def srgb_chunks() -> dict[bytes, bytes]:
    """The PNG chunk that embeds the sRGB profile."""
    profile = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    # The profile is dated now, which would make every render of a picture a different file.
    profile[24:36] = np.array([2000, 1, 1, 0, 0, 0], ">u2").tobytes()
    return {b"iCCP": b"sRGB\0\0" + zlib.compress(profile)}


def _store_rows(dataset: DatasetFolder, frames: dict[str, Frame]) -> None:
    """A frame that was made again, by this run or by an ingest that was stopped, may have new facts."""
    rows = dataset.rows("captures")
    dataset.write_rows(
        "captures", (frames[key].row if (key := row["capture_id"]) in frames else row for row in rows)
    )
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


def _remove_unlisted(dataset: DatasetFolder, labels: list[Row], spared: list[str]) -> None:
    """The pictures of a withdrawn mark must not pass for labels. Editors' work is in another folder."""
    listed = {label[column] for label in labels for column in ("toned_path", "target_path")}
    for folder in ("toned", "targets"):
        for path in dataset.file(folder).glob("?" * 16 + ".png"):
            if f"{folder}/{path.name}" not in listed and path.stem not in spared:
                path.unlink()


def _light(estimator: bool | Estimator | None, frame: Frame) -> _Outcome | SourceError:
    try:
        return _Outcome(*choose_light(replace(frame), estimator))  # a copy, so that its pixels go afterwards
    except SourceError as error:
        return error


def _label(model: Model, item: tuple[Frame, _Outcome]) -> _Outcome | SourceError:
    frame, assessment, light = replace(item[0]), item[1].assessment, item[1].light or ()
    try:
        pictures, made = _pictures(frame, light, model)
    except SourceError as error:
        return error
    marks = {
        name: {"boxes": mark.boxes, "skip": mark.skip, "patches": list(map(asdict, assessment.patches[name]))}
        for name, mark in assessment.marks.items()
    }
    label = {
        "illuminant": list(light),
        "illuminant_by": "marks" if assessment.illuminant else "automatic",
        "annotators": assessment.annotators,
        "marks": json.dumps(marks),
        "spread_deg": assessment.spread_deg,
        "disagreement_deg": assessment.disagreement_deg,
        "srgb_from_camera": frame.matrix(light).ravel().tolist(),
        "toned_by": model.name,
    }
    return _Outcome(assessment, light, frame.row | label | pictures, made)


def _automatic_illuminant(frame: Frame, estimator: bool | Estimator | None) -> tuple[float, ...] | None:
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


def _pictures(frame: Frame, light: Light, model: Model) -> tuple[Row, bool]:
    """The label's columns about its pictures, and whether any had to be made."""
    dataset, toned = frame.dataset, None

    def receipt(stage: str, *inputs: object) -> Receipt:
        return Receipt(dataset.file(f"receipts/{frame.id}-{stage}.json"), fingerprint(*inputs), dataset.root)

    tone_receipt = receipt("toned", frame.row["frame_key"], light, model.name)
    if not (tone := tone_receipt.result()):
        tone_map = frame.tone_map(light, model.function)
        toned, small = frame.toned(light, tone_map, (0, 0, *frame.size)), frame.toned(light, tone_map)
        relative = f"toned/{frame.id}.png"
        sha256 = write_png(dataset.file(relative), toned, srgb_chunks())
        stages = [_thumbnail(frame, "balanced", frame.plain(light)), _thumbnail(frame, "toned", small)]
        tone = {"toned_path": relative, "toned_sha256": sha256, **asdict(automatic_sliders(small))}
        tone_receipt.sign(tone, [(dataset.file(relative), sha256), *stages])

    if edit := standing_edit(frame):
        target = _edited_target(frame, light, edit, receipt("target", edit["sha256"]))
        return tone | target, toned is not None
    sliders, _ = load_sliders(frame)
    columns = tone | {"target_by": "sliders" if sliders else "automatic", "target_stale": False}
    columns |= asdict(sliders) if sliders else {}
    sliders = Sliders(**{name: columns[name] for name in asdict(Sliders())})
    target_receipt = receipt("target", tone["toned_sha256"], sliders)
    if not (target := target_receipt.result()):
        toned = read_picture(dataset.file(tone["toned_path"])) if toned is None else toned
        finished, relative = finish(toned, sliders), f"targets/{frame.id}.png"
        sha256 = write_png(dataset.file(relative), finished, srgb_chunks())
        target = {"target_path": relative, "target_sha256": sha256}
        target_receipt.sign(target, [(dataset.file(relative), sha256), _thumbnail(frame, "target", finished)])
    return columns | target, toned is not None


def _edited_target(frame: Frame, light: Light, edit: dict[str, Any], receipt: Receipt) -> Row:
    path = frame.dataset.file(edit["path"])
    if not receipt.result():
        if not path.is_file() or file_checksum(path) != edit["sha256"]:
            raise SourceError(path, f"is missing or changed. Restore it, or import {edit['source']} again.")
        receipt.sign(True, [(path, edit["sha256"]), _thumbnail(frame, "target", read_picture(path))])
    turned = edit["orientation"] != frame.row["orientation"]
    stale = turned or bool(angular_error(light, edit["illuminant"]) > STALE_DEG)
    # A stale edit is no target, so that not even a plain reader of the manifest trains on it.
    return edit["sliders"] | {
        "target_path": None if stale else edit["path"],
        "target_sha256": None if stale else edit["sha256"],
        "target_by": "editor",
        "target_stale": stale,
        "stale_path": edit["path"] if stale else None,
    }


def _thumbnail(frame: Frame, stage: str, picture: NDArray) -> tuple[Path, str]:
    step = max(1, max(picture.shape) // (3 * THUMBNAIL_PX))
    small = eight_bit(shrink(np.ascontiguousarray(picture[::step, ::step]), THUMBNAIL_PX))
    path = frame.preview_path(f"{stage}.jpg")
    return path, write_atomic(path, encode_jpeg(small))
