"""Which samples are read. The amount of work is bounded, never the time, so every machine reads the same."""

import json
import math
from collections.abc import Iterable
from dataclasses import dataclass
from importlib.resources import files
from itertools import groupby, islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ispw_tools.benchmark.samples import Sample, samples_of
from ispw_tools.dataset.folder import DatasetFolder, Row
from ispw_tools.dataset.usable import sample_manifest, usable_batches
from ispw_tools.errors import UsageError
from ispw_tools.night.frames import Frame

_LEAST_CROPS, _MOST_CROPS = 4, 96
# Work is counted in the megapixels of samples that take as long to check.
_MOST_WORK_MP, _SHOT_MP, _BRACKET_MP = 3000, 0.3, 4


@dataclass(frozen=True)
class Shot:
    """What is judged as one: a capture at one exposure, a night frame, or a crop whose capture is unknown."""

    capture: str
    name: str
    """What its owner calls it: the RAW's source, where that is known."""
    ev: float
    samples: list[Sample]
    may_exceed_white: bool = False
    """It is of a released dataset whose values are known to pass its white level."""
    toned_preview: Path | None = None
    """A night frame before its sliders or its editor, small."""
    colour_profile: str | None = None
    """A night frame's, as JSON."""

    @property
    def camera(self) -> Row:
        return self.samples[0].camera

    @property
    def is_frame(self) -> bool:
        return self.samples[0].is_frame

    @property
    def work_mp(self) -> float:
        """About how long it takes to check."""
        first = self.samples[0]
        width, height = (first.row.get(side) or first.row.get("size") for side in ("width", "height"))
        # No size is recorded for an imported crop that is not square. A mosaic takes about a byte a pixel.
        pixels = width * height if width else first.raw.stat().st_size if first.raw.is_file() else 0
        bracketed = len(self.camera.get("bracket_evs") or ()) >= 3
        return _SHOT_MP + _BRACKET_MP * bracketed + len(self.samples) * pixels / 1e6


@dataclass(frozen=True)
class Selection:
    """`shots` come in a seeded random order of captures."""

    shots: list[Shot]
    captures: int
    samples: int
    """Both counts are of the whole dataset."""


def select(dataset: DatasetFolder, most_samples: int = 6000, thorough: bool = False) -> Selection:
    """Share `most_samples` evenly among the captures of every split.

    Captures past a fixed amount of work are left out, unless `thorough`.
    """
    manifest = sample_manifest(dataset, whole=False)
    keys = ["capture_id", "ev"] if manifest == "crops" else ["capture_id"]
    batches = [batch.select(keys) for batch in usable_batches(dataset, manifest)]
    if not sum(map(len, batches)):
        kind = "kept crops" if manifest == "crops" else "usable frames"
        raise UsageError(f"{dataset.root} has no {kind}. Its report says why.")
    table = pa.Table.from_batches(batches)
    most_mp = math.inf if thorough else _MOST_WORK_MP
    groups, captures = _grouped(table, most_samples, most_mp / _SHOT_MP)
    rows = _rows_at(np.concatenate(groups), usable_batches(dataset, manifest))
    samples = iter(samples_of(dataset, manifest, rows))
    candidates = _shots(dataset, [list(islice(samples, len(group))) for group in groups])
    shots: list[Shot] = []
    for _, capture in groupby(candidates, lambda shot: shot.capture):
        exposures = list(capture)
        most_mp -= sum(shot.work_mp for shot in exposures)
        if shots and most_mp < 0:
            break
        shots += exposures
    return Selection(shots, captures, len(table))


def _grouped(table: pa.Table, most_samples: int, most_captures: float) -> tuple[list[NDArray], int]:
    """The chosen rows of each capture at each exposure, and how many captures there are."""
    ids = table["capture_id"]
    known = pc.index_in(ids, pc.unique(ids), skip_nulls=True).fill_null(-1).to_numpy()
    # A crop whose capture is unknown stands for one.
    numbers = np.unique(np.where(known < 0, len(ids) + np.arange(len(ids)), known), return_inverse=True)[1]
    evs = np.nan_to_num(table["ev"].to_numpy()) if "ev" in table.column_names else np.zeros(len(table))
    places = np.random.default_rng(0).permutation(numbers.max() + 1)[numbers]
    order = np.lexsort((evs, places))
    groups = np.split(order, 1 + np.flatnonzero((np.diff(places[order]) != 0) | (np.diff(evs[order]) != 0)))
    quota = int(np.clip(most_samples // len(groups), _LEAST_CROPS, _MOST_CROPS))
    return [
        rows[np.linspace(0, len(rows) - 1, min(quota, len(rows))).round().astype(int)]
        for rows in groups
        if places[rows[0]] < most_captures
    ], int(numbers.max()) + 1


def _rows_at(numbers: NDArray, batches: Iterable[pa.RecordBatch]) -> list[Row]:
    """The rows of these numbers, in this order, without holding the others."""
    rows: dict[int, Row] = {}
    start = 0
    for batch in batches:
        inside = numbers[(start <= numbers) & (numbers < start + len(batch))]
        rows.update(zip(inside.tolist(), batch.take(inside - start).to_pylist(), strict=True))
        start += len(batch)
    return [rows[number] for number in numbers.tolist()]


def _shots(dataset: DatasetFolder, groups: list[list[Sample]]) -> list[Shot]:
    layout = files("ispw_tools.manifests") / f"layout-{dataset.info.get('imported', {}).get('layout')}.json"
    may_exceed_white = layout.is_file() and json.loads(layout.read_bytes()).get("may_exceed_white", False)
    frames = dataset.rows("frames", ["capture_id", "colour_profile"]) if dataset.has("frames") else []
    profiles = {row["capture_id"]: row["colour_profile"] for row in frames}
    shots = []
    for samples in groups:
        capture, row = samples[0].capture, samples[0].row
        name = samples[0].camera.get("raw_source") or row["capture_id"] or row["raw_path"]
        toned = Frame(dataset, row).preview_path("toned.jpg") if row.get("toned_path") else None
        ev = row.get("ev") or 0.0
        shots.append(Shot(capture, name, ev, samples, may_exceed_white, toned, profiles.get(capture)))
    return shots
