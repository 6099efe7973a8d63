"""Check that a dataset is whole and sound. Nothing is written, and no camera file is needed."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np

from ispw_tools.curate.applying import misplaced
from ispw_tools.curate.batching import expect_batches, map_batches
from ispw_tools.curate.file_faults import Checked, check_pictures, check_side_files
from ispw_tools.curate.leaks import shared_sources, twins
from ispw_tools.curate.pictures import ID_COLUMNS
from ispw_tools.curate.row_faults import format_faults, row_faults
from ispw_tools.curate.rulings import pending_changes
from ispw_tools.dataset.columns import flags
from ispw_tools.dataset.folder import DatasetFolder, open_dataset
from ispw_tools.dataset.splits import stored_places
from ispw_tools.errors import IspwError
from ispw_tools.jobs import Workers

FaultKind = Literal["manifest", "row", "file", "decisions", "leak"]
_CAPTURE_COLUMNS = (
    "capture_id",
    "status",
    "raw_source",
    "cfa",
    "scene",
    "split",
    "raw_sha256",
    "target_sha256",
)
_HASHED_CROPS, _DECODED_CROPS, _FRAMES = 512, 64, 1
"""How many make a batch."""


@dataclass(frozen=True)
class Fault:
    kind: FaultKind
    message: str
    """Names the file or the sample, the cause and the remedy."""


@dataclass
class Verified:
    samples: int = 0
    files: int = 0
    faults: list[Fault] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What could not be checked, and what is no fault but should be known."""

    def add(self, kind: FaultKind, messages: Iterable[str]) -> None:
        self.faults += [Fault(kind, message) for message in messages]

    def add_files(self, checked: Checked) -> None:
        self.files += checked.files
        self.add("file", checked.faults)


def verify_dataset(dataset: str | Path, *, jobs: int | None = None, progress: bool = True) -> Verified:
    """Check the manifests' schemas and rows, each picture's checksum and size, the decisions, and leaks.

    One fault hides no other, but that the rows of a manifest that cannot be read are not checked.
    """
    folder, result, sound = open_dataset(dataset), Verified(), []
    for name in _expected_manifests(folder):
        result.add("manifest", faults := format_faults(folder.manifest(name), progress))
        sound += [] if faults else [name]
    captures = None
    if "captures" in sound:
        captures = {row["capture_id"]: row for row in folder.rows("captures", _CAPTURE_COLUMNS)}
        result.add("leak", shared_sources(captures.values()))
    with Workers(jobs, progress=progress) as workers:
        if "crops" in sound:
            expect_batches(check_pictures, len(folder.manifest("crops")), _HASHED_CROPS, workers)
        for name in sound:
            result.add("row", row_faults(folder.manifest(name), captures, progress))
            result.add_files(check_side_files(folder, name))
            result.samples += _samples(folder, name)
        _check_pictures(folder, sound, workers, result)
    if folder.decisions.path.exists():
        result.add("decisions", _decision_faults(folder, sound, progress))
    elif result.samples and not folder.imported:
        lost = f"{folder.decisions.path} is missing, with the splits and people's work. Restore it."
        result.add("decisions", [lost])
    result.faults = list(dict.fromkeys(result.faults))  # exposures share a RAW crop
    result.notes = list(_notes(folder, sound))
    return result


def _expected_manifests(dataset: DatasetFolder) -> list[str]:
    if dataset.kind == "crops":
        return ["captures", "crops", *(["wholes"] if dataset.info["settings"].get("whole") else [])]
    if dataset.imported:
        return ["captures", "labels"]
    rendered = dataset.has("labels") or any(dataset.root.glob("toned/*.png"))
    return ["captures", "frames", *(["labels"] if rendered else [])]


def _samples(dataset: DatasetFolder, manifest: str) -> int:
    if manifest == "crops":
        return int(flags(dataset.table("crops", ["kept"])["kept"]).sum())
    return len(dataset.manifest(manifest)) if manifest in ID_COLUMNS else 0


def _check_pictures(dataset: DatasetFolder, sound: list[str], workers: Workers, result: Verified) -> None:
    if not (linked := dataset.file("")).is_dir():
        result.add("file", [f"{linked}, which holds the pictures, is gone. Run `ispw-tools relink`."])
        return
    crops = _DECODED_CROPS if dataset.imported else _HASHED_CROPS
    for name in filter(ID_COLUMNS.__contains__, sound):
        check, rows = partial(check_pictures, dataset, name), range(len(dataset.manifest(name)))
        batches = map_batches(check, rows, crops if name == "crops" else _FRAMES, workers, f"Checking {name}")
        for checked, _ in batches:
            result.add_files(checked)
        if batches:
            result.add("leak", twins(dataset, name, np.concatenate([digests for _, digests in batches])))
    if "frames" in sound:  # the denoised mosaics that no label names
        labelled = (
            {row["capture_id"] for row in dataset.rows("labels", ["capture_id"])} if "labels" in sound else ()
        )
        frames = enumerate(dataset.rows("frames", ["capture_id"]))
        others = [number for number, row in frames if row["capture_id"] not in labelled]
        check = partial(check_pictures, dataset, "frames")
        for checked, _ in map_batches(check, others, _FRAMES, workers, "Checking frames"):
            result.add_files(checked)


def _decision_faults(dataset: DatasetFolder, sound: list[str], progress: bool) -> list[str]:
    try:
        places = stored_places(dataset.decisions)
        behind = {name: misplaced(dataset, name, places) for name in sound if name not in ("crops", "frames")}
        behind["crops"] = pending_changes(dataset, progress=progress).rows if "crops" in sound else 0
    except IspwError as error:
        return [str(error)]
    remedy = "Run `ispw-tools filter`" if dataset.kind == "crops" else "Run the last `ispw-tools split` again"
    return [
        f"{manifest}: {count:,} of its rows disagree with the limits, reviews or splits decided. {remedy}."
        for manifest, count in behind.items()
        if count
    ]


def _notes(dataset: DatasetFolder, sound: list[str]) -> Iterator[str]:
    if dataset.imported:
        yield "An import has no checksums, so each picture was decoded instead."
        if "captures" in sound and not len(dataset.manifest("captures")):
            yield "Its scenes are unknown, so only identical RAWs were sought as leaks."
    if dataset.kind == "night" and "labels" not in _expected_manifests(dataset):
        yield "It has no labels yet. Mark its frames, then run `ispw-tools night render`."
    if "labels" in sound and (stale := flags(dataset.table("labels", ["target_stale"])[0]).sum()):
        yield f"Edited targets that are stale, and neither trained on nor exported: {stale:,}."
