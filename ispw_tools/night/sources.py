"""Match a RAW folder to the frames of an earlier ingest, so that people's work stays with its frame."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from ispw_tools.camera.raw import read_raw
from ispw_tools.camera.records import MosaicDefaults, Raw
from ispw_tools.dataset.files import checksum
from ispw_tools.dataset.folder import DatasetFolder, located
from ispw_tools.errors import UsageError
from ispw_tools.jobs import Workers
from ispw_tools.night.frames import Frame
from ispw_tools.night.workers import attempt
from ispw_tools.survey.shots import Shot


def mosaic_checksum(raw: Raw) -> str:
    return checksum(raw.mosaic_dn.tobytes())


def recognise(
    dataset: DatasetFolder,
    raw_dir: Path,
    shots: list[Shot],
    earlier: Mapping[str, Frame],
    defaults: MosaicDefaults,
    workers: Workers,
) -> list[Shot]:
    """The shots, in which a file that was saved anew with the same sensor values has its frame's id.

    Lightroom and geotaggers write into DNG files, which changes the id that their content gives them.
    """
    present = {shot.id for shot in shots}
    # Recorded as decisions, since the marks are found by them.
    ids = {new: old for new, old in dataset.decisions.values("rewritten").items() if new in present}
    found = present | set(ids.values())
    lost = {frame.row["mosaic_sha256"]: key for key, frame in earlier.items() if key not in found}
    strangers = [shot for shot in shots if not (shot.problem or shot.id in earlier or shot.id in ids)]
    if lost:
        # Preparing a file that cannot be read will name the cause.
        read, _ = attempt(
            workers, partial(_read_checksum, raw_dir, defaults), strangers, "Comparing new files"
        )
        if fresh := {shot.id: lost[sha256] for shot, sha256 in read if sha256 in lost}:
            dataset.decisions.record("rewritten", fresh)
            ids |= fresh
    heirs = {old: new for new, old in sorted(ids.items()) if old not in present}
    ids = {new: old for old, new in heirs.items()}
    return [replace(shot, id=ids.get(shot.id, shot.id)) for shot in shots]


def adopt_folder(dataset: DatasetFolder, raw_dir: Path, gone: list[Frame], frames: int) -> None:
    """The RAW folder may move, but another shoot, or a part of this one, must not take a dataset over.

    `gone` are those of the dataset's `frames` that `raw_dir` lacks.
    """
    sources, before = located({"raw": raw_dir}), dataset.info["sources"]["raw"]
    remedy = "Choose a new folder with -o, or put all the frames under one folder and ingest that."
    if gone and len(gone) == frames:
        raise UsageError(
            f"{dataset.root} was made from other files, in {before}: {raw_dir} holds none of its frames. "
            + remedy
        )
    left = [frame.name for frame in gone if dataset.source("raw", frame.name).exists()]
    if left and sources != dataset.info["sources"]:
        raise UsageError(
            f"{dataset.root} was made from {before}, and {raw_dir} lacks {len(left)} of its frames, such "
            f"as {left[0]}. {remedy}"
        )
    dataset.update(sources=sources)


def _read_checksum(raw_dir: Path, defaults: MosaicDefaults, shot: Shot) -> str:
    return mosaic_checksum(read_raw(raw_dir / shot.name, defaults))
