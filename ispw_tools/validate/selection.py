"""Which samples are read: all of a small dataset, and an even share of each capture of a large one."""

import json
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ispw_tools.benchmark.samples import Sample
from ispw_tools.dataset.folder import LINKED, DatasetFolder, Row
from ispw_tools.errors import DatasetError, UsageError
from ispw_tools.night.frames import Frame

_CROP_COLUMNS = (
    *("crop_id", "capture_id", "x", "y", "ev", "kept", "split"),
    *("raw_path", "target_path", "mask_path"),
)
_LEAST_CROPS, _MOST_CROPS = 4, 96


@dataclass(frozen=True)
class Shot:
    """What is judged as one: a capture at one exposure, a night frame, or a crop whose capture is unknown."""

    capture: str
    name: str
    """What its owner calls it: the RAW's source, where that is known."""
    ev: float
    samples: list[Sample]
    toned_preview: Path | None = None
    """A night frame before its sliders or its editor, small."""

    @property
    def camera(self) -> Row:
        return self.samples[0].camera

    @property
    def is_frame(self) -> bool:
        return self.samples[0].is_frame


@dataclass(frozen=True)
class Selection:
    """`shots` come in a seeded random order of captures, so that stopping early leaves a fair sample."""

    shots: list[Shot]
    captures: int
    samples: int
    """Both counts are of the whole dataset."""


def select(dataset: DatasetFolder, most_samples: int) -> Selection:
    """Choose about `most_samples` of the kept crops or labelled frames, from every split."""
    if (linked := dataset.info["sources"].get(LINKED)) and not Path(linked).is_dir():
        raise DatasetError(f"{dataset.root} reads its pictures from {linked}, which is gone. Run relink.")
    manifest, table = _usable(dataset)
    keys = pc.coalesce(table["capture_id"], table["crop_id"]) if manifest == "crops" else table["capture_id"]
    numbers = pc.index_in(keys, pc.unique(keys)).to_numpy()
    evs = np.nan_to_num(table["ev"].to_numpy()) if manifest == "crops" else np.zeros(len(table))
    places = np.random.default_rng(0).permutation(numbers.max() + 1)[numbers]
    order = np.lexsort((evs, places))
    starts = np.flatnonzero((np.diff(places[order], prepend=-1) != 0) | (np.diff(evs[order], prepend=0) != 0))
    quota = int(np.clip(most_samples // len(starts), _LEAST_CROPS, _MOST_CROPS))

    cameras = {row["capture_id"]: row for row in dataset.rows("captures")}
    if dataset.has("frames"):
        for row in dataset.rows("frames", ["capture_id", "colour_profile"]):
            cameras[row["capture_id"]] = cameras.get(row["capture_id"], {}) | row
    imported = _imported(dataset)
    groups, count = [], 0
    for start, end in zip(starts, [*starts[1:], len(order)], strict=True):
        if count >= most_samples:
            break
        groups.append(order[np.linspace(start, end - 1, min(quota, end - start)).round().astype(int)])
        count += len(groups[-1])
    rows = iter(table.take(np.concatenate(groups)).to_pylist())
    shots = [_shot(dataset, manifest, [next(rows) for _ in group], cameras, imported) for group in groups]
    return Selection(shots, int(numbers.max()) + 1, len(table))


def _usable(dataset: DatasetFolder) -> tuple[str, pa.Table]:
    if dataset.kind == "crops":
        manifest, table = "crops", dataset.table("crops", _CROP_COLUMNS).filter(pc.field("kept"))
        remedy = "kept crops. Its report says why"
    else:
        manifest, table = "labels", dataset.table("labels") if dataset.has("labels") else []
        remedy = "labels yet. Mark its frames, then run `ispw-tools night render`"
    if not len(table):
        raise UsageError(f"{dataset.root} has no {remedy}.")
    return manifest, table


def _imported(dataset: DatasetFolder) -> Row:
    """What holds for every sample of an imported dataset."""
    facts = dataset.info.get("imported", {})
    layout = files("ispw_tools.manifests") / f"layout-{facts.get('layout')}.json"
    return facts | {
        "may_exceed_white": layout.is_file() and json.loads(layout.read_bytes()).get("may_exceed_white")
    }


def _shot(
    dataset: DatasetFolder, manifest: str, rows: list[Row], cameras: dict[str, Row], imported: Row
) -> Shot:
    first = rows[0]
    camera = imported | cameras.get(first["capture_id"], {})
    if manifest == "labels":
        camera |= first
    samples = []
    for row in rows:
        raw = row.get("raw_path") or row["denoised_path"] or row["camera_rgb_path"]
        target = None if row.get("target_stale") else row["target_path"]
        paths = (path and dataset.file(path) for path in (target, row.get("mask_path")))
        samples.append(Sample(raw, manifest, row, camera, dataset.file(raw), *paths))
    name = camera.get("raw_source") or first["capture_id"] or first["raw_path"]
    toned = Frame(dataset, first).preview_path("toned.jpg") if first.get("toned_path") else None
    return Shot(samples[0].capture, name, first.get("ev") or 0.0, samples, toned)
