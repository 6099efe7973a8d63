"""Faults in a manifest: in its file, its columns and its rows."""

import math
from collections.abc import Iterator, Mapping

import pyarrow as pa

from ispw_tools.curate.pictures import ID_COLUMNS
from ispw_tools.dataset.columns import numbers, take
from ispw_tools.dataset.folder import Row
from ispw_tools.dataset.manifest import Manifest
from ispw_tools.dataset.splits import HELD_OUT
from ispw_tools.dataset.summary import SPLITS
from ispw_tools.errors import DatasetError
from ispw_tools.isp.mosaic import PATTERNS, red_xy

_REMEDY = "Build the dataset again."
_RED_XY = {cfa: red_xy(cfa) for cfa in PATTERNS}
_COLUMNS = {
    *ID_COLUMNS.values(),
    *("kept", "reason", "split", "x", "y", "illuminant"),
    *("raw_path", "target_path", "denoised_path", "camera_rgb_path"),
}


def format_faults(manifest: Manifest, progress: bool) -> list[str]:
    """What keeps a manifest from being read as its schema says."""
    gaps = set()
    try:
        for batch in manifest.batches(None, "Reading", progress):
            batch.validate(full=True)
            gaps |= {
                name for name, column in zip(batch.schema.names, batch, strict=True) if column.null_count
            }
        with manifest.opened() as file:
            found = file.schema_arrow
    except DatasetError as error:
        return [str(error)]
    except pa.ArrowException as error:
        return [f"{manifest.path} is damaged ({error}). {_REMEDY}"]
    faults = []
    for column in manifest.schema:
        if column.name not in found.names:
            faults.append(f"lacks the column {column.name}")
        elif (kind := found.field(column.name).type) != column.type:
            faults.append(f"has {kind} in {column.name}, not {column.type}")
        elif column.name in gaps and not column.nullable:
            faults.append(f"has empty cells in {column.name}")
    return [f"{manifest.path} {fault}. {_REMEDY}" for fault in faults]


def row_faults(manifest: Manifest, captures: Mapping[str, Row] | None, progress: bool) -> Iterator[str]:
    """Of a manifest whose format is sound. `captures` is None if theirs is not."""
    name = manifest.path.stem
    key = ID_COLUMNS.get(name, "capture_id")
    with manifest.opened() as file:
        counts = file.read([key])[key].value_counts()
    for doubled in take(counts.field("values"), (numbers(counts.field("counts")) > 1).nonzero()[0]):
        yield f"{manifest.path} has {doubled} more than once. {_REMEDY}"
    if name not in ID_COLUMNS:
        return
    seen = set()
    for batch in manifest.batches(sorted(_COLUMNS & set(manifest.schema.names)), "Checking rows", progress):
        for row in batch.to_pylist():
            seen.add(row["capture_id"])
            yield from (f"{name}: {row[key]} {fault}. {_REMEDY}" for fault in _faults(name, row, captures))
    for capture_id, capture in (captures or {}).items():
        if name == "crops" and capture["status"] == "paired" and capture_id not in seen:
            yield f"crops: {capture['raw_source'] or capture_id} has no rows. {_REMEDY}"


def _faults(manifest: str, row: Row, captures: Mapping[str, Row] | None) -> Iterator[str]:
    kept = row.get("kept", True)
    if manifest == "crops" and kept == bool(row["reason"]):
        yield f"is kept although it is {row['reason']}" if kept else "is rejected without a reason"
    if kept and row["split"] not in (*SPLITS, *[HELD_OUT] * (manifest != "crops")):
        yield f"is in {row['split'] or 'no split'}, not in train, val or test"
    if manifest == "labels":
        light = row["illuminant"]
        if light is not None and not (len(light) == 3 and all(0 < (one or 0) < math.inf for one in light)):
            yield f"has the illuminant {light}, which is not three positive numbers"
        if not (row["denoised_path"] or row["camera_rgb_path"]):
            yield "names no RAW picture"
    elif kept and not (row["raw_path"] and row["target_path"]):
        yield "is kept but lacks a RAW or a target"
    if captures is None or not row["capture_id"]:
        return
    if not (capture := captures.get(row["capture_id"])):
        yield f"is of the capture {row['capture_id']}, which has no row"
    elif kept and capture["split"] != row["split"]:
        yield f"is in {row['split']}, but its capture is in {capture['split']}, which leaks"
    elif row.get("x") is not None and (row["x"] % 2, row["y"] % 2) != _RED_XY.get(capture["cfa"]):
        yield "does not start on red"
