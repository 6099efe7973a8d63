"""Turn a plan into a dataset: place the captures in splits, build each, and write the manifests."""

import shutil
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

from ispw_tools.camera.folders import phone_jpeg
from ispw_tools.crops.captures import Capture
from ispw_tools.crops.request import Request
from ispw_tools.crops.settings import Limits
from ispw_tools.crops.worker import Job, build_capture, read_part
from ispw_tools.dataset.decisions import REVIEW
from ispw_tools.dataset.files import file_checksum, fingerprint, write_atomic
from ispw_tools.dataset.folder import DatasetFolder, Row, located
from ispw_tools.dataset.splits import CROP_SHARES, HELD_OUT
from ispw_tools.errors import DatasetError, UsageError
from ispw_tools.jobs import Crashed
from ispw_tools.survey.scenes import place_captures
from ispw_tools.survey.shots import Survey

_METHOD = 4
"""Raise it when alignment changes its results, so that captures built before are built again."""


def assemble(
    dataset: DatasetFolder, survey: Survey, request: Request, captures: list[Capture], limits: Limits
) -> None:
    _refuse_another_shoot(dataset, captures)
    sources = located({"raw": request.raw_dir, "dslr": request.dslr_dir})
    dataset.update(sources=sources, settings=request.stored_settings() | {"limits": vars(limits)}, built=None)
    faces = {capture.id: capture.bracket.face for capture in captures if capture.targets and capture.bracket}
    places = place_captures(survey, faces, dataset.decisions, CROP_SHARES)
    extras: dict[str, Row] = defaultdict(dict, {key: place._asdict() for key, place in places.items()})

    by_id = {capture.id: capture for capture in captures}
    jobs = _jobs(dataset, survey, request, captures, limits, extras)
    for job, failure in survey.workers.map(build_capture, jobs, "Aligning and cutting"):
        capture = by_id[job.capture["capture_id"]]
        if failure:
            pair = f"{job.capture['raw_source']} or its photo {job.capture['target_source']}"
            culprit = pair if isinstance(failure, Crashed) else failure.path.name
            capture.refuse("unreadable", "unreadable", f"{culprit}: {failure.problem}")
        else:
            extras[capture.id]["folder"] = job.capture["folder"]

    folders = [extras[capture.id]["folder"] for capture in captures if "folder" in extras[capture.id]]
    dataset.write_rows("crops", (row for folder in folders for row in read_part(dataset, folder)["crops"]))
    if request.settings.whole:
        dataset.write_rows(
            "wholes", (row for folder in folders for row in read_part(dataset, folder)["wholes"])
        )
    else:
        dataset.manifest_path("wholes").unlink(missing_ok=True)
    dataset.write_rows("captures", (_capture_row(dataset, survey, c, extras[c.id]) for c in captures))
    _remove_stale(dataset, captures, folders)


def _remove_stale(dataset: DatasetFolder, captures: list[Capture], folders: list[str]) -> None:
    """While a source cannot be read, its old crops may be all that is left of it, so they stay."""
    rebuilt = {folder.partition("-")[0] for folder in folders}
    all_read = all(capture.status != "unreadable" for capture in captures)
    for stale in {f"crops/{path.name}" for path in dataset.root.glob("crops/*/")} - set(folders):
        if all_read or stale.partition("-")[0] in rebuilt:
            shutil.rmtree(dataset.root / stale)
    shown = {f"{capture.id}.jpg" for capture in captures}
    for preview in dataset.root.glob("previews/*"):
        if preview.name not in shown:
            preview.unlink()


def _refuse_another_shoot(dataset: DatasetFolder, captures: list[Capture]) -> None:
    """Building would drop the old captures, whose card may have been wiped since."""
    frames = [frame for capture in captures if capture.bracket for frame in capture.bracket.frames]
    hashes = {"raw_sha256": [capture.raw for capture in captures if capture.raw], "target_sha256": frames}
    with suppress(DatasetError):  # no manifest yet, or a damaged one that this build mends
        built = [row for row in dataset.rows("captures", [*hashes, "folder"]) if row["folder"]]
        for column, shots in hashes.items():
            if built and {row[column] for row in built}.isdisjoint(shot.sha256 for shot in shots):
                files = "RAW files" if column == "raw_sha256" else "photos"
                raise UsageError(
                    f"{dataset.root} holds another shoot: none of its {files} is in the folder given, so all "
                    "its crops would go. Check the folders, or choose a new one with -o."
                )


def _jobs(
    dataset: DatasetFolder,
    survey: Survey,
    request: Request,
    captures: list[Capture],
    limits: Limits,
    extras: dict[str, Row],
) -> Iterator[Job]:
    reviews: dict[str, dict[str, bool]] = defaultdict(dict)
    for key, kept in dataset.decisions.values(REVIEW).items():
        reviews[key.partition("_")[0]][key] = kept
    for capture in captures:
        if not (capture.raw and capture.targets):
            continue
        jpeg = phone_jpeg(request.raw_dir / capture.raw.name) if request.settings.phone_srgb else None
        exposures = [(target.photo.version, target.label) for target in capture.targets]
        key = fingerprint(
            _METHOD, request.settings, capture.raw.version, exposures, jpeg and file_checksum(jpeg)
        )
        row = capture.row() | extras[capture.id] | {"folder": f"crops/{capture.id}-{key[:8]}"}
        look = survey.look(capture.raw)
        yield Job(dataset, row, capture.targets, request.settings, limits, reviews[capture.id], look, jpeg)


def _capture_row(dataset: DatasetFolder, survey: Survey, capture: Capture, extras: Row) -> Row:
    if "folder" in extras:
        part = read_part(dataset, extras["folder"])
        extras = extras | part["capture"]
        if extras["split"] == HELD_OUT:
            detail = (
                "It shows scenes of two splits, so it is in neither. `ispw-tools split` can deal them anew."
            )
            capture.refuse("rejected", "bridges_splits", detail)
        elif not part["crops"]:
            capture.refuse(
                "rejected", "low_overlap", "No crop fits in the shared view. Try a smaller --size."
            )
    shown = capture.raw or (capture.bracket.face if capture.bracket else None)
    if shown and not shown.problem:
        extras = extras | {"preview_path": f"previews/{capture.id}.jpg"}
        write_atomic(dataset.root / extras["preview_path"], survey.look(shown).preview())
    return capture.row() | extras
