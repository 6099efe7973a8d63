"""Check that a dataset is whole and sound. Nothing is written, and no camera file is needed."""

import math
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray
from tqdm import tqdm

from ispw_tools.curate.filtering import misplaced, pending_changes
from ispw_tools.curate.pictures import ID_COLUMNS, pictures_of
from ispw_tools.dataset.folder import LINKED, DatasetFolder, Row, open_dataset
from ispw_tools.dataset.pictures import read_picture
from ispw_tools.dataset.schemas import schema_of
from ispw_tools.dataset.splits import HELD_OUT, stored_places
from ispw_tools.dataset.summary import SPLITS
from ispw_tools.errors import DatasetError, IspwError
from ispw_tools.isp.mosaic import PATTERNS, pack, red_xy

_RED_XY = {cfa: red_xy(cfa) for cfa in PATTERNS}


@dataclass(frozen=True)
class Fault:
    kind: str
    """manifest, row, file, decisions or leak."""
    message: str
    """Names the file or the sample, the cause and the remedy."""


@dataclass
class Verified:
    samples: int = 0
    files: int = 0
    faults: list[Fault] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What could not be checked, and what is no fault but should be known."""

    def add(self, kind: str, message: str) -> None:
        self.faults.append(Fault(kind, message))


def verify(path: str | Path, *, jobs: int | None = None, progress: bool = False) -> Verified:
    """Check the manifests' schemas and rows, each picture's checksum and size, the decisions, and leaks.

    One fault hides no other, but that the rows of a manifest that cannot be read are not checked.
    """
    dataset, result = open_dataset(path), Verified()
    imported = LINKED in dataset.info["sources"]
    sound = [name for name in _expected_manifests(dataset, result) if _sound_manifest(dataset, name, result)]
    captures = {row["capture_id"]: row for row in dataset.rows("captures")} if "captures" in sound else None
    linked = not imported or dataset.file("").is_dir()
    if not linked:
        result.add("file", f"{dataset.file('')}, which holds the pictures, is gone. Run `ispw-tools relink`.")
    elif imported:
        result.notes.append("An import has no checksums, so each picture was decoded instead.")
    for manifest in filter(ID_COLUMNS.__contains__, sound):
        _check_rows(dataset, manifest, captures, result)
        if linked:
            with ThreadPoolExecutor(jobs) as threads:
                _check_pictures(dataset, manifest, threads, progress, result)
    for manifest in sound:
        _check_side_files(dataset, manifest, result)
    if "frames" in sound:
        _check_frames(dataset, sound, result)
    if captures is not None:
        result.faults += [Fault("leak", leak) for leak in leaks(list(captures.values()))]
        if imported and not captures:
            result.notes.append("Its scenes are unknown, so only identical RAWs were sought as leaks.")
    _check_decisions(dataset, sound, result)
    result.faults = list(dict.fromkeys(result.faults))  # exposures share a RAW crop
    return result


def leaks(captures: list[Row]) -> Iterator[str]:
    """The scenes and the source files that these rows of `captures` put in more than one split."""
    seen: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for row in captures:
        shared = {"scene": row["scene"], "RAW file": row["raw_sha256"], "photo": row["target_sha256"]}
        for what, key in shared.items():
            if key and row["split"] in SPLITS:
                seen[what, key].setdefault(row["split"], row["raw_source"] or row["capture_id"])
    for (what, _), names in seen.items():
        if len(names) > 1:
            both = " and ".join(f"{name} ({split})" for split, name in names.items())
            yield f"{both} share one {what}. Put them in one split with `ispw-tools split`."


def _expected_manifests(dataset: DatasetFolder, result: Verified) -> list[str]:
    if dataset.kind == "crops":
        return ["captures", "crops", *["wholes"] * bool(dataset.info["settings"].get("whole"))]
    if LINKED in dataset.info["sources"]:
        return ["captures", "labels"]
    if dataset.has("labels") or any(dataset.root.glob("toned/*.png")):
        return ["captures", "frames", "labels"]
    result.notes.append("It has no labels yet. Mark its frames, then run `ispw-tools night render`.")
    return ["captures", "frames"]


def _sound_manifest(dataset: DatasetFolder, manifest: str, result: Verified) -> bool:
    path, key = dataset.manifest_path(manifest), ID_COLUMNS.get(manifest, "capture_id")
    try:
        for batch in dataset.batches(manifest):
            batch.validate(full=True)
    except (DatasetError, pa.ArrowException) as error:
        result.add("manifest", str(error) if isinstance(error, DatasetError) else f"{path}: {error}")
        return False
    found, wrong = pq.read_schema(path), []
    for column in schema_of(manifest):
        if column.name not in found.names:
            wrong.append(f"lacks the column {column.name}")
        elif (kind := found.field(column.name).type) != column.type:
            wrong.append(f"has {kind} in {column.name}, not {column.type}")
        elif not column.nullable and any(b[0].null_count for b in dataset.batches(manifest, [column.name])):
            wrong.append(f"has empty cells in {column.name}")
    for fault in wrong:
        result.add("manifest", f"{path} {fault}. Build the dataset again.")
    if not wrong:
        counts = dataset.table(manifest, [key])[key].value_counts()
        for name in counts.field("values").filter(pc.greater(counts.field("counts"), 1)).to_pylist():
            result.add("row", f"{path} has {name} more than once. Build the dataset again.")
    return not wrong


def _rows(dataset: DatasetFolder, manifest: str) -> Iterator[list[Row]]:
    columns = [name for name in schema_of(manifest).names if name not in ("homography", "shading", "marks")]
    return (batch.to_pylist() for batch in dataset.batches(manifest, columns))


def _check_rows(
    dataset: DatasetFolder, manifest: str, captures: dict[str, Row] | None, result: Verified
) -> None:
    seen, stale = set(), 0
    for rows in _rows(dataset, manifest):
        for row in rows:
            seen.add(row["capture_id"])
            stale += bool(row.get("target_stale"))
            result.samples += row.get("kept", True)
            for fault in _row_faults(manifest, row, captures):
                result.add(
                    "row", f"{manifest}: {row[ID_COLUMNS[manifest]]} {fault}. Build the dataset again."
                )
    for key, capture in (captures or {}).items():
        if manifest == "crops" and capture["status"] == "paired" and key not in seen:
            result.add("row", f"crops: {capture['raw_source'] or key} has no rows. Build the dataset again.")
    if stale:
        result.notes.append(f"Edited targets that are stale, and neither trained on nor exported: {stale:,}.")


def _row_faults(manifest: str, row: Row, captures: dict[str, Row] | None) -> Iterator[str]:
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


def _check_pictures(
    dataset: DatasetFolder, manifest: str, threads: ThreadPoolExecutor, progress: bool, result: Verified
) -> None:
    digests, splits = [], []
    total = pq.read_metadata(dataset.manifest_path(manifest)).num_rows
    with tqdm(total=total, desc=f"Checking {manifest}", disable=None if progress else True, unit="") as bar:
        for rows in _rows(dataset, manifest):
            kept = [row if row.get("kept", True) else {} for row in rows]
            found = []
            for files, digest, faults in threads.map(partial(_checked, dataset, manifest), kept):
                result.files += files
                result.faults += [Fault("file", fault) for fault in faults]
                found.append(digest)
                bar.update()
            digests.append(np.array(found, np.uint64))
            splits.append(
                np.array([SPLITS.index(r["split"]) if r["split"] in SPLITS else -1 for r in rows], np.int8)
            )
    if digests:
        twins = _twins(dataset, manifest, np.concatenate(digests), np.concatenate(splits))
        result.faults += [Fault("leak", twin) for twin in twins]


def _checked(dataset: DatasetFolder, manifest: str, row: Row) -> tuple[int, int, list[str]]:
    """The number of a row's files, a digest of its RAW (0 if it has a fault), and the files' faults."""
    pictures, digest, faults = pictures_of(manifest, row) if row else {}, 0, []
    for name, picture in pictures.items():
        try:
            sha256 = picture.check(dataset)
            digest = int(sha256[:16], 16) if name == "raw" else digest
        except IspwError as error:
            faults.append(str(error))
    return len(pictures), digest, faults


def _twins(dataset: DatasetFolder, manifest: str, digests: NDArray, splits: NDArray) -> Iterator[str]:
    """RAW pictures that are in two splits. Blank ones, such as a burnt-out sky, are alike by nature."""
    numbers = np.flatnonzero((digests > 0) & (splits >= 0))
    numbers = numbers[np.lexsort((splits[numbers], digests[numbers]))]
    pairs = np.stack([numbers[:-1], numbers[1:]], axis=1)
    pairs = pairs[(np.diff(digests[pairs]) == 0)[:, 0] & (np.diff(splits[pairs]) != 0)[:, 0]]
    if not pairs.size:
        return
    rows: dict[int, Row] = {}
    start = 0
    for batch in dataset.batches(manifest):
        inside = pairs[(pairs >= start) & (pairs < start + len(batch))]
        rows |= dict(zip(inside.tolist(), batch.take(inside - start).to_pylist(), strict=True))
        start += len(batch)
    for pair in pairs.tolist():
        named = {rows[number]["split"]: pictures_of(manifest, rows[number])["raw"].path for number in pair}
        picture = read_picture(dataset.file(min(named.values())))
        if np.ptp(pack(picture, "RGGB") if picture.ndim == 2 else picture.T, axis=(1, 2)).any():
            both = " and ".join(f"{path} ({split})" for split, path in named.items())
            yield f"{both} are the same picture. Reject one, or put them in one split."


def _check_side_files(dataset: DatasetFolder, manifest: str, result: Verified) -> None:
    """Flows and previews have no checksums, and need only be there."""
    named: dict[str, None] = {}
    for column in filter(schema_of(manifest).names.__contains__, ("flow_path", "preview_path")):
        for batch in dataset.batches(manifest, [column]):
            named |= dict.fromkeys(batch[0].drop_null().unique().to_pylist())
    result.files += len(named)
    for relative in named:
        try:
            if not dataset.file(relative).is_file():
                result.add("file", f"{dataset.file(relative)}: is missing. Build the dataset again.")
        except DatasetError as error:
            result.add("file", str(error))


def _check_frames(dataset: DatasetFolder, sound: list[str], result: Verified) -> None:
    """The denoised mosaics that no label names."""
    labels = dataset.rows("labels", ["capture_id"]) if "labels" in sound else []
    labelled = {row["capture_id"] for row in labels}
    for row in dataset.rows("frames"):
        if row["capture_id"] not in labelled:
            files, _, faults = _checked(dataset, "frames", row)
            result.files += files
            result.faults += [Fault("file", fault) for fault in faults]


def _check_decisions(dataset: DatasetFolder, sound: list[str], result: Verified) -> None:
    decisions = dataset.decisions
    if not decisions.path.exists():
        if LINKED not in dataset.info["sources"] and result.samples:
            result.add(
                "decisions", f"{decisions.path} is missing, with the splits and people's work. Restore it."
            )
        return
    try:
        places = stored_places(decisions)
        behind = {
            name: len(misplaced(dataset, name, places)) for name in sound if name not in ("crops", "frames")
        }
        behind["crops"] = pending_changes(dataset).rows if "crops" in sound else 0
    except IspwError as error:
        result.add("decisions", str(error))
        return
    remedy = "Run `ispw-tools filter`" if dataset.kind == "crops" else "Run the last `ispw-tools split` again"
    for manifest, count in behind.items():
        if count:
            disagree = (
                f"{manifest}: {count:,} of its rows disagree with the limits, reviews or splits decided"
            )
            result.add("decisions", f"{disagree}. {remedy}.")
