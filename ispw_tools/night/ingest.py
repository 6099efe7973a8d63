"""From a folder of night RAW files to denoised mosaics and previews that are ready to be marked."""

import io
import json
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from loky import cpu_count
from numpy.typing import NDArray

from ispw_tools.align.features import shrink
from ispw_tools.camera.folders import find_raws
from ispw_tools.camera.raw import read_raw
from ispw_tools.camera.records import MosaicDefaults, Raw
from ispw_tools.dataset.files import PARTIAL_SUFFIX, file_checksum, fingerprint, write_atomic
from ispw_tools.dataset.folder import DatasetFolder, Row, building
from ispw_tools.dataset.pictures import encode_jpeg, write_png
from ispw_tools.dataset.splits import NIGHT_SHARES
from ispw_tools.errors import SourceError, UsageError
from ispw_tools.isp.colour import gray_world
from ispw_tools.jobs import Crashed, Workers
from ispw_tools.night.denoise import denoise_raw
from ispw_tools.night.frames import THUMBNAIL_PX, Frame, load_frames, whole_planes
from ispw_tools.night.plugins import Choice, Model, choose_model
from ispw_tools.night.receipts import Receipt
from ispw_tools.night.report import write_report
from ispw_tools.night.sources import adopt_folder, mosaic_checksum, recognise
from ispw_tools.survey.scenes import place_captures
from ispw_tools.survey.shots import Shot, Survey

_DETAIL_PX = 240
_NO_MATRIX = "has no colour matrix, so its colours will be pale. Add color_matrix_1 to its JSON."
_GONE = (
    "is gone, or is now another picture, so its frame has left the dataset. Its marks and edits are kept, "
    "and count again if the file is put back."
)
_OUTLIVED = " (its frame stays as it was ingested)"


@dataclass(frozen=True)
class Ingested:
    """`problems` gives the cause and the remedy for each file that could not be used, by name.

    `warnings` names the frames that have no colour matrix, and those whose files are gone.
    """

    frames: int
    made: int
    problems: dict[str, str]
    warnings: dict[str, str]
    report: Path


def ingest_night(
    raw_dir: str | Path,
    out: str | Path,
    *,
    denoiser: Choice | None = None,
    cfa: str | None = None,
    black: float | None = None,
    white: float | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: bool = True,
) -> Ingested:
    """Denoise each RAW file under `raw_dir` into the night dataset `out`, and give it previews and a split.

    `denoiser` is "shipped", "none", an .onnx file or a function (see `plugins.Choice`). The dataset keeps
    it, and each of the `defaults`, until another is given. A rerun does only what is new, changed or missing,
    and keeps all decisions. A frame leaves when its file is gone, but stays if that is only damaged.
    """
    raw_dir = Path(raw_dir).absolute()
    given = {
        key: value for key, value in vars(MosaicDefaults(cfa, black, white)).items() if value is not None
    }
    if not (paths := find_raws(raw_dir)):
        raise UsageError(
            f"{raw_dir} holds no RAW files. Name a folder of camera RAW files, or of PNG + JSON."
        )
    with (
        building(out, "night", {"raw": raw_dir}) as dataset,
        frame_workers(len(paths), jobs, scheduler, progress) as workers,
    ):
        sweep(dataset)
        earlier = load_frames(dataset) if dataset.has("frames") else {}
        defaults = MosaicDefaults(**dataset.info["settings"].get("mosaic_defaults", {}) | given)
        survey = Survey(dataset.cache, workers)
        shots = recognise(dataset, raw_dir, survey.raws(raw_dir, paths, defaults), earlier, defaults, workers)
        rows = {shot.id: _source_row(shot) for shot in shots}
        problems = {shot.id: shot.problem for shot in shots if shot.problem}
        absent = [frame for key, frame in earlier.items() if key not in rows]
        unreadable = {rows[key]["raw_source"]: key for key in problems}
        gone = [frame for frame in absent if frame.name not in unreadable]
        adopt_folder(dataset, raw_dir, gone, len(earlier))
        model = choose_model(dataset, "denoiser", denoiser)
        dataset.update(settings=dataset.info["settings"] | {"mosaic_defaults": vars(defaults)})

        readable = [Frame(dataset, rows[shot.id]) for shot in shots if not shot.problem]
        made, failed = make_frames(readable, workers, model)
        problems |= failed
        for key, problem in problems.items():
            rows[key] |= {"status": "unreadable", "reason": "unreadable", "detail": problem}
        usable = {shot.id: shot for shot in shots if shot.id not in problems}
        for frame in absent:
            if frame.name in unreadable and _receipt(frame, model).result():
                # Its denoised mosaic may be the last good copy of the shot.
                detail = rows.pop(unreadable.pop(frame.name))["detail"] + _OUTLIVED
                rows[frame.id] = frame.row | {"detail": detail}
                shot = Shot(frame.name, frame.id, frame.row["source_version"], size=frame.stored_size)
                if survey.look(shot).path.exists():  # so that new frames of its scene join its split
                    usable[frame.id] = shot
        for key, place in place_captures(survey, usable, dataset.decisions, NIGHT_SHARES).items():
            rows[key] |= {"status": "ingested", **place._asdict()}
        _write_manifests(dataset, rows)
        frames = load_frames(dataset).values()
        return Ingested(
            len(frames),
            made,
            {row["raw_source"]: row["detail"] for row in rows.values() if row.get("detail")},
            {frame.name: _GONE for frame in gone}
            | {frame.name: _NO_MATRIX for frame in frames if not frame.row["colour_profile"]},
            write_report(dataset),
        )


