"""Bring the manifests in line with the limits, the reviews and the splits, without aligning again.

A crop that is rejected here keeps its pictures, so it can come back when its sources are gone. The next
`build-crops`, which has the sources at hand, removes them.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ispw_tools.curate.rulings import NOT_CUT, Changes, Court, limits_in_force
from ispw_tools.dataset.columns import array_of, table_of, take
from ispw_tools.dataset.folder import DatasetFolder, Row
from ispw_tools.dataset.splits import HELD_OUT, Place, stored_places
from ispw_tools.errors import DatasetError, SourceError
from ispw_tools.jobs import Crashed, Workers


def apply_decisions(dataset: DatasetFolder, workers: Workers | None = None) -> Changes:
    """Make every manifest agree with the limits in force, the reviews and the splits. Hold `writing`.

    A crop that becomes kept and has no pictures is cut from its sources, in this process unless `workers`
    are given, who also say whether to show progress. A source that cannot be read raises nothing: see
    `Changes.problems`. The report is left as it is.
    """
    changes, progress = Changes(limits_in_force(dataset), applied=True), bool(workers and workers.progress)
    if dataset.kind == "crops":
        court = Court(dataset, changes.limits)
        with closing(court.hearings(progress)) as hearings:
            while not changes.rows and (heard := next(hearings, None)):
                changes.add(heard[1])
        if changes.rows:
            changes = Changes(changes.limits, applied=True)
            dataset.write_tables("crops", _settled(dataset, court, workers, changes, progress))
    places = stored_places(dataset.decisions)
    for manifest in filter(dataset.has, ("wholes", "labels", "captures")):
        if misplaced(dataset, manifest, places):
            rows = (row for batch in dataset.batches(manifest) for row in batch.to_pylist())
            dataset.write_rows(manifest, (_placed(row, places) for row in rows))
    return changes


def misplaced(dataset: DatasetFolder, manifest: str, places: dict[str, Place]) -> int:
    """How many rows of a manifest other than `crops` are not where it was decided."""
    columns = ["capture_id", "split"] if manifest == "wholes" else ["capture_id", "split", "scene"]
    return sum(_placed(row, places) != row for row in dataset.rows(manifest, columns))


def _placed(row: Row, places: dict[str, Place]) -> Row:
    place = places.get(row["capture_id"])
    if not (place and row["split"]):  # a capture that has since lost its partner is in no split
        return row
    row = row | {name: value for name, value in place._asdict().items() if name in row}
    if row.get("reason") == "bridges_splits" and place.split != HELD_OUT:
        row |= {"status": "paired", "reason": None, "detail": None}
    return row


def _settled(
    dataset: DatasetFolder, court: Court, workers: Workers | None, changes: Changes, progress: bool
) -> Iterator[pa.Table]:
    manifest = dataset.manifest("crops")
    for crops in manifest.chunks(None, "Rewriting", progress):
        if crops.schema != manifest.schema:
            raise DatasetError(
                f"{manifest.path} has other columns or types than it was built with, as after saving it from "
                "pandas. Build the dataset again."
            )
        ruling = court.rule(crops)
        restored = np.flatnonzero(ruling.kept & ~ruling.was_kept)
        if not dataset.imported and len(bare := _without_pictures(dataset, crops, restored)):
            rows = take(crops, bare).to_pylist()
            failed = _cut_all(dataset, rows, workers, changes.problems)
            lost = [row["capture_id"] in failed for row in rows]
            ruling.reasons.codes[bare[lost]] = ruling.reasons.texts.index(NOT_CUT)
            order = np.arange(len(crops))
            order[bare] = len(crops) + np.arange(len(rows))
            crops = take(pa.concat_tables([crops, table_of(rows, crops.schema)]), order)
        changes.add(ruling)
        reasons = ruling.reasons.column()
        new = {"reason": reasons, "kept": reasons.is_null(), "split": ruling.splits.column()}
        yield pa.Table.from_arrays(
            [new.get(name, crops[name]) for name in crops.schema.names], schema=crops.schema
        )


def _without_pictures(dataset: DatasetFolder, crops: pa.Table, numbers: NDArray[np.intp]) -> NDArray[np.intp]:
    files = take(crops.select(["raw_path", "target_path", "mask_path"]), numbers).to_pylist()
    whole = [own["raw_path"] and all(dataset.file(p).exists() for p in own.values() if p) for own in files]
    return numbers[~np.array(whole, bool)]


def _cut_all(
    dataset: DatasetFolder, rows: list[Row], workers: Workers | None, problems: list[str]
) -> set[str]:
    """Cut these crops and name their files in their rows. Returns the captures that could not be read."""
    by_capture, failed = defaultdict(list), set()
    for row in rows:
        by_capture[row["capture_id"]].append(row)
    captures = dataset.table("captures")
    captures = captures.filter(pc.is_in(captures["capture_id"], array_of(list(by_capture), pa.string())))
    work = [(capture, by_capture[capture["capture_id"]]) for capture in captures.to_pylist()]
    cut = partial(_cut, dataset)
    results = workers.map(cut, work, "Cutting") if workers and work[1:] else ((one, cut(one)) for one in work)
    for (capture, own), result in results:
        if isinstance(result, Crashed | SourceError):
            problems.append(f"{getattr(result, 'path', capture['raw_source'])}: {result.problem}")
            failed.add(capture["capture_id"])
        else:
            for row, columns in zip(own, result, strict=True):
                row |= columns
    return failed


def _cut(dataset: DatasetFolder, work: tuple[Row, list[Row]]) -> list[Row] | SourceError:
    from ispw_tools.crops.cutting import Cutter  # needs rawpy, which judging alone does not

    capture, rows = work
    try:
        Cutter(dataset, capture).write(rows)
    except SourceError as error:
        return error
    return rows
