"""Build one capture in a folder of its own. Its `rows.json`, written last, marks it as done.

The folder is named for the sources and the settings, so old results never pass for new ones. What is
kept is judged afresh each time, so other limits, reviews or splits need no second alignment.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from ispw_tools.align.geometry import centre, magnification
from ispw_tools.camera.records import Raw
from ispw_tools.crops.aligning import Reference, align_photo, phone_reference, raw_reference
from ispw_tools.crops.captures import Target
from ispw_tools.crops.cutting import PICTURES, Cutter
from ispw_tools.crops.dense import DenseWarp
from ispw_tools.crops.judging import MEASURES, REASONS, judge, review_of
from ispw_tools.crops.settings import CropSettings, Limits
from ispw_tools.dataset.files import file_checksum, write_json
from ispw_tools.dataset.folder import DatasetFolder, Row
from ispw_tools.dataset.splits import HELD_OUT
from ispw_tools.errors import SourceError
from ispw_tools.survey.looks import Look

ROWS_FILE = "rows.json"
Part = dict[str, Any]
"""`capture`: columns for its row. `crops` and `wholes`: rows, whose `exposure` indexes the targets."""


@dataclass(frozen=True)
class Job:
    dataset: DatasetFolder
    capture: Row
    targets: list[Target]
    settings: CropSettings
    limits: Limits
    reviews: Mapping[str, bool]
    raw_look: Look
    phone_jpeg: Path | None


def read_part(dataset: DatasetFolder, folder: str) -> Part:
    return json.loads((dataset.root / folder / ROWS_FILE).read_bytes())


def build_capture(job: Job) -> SourceError | None:
    """Align the capture unless that is done, and leave exactly its kept samples' files in its folder."""
    cutter = Cutter(job.dataset, job.capture)
    folder = job.dataset.root / job.capture["folder"]
    try:
        part = _finished_part(job)
        if part:
            _settle(job, cutter, part["crops"], part["wholes"])
        else:
            part = _align(job, cutter)
    except SourceError as error:
        return error
    write_json(folder / ROWS_FILE, part)
    columns = ["flow_path", *(f"{name}_path" for name in PICTURES)]
    named = {row.get(column) for row in part["crops"] + part["wholes"] for column in columns}
    for relative in _files_in(job.dataset, job.capture["folder"]) - named:
        (job.dataset.root / relative).unlink()
    return None


def _finished_part(job: Job) -> Part | None:
    try:
        part = read_part(job.dataset, job.capture["folder"])
    except (FileNotFoundError, ValueError):  # a power cut can leave it empty
        return None
    flows = {row["flow_path"] for row in part["crops"] + part["wholes"] if row["flow_path"]}
    return part if all(job.dataset.file(flow).exists() for flow in flows) else None


def _align(job: Job, cutter: Cutter) -> Part:
    capture_id, settings = job.capture["capture_id"], job.settings
    reference = raw_reference(cutter.raw)
    from_phone = job.phone_jpeg and phone_reference(reference, job.raw_look.features(), job.phone_jpeg)
    columns = _raw_columns(cutter.raw) | {"reference": "phone_srgb" if from_phone else "raw"}
    part: Part = {"capture": columns, "crops": [], "wholes": []}
    for number, target in enumerate(job.targets):
        homography = target.match.second_from_first
        scale = magnification(homography, centre(reference.size))
        columns.setdefault("scale", scale)
        windows, warp = align_photo(
            from_phone or reference, cutter.photo(target.photo.name), homography, settings
        )
        flow_path = f"{job.capture['folder']}/flow/{target.label}.npz"
        if settings.dense:
            warp.save(job.dataset.root / flow_path)
        common = {"capture_id": capture_id, "ev": target.ev, "scale": scale, "exposure": number}
        crops = [
            {
                "crop_id": f"{capture_id}_{window['x']}_{window['y']}_{settings.size}_{target.label}",
                "flow_path": flow_path if settings.align == "flow" else None,
                **common,
                **window,
            }
            for window in windows
        ]
        wholes = []
        if settings.whole and warp.trusted.any():
            named = {"whole_id": f"{capture_id}_whole_{target.label}", "flow_path": flow_path}
            wholes.append(common | named | _shared_view(reference, warp))
        _settle(job, cutter, crops, wholes)
        part["crops"] += crops
        part["wholes"] += wholes
    return part


def _settle(job: Job, cutter: Cutter, crops: list[Row], wholes: list[Row]) -> None:
    """Judge the rows, and cut the kept ones whose files are missing or damaged."""
    held_out = job.capture["split"] == HELD_OUT
    reviewed = [review_of(job.reviews, row["crop_id"], row["capture_id"]) for row in crops]
    measures = {name: [row[name] for row in crops] for name in MEASURES}
    for row, reason in zip(crops, judge(measures, job.limits, reviewed, held_out), strict=True):
        row |= {"kept": REASONS[reason] is None, "reason": REASONS[reason]}
    missing = []
    for row in crops + wholes:
        row |= {"split": job.capture["split"], "target_source": job.targets[row["exposure"]].photo.name}
        if not row.get("kept", True):
            row |= {f"{name}_{column}": None for name in PICTURES for column in ("path", "sha256")}
        elif not _intact(job.dataset, row):
            missing.append(row)
    cutter.write(missing)


def _intact(dataset: DatasetFolder, row: Row) -> bool:
    files = {
        dataset.root / row[f"{name}_path"]: row[f"{name}_sha256"]
        for name in PICTURES
        if row.get(f"{name}_path")
    }
    return bool(files) and all(
        path.exists() and file_checksum(path) == sha256 for path, sha256 in files.items()
    )


def _files_in(dataset: DatasetFolder, folder: str) -> set[str]:
    return {f"{folder}/{path.parent.name}/{path.name}" for path in (dataset.root / folder).glob("*/*")}


def _shared_view(reference: Reference, warp: DenseWarp) -> Row:
    """The box round the trusted cells, in mosaic pixels."""
    box = np.multiply(cv2.boundingRect(warp.trusted.view(np.uint8)), warp.cell_px)
    corner = box[:2] + reference.origin_xy
    size = np.minimum(box[2:], (reference.size - corner) // 2 * 2)
    return dict(zip(("x", "y", "width", "height"), [*corner.tolist(), *size.tolist()], strict=True))


def _raw_columns(raw: Raw) -> Row:
    x, y = raw.red_xy
    green_dn = raw.mosaic_dn[y::16, 1 - x :: 16].mean()
    colour = raw.colour
    matrix = colour.srgb_from_camera(raw.neutral or colour.daylight_neutral()) if colour else None
    return {
        "cfa": raw.cfa,
        "black_dn": raw.black_dn,
        "white_dn": raw.white_dn,
        "clip_dn": raw.clip_dn,
        "neutral": raw.neutral,
        "srgb_from_camera": None if matrix is None else matrix.ravel().tolist(),
        "shading": raw.shading and json.dumps(raw.shading.to_dict()),
        "brightness": (green_dn - raw.black_dn[1]) / (raw.white_dn - raw.black_dn[1]),
    }