def frame_workers(frames: int, jobs: int | None, scheduler: str | None, progress: bool) -> Workers:
    """One worker a core, unless told; with fewer frames than that, each has several threads."""
    cores = jobs or cpu_count()
    processes = min(cores, max(frames, 1))
    return Workers(processes, scheduler, progress, threads=max(1, min(cores, cpu_count()) // processes))


def sweep(dataset: DatasetFolder) -> None:
    """Remove the halves of pictures that a killed run left. Needs the dataset's lock."""
    for folder in ("denoised", "previews", "toned", "targets"):
        for leftover in dataset.file(folder).glob(f".*{PARTIAL_SUFFIX}"):
            leftover.unlink()


def make_frames(frames: Iterable[Frame], workers: Workers, denoiser: Model) -> tuple[int, dict[str, str]]:
    """Make the files of each frame that lacks them, and complete every frame's row in place.

    Returns how many were made, and the problem of each that could not be, by id.
    """
    work = []
    for frame in frames:
        if done := _receipt(frame, denoiser).result():
            frame.row.update(done)
        else:
            work.append(frame)
    problems = {}
    for frame, result in workers.map(partial(_make_frame, denoiser), work, "Denoising"):
        if isinstance(result, Crashed | SourceError):
            problems[frame.id] = result.problem
        else:
            frame.row.update(result)
    return len(work) - len(problems), problems


def _write_manifests(dataset: DatasetFolder, rows: dict[str, Row]) -> None:
    """A label whose frame is gone or was made anew waits for the next render."""
    captures = sorted(rows.values(), key=lambda row: row["raw_source"])
    frames = {row["capture_id"]: row for row in captures if row["status"] == "ingested"}
    dataset.write_rows("captures", captures)
    dataset.write_rows("frames", frames.values())
    if dataset.has("labels"):
        standing = [
            label | {column: row[column] for column in ("raw_source", "raw_sha256", "scene", "split")}
            for label in dataset.rows("labels")
            if (row := frames.get(label["capture_id"])) and row["frame_key"] == label["frame_key"]
        ]
        dataset.write_rows("labels", standing)


def _source_row(shot: Shot) -> Row:
    return {
        "capture_id": shot.id,
        "source_version": shot.version,
        "raw_source": shot.name,
        "raw_copies": list(shot.copies),
        "raw_sha256": shot.sha256,
        "raw_camera": shot.tags.camera,
        "raw_exposure_s": shot.tags.exposure_s,
        "raw_f_number": shot.tags.f_number,
        "raw_iso": shot.tags.iso,
    }


def _receipt(frame: Frame, denoiser: Model) -> Receipt:
    key = fingerprint(frame.row["source_version"], denoiser.name)
    return Receipt(frame.dataset.file(f"receipts/{frame.id}-denoised.json"), key, frame.dataset.root)


def _make_frame(denoiser: Model, frame: Frame) -> Row | SourceError:
    dataset, receipt = frame.dataset, _receipt(frame, denoiser)
    path = dataset.source("raw", frame.name)
    try:
        raw = read_raw(path, MosaicDefaults(**dataset.info["settings"]["mosaic_defaults"]))
    except SourceError as error:
        return error
    if file_checksum(path) != frame.row["raw_sha256"]:
        return SourceError(path, "has changed since it was ingested. Run night ingest again.")
    denoised, noise = denoise_raw(raw, denoiser.function)
    relative = f"denoised/{frame.id}.png"
    row = _camera_row(raw) | {
        "capture_id": frame.id,
        "mosaic_sha256": mosaic_checksum(raw),
        "denoised_path": relative,
        "denoised_sha256": write_png(dataset.file(relative), denoised),
        "denoised_by": denoiser.name,
        "noise_shot": noise.shot.tolist(),
        "noise_read": noise.read.tolist(),
        "noise_by": noise.origin,
        "preview_path": frame.preview_path("thumbnail.jpg").relative_to(dataset.root).as_posix(),
    }
    row["frame_key"] = fingerprint(row)
    files = [(dataset.file(relative), row["denoised_sha256"])]
    for part, content in _previews(Frame(dataset, row), raw, denoised).items():
        files.append((frame.preview_path(part), write_atomic(frame.preview_path(part), content)))
    return receipt.sign(row, files)


def _camera_row(raw: Raw) -> Row:
    return {
        "width": raw.mosaic_dn.shape[1],
        "height": raw.mosaic_dn.shape[0],
        "cfa": raw.cfa,
        "black_dn": list(map(float, raw.black_dn)),
        "white_dn": float(raw.white_dn),
        "clip_dn": float(raw.clip_dn),
        "neutral": raw.neutral and list(raw.neutral),
        "orientation": raw.tags.orientation,
        "shading": raw.shading and json.dumps(raw.shading.to_dict()),
        "colour_profile": raw.colour and json.dumps(raw.colour.to_dict()),
    }


def _previews(frame: Frame, raw: Raw, denoised: NDArray[np.uint16]) -> dict[str, bytes]:
    """The frame's preview files. What they need to be drawn again is added to its row."""
    frame.hold(planes_dn=whole_planes(denoised, raw.cfa))
    halves = frame.shrunk().astype(np.float16)
    frame.hold(small=halves.astype(np.float32))
    green = frame.small[::3, ::3, 1]
    middle, bright = np.maximum(np.quantile(green, (0.5, 0.97)), 1e-4)
    dark_sigma = frame.row["noise_read"][1] ** 0.5
    frame.row["brightness"] = float(green.mean())
    frame.row["gray_world"] = list(gray_world(frame.small, 0.98 * frame.clip))
    frame.row["preview_gain"] = float(
        min(max(0.7 / bright, 0.03 / middle), 0.18 / middle, 0.2 / dark_sigma, 256)
    )
    preview, stored = frame.plain(), io.BytesIO()
    np.save(stored, halves)

    width, height = (min(side, _DETAIL_PX) for side in frame.size)
    centre = ((frame.size[0] - width) // 2, (frame.size[1] - height) // 2, width, height)
    brighten_ev = float(np.clip(np.log2(middle / max(frame.camera_rgb(centre)[..., 1].mean(), 1e-4)), -3, 3))
    after = frame.plain(box=centre, brighten_ev=brighten_ev)
    frame.hold(planes_dn=whole_planes(raw.mosaic_dn, raw.cfa))
    return {
        "small.npy": stored.getvalue(),
        "preview.jpg": encode_jpeg(preview, 90),
        "thumbnail.jpg": encode_jpeg(shrink(preview, THUMBNAIL_PX)),
        "detail.jpg": encode_jpeg(np.hstack([frame.plain(box=centre, brighten_ev=brighten_ev), after]), 90),
    }
