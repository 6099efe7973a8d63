"""From a folder of night RAW files to denoised mosaics and previews that are ready to be marked."""

from dataclasses import dataclass
from pathlib import Path

from ispw_tools.camera.folders import find_raws
from ispw_tools.camera.records import MosaicDefaults
from ispw_tools.dataset.folder import DatasetFolder, Row, building
from ispw_tools.dataset.splits import NIGHT_SHARES
from ispw_tools.errors import UsageError
from ispw_tools.night.frames import Frame, load_frames
from ispw_tools.night.plugins import Choice, choose_model
from ispw_tools.night.preparing import frame_receipt, prepare_frames
from ispw_tools.night.receipts import sweep
from ispw_tools.night.report import write_report
from ispw_tools.night.sources import adopt_folder, recognise
from ispw_tools.night.workers import frame_workers
from ispw_tools.survey.scenes import place_captures
from ispw_tools.survey.shots import Shot, Survey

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

    `denoiser` is "shipped", "none", an .onnx file or a function (see `plugins.Choice`). `cfa`, `black`
    and `white` describe bare mosaics that have no JSON. The dataset keeps each of the four until another is
    given. A rerun does only what is new, changed or missing, and keeps all decisions. A frame leaves when its
    file is gone, but stays if that is only damaged.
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
        made, failed = prepare_frames(readable, workers, model)
        problems |= failed
        for key, problem in problems.items():
            rows[key] |= {"status": "unreadable", "reason": "unreadable", "detail": problem}
        usable = {shot.id: shot for shot in shots if shot.id not in problems}
        for frame in absent:
            if frame.name in unreadable and frame_receipt(frame, model).result():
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
            write_report(dataset, progress),
        )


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
