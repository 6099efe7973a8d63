"""Bring the manifests in line with the limits, the reviews and the splits, without aligning again.

A crop that is rejected here keeps its pictures, so it can come back when its sources are gone. The next
`build-crops`, which has the sources at hand, removes them.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ispw_tools.crops.judging import MEASURES, REASONS, judge
from ispw_tools.crops.settings import Limits
from ispw_tools.curate.reporting import write_report
from ispw_tools.dataset.decisions import REVIEW
from ispw_tools.dataset.folder import LINKED, DatasetFolder, Row, open_dataset, writing
from ispw_tools.dataset.splits import HELD_OUT, Place, stored_places
from ispw_tools.dataset.summary import counted, value_counts
from ispw_tools.errors import SourceError, UsageError
from ispw_tools.jobs import Crashed, Workers

NOT_CUT = "not_cut"
"""The reason of a crop that should be kept, but whose sources could not be read. It is tried again."""
_OUTCOMES = (*REASONS, NOT_CUT)
_JUDGED_COLUMNS = ("crop_id", "capture_id", "reason", "split", *MEASURES)
_BATCHES_A_CHUNK = 8


@dataclass
class Changes:
    """How the crops change under `limits`, or would."""

    limits: Limits
    kept: Counter[str] = field(default_factory=Counter)
    """Afterwards, by split."""
    rejected: Counter[str] = field(default_factory=Counter)
    """Those that were kept, by their new reason."""
    restored: Counter[str] = field(default_factory=Counter)
    """Those that become kept, by their old reason."""
    rows: int = 0
    """How many rows change at all, if only in their split or reason."""
    problems: list[str] = field(default_factory=list)
    """Sources that could not be read. Their crops stay rejected, as `NOT_CUT`."""
    applied: bool = False

    def __str__(self) -> str:
        limits = " ".join(
            f"--{name.replace('_', '-')} {value:g}" for name, value in vars(self.limits).items()
        )
        counts = {"Newly rejected": self.rejected, "Restored": self.restored, "Kept afterwards": self.kept}
        return "\n".join([f"Limits: {limits}", *(f"{name}: {counted(own)}" for name, own in counts.items())])


def filter_crops(
    path: str | Path,
    *,
    min_ncc: float | None = None,
    max_misalignment: float | None = None,
    max_changed: float | None = None,
    max_clipped: float | None = None,
    min_sharpness: float | None = None,
    thin_flat: float | None = None,
    dry_run: bool = False,
    confirm: Callable[[Changes], bool] = lambda _: True,
    jobs: int | None = None,
    progress: bool = False,
) -> Changes:
    """Judge a dataset's crops by other limits, which later builds obey too. One left at None stays.

    `thin_flat` sets `min_sharpness` so that this share of the crops goes, the flattest first. `confirm`
    is shown what would change; if it returns False, or with `dry_run`, nothing is written.
    """
    chosen = {"min_ncc": min_ncc, "max_misalignment": max_misalignment, "max_changed": max_changed}
    chosen |= {"max_clipped": max_clipped, "min_sharpness": min_sharpness}
    if thin_flat is not None and (min_sharpness is not None or not 0 <= thin_flat < 1):
        raise UsageError("--thin-flat takes a share from 0 to under 1, and replaces --min-sharpness.")
    with nullcontext(open_dataset(path, "crops")) if dry_run else writing(path, "crops") as dataset:
        imported = LINKED in dataset.info["sources"]
        if imported and any(value is not None for value in (*chosen.values(), thin_flat)):
            raise UsageError(
                f"{path} was imported, so its crops have no measures to set limits on. Reject crops with "
                "`ispw-tools review`."
            )
        limits = limits_in_force(dataset).changed(**chosen)
        if thin_flat is not None:
            limits = limits.changed(min_sharpness=_sharpness_at(dataset, limits, thin_flat))
        changes = pending_changes(dataset, limits)
        if not confirm(changes) or dry_run:
            return changes
        if not imported:
            dataset.decisions.record("limits", {"crops": vars(limits)})
            dataset.update(settings=dataset.info["settings"] | {"limits": vars(limits)})
        with Workers(jobs, progress=progress) as workers:
            changes = apply_decisions(dataset, workers, changes)
        write_report(dataset)
        return changes


def limits_in_force(dataset: DatasetFolder) -> Limits:
    return Limits(**dataset.info["settings"].get("limits", {}))


def pending_changes(dataset: DatasetFolder, limits: Limits | None = None) -> Changes:
    """What `apply_decisions` would change in a crop dataset, under the limits in force or these."""
    court = _Court(dataset, limits or limits_in_force(dataset))
    changes = Changes(court.limits)
    for before in _chunks(dataset, _JUDGED_COLUMNS):
        _count(changes, before, court.judged(before))
    return changes


def apply_decisions(
    dataset: DatasetFolder, workers: Workers | None = None, pending: Changes | None = None
) -> Changes:
    """Make every manifest agree with the limits in force, the reviews and the splits. Hold `writing`.

    A crop that becomes kept and has no pictures is cut from its sources, in this process unless `workers`
    are given. A source that cannot be read raises nothing: see `Changes.problems`. `pending` spares a
    pass, if the caller has it from `pending_changes`. The report is left as it is.
    """
    changes = Changes(limits_in_force(dataset), applied=True)
    if dataset.kind == "crops":
        pending = pending or pending_changes(dataset)
        if pending.rows:
            dataset.write_tables("crops", _settled(dataset, workers, changes))
        else:
            changes.kept = pending.kept
    places = stored_places(dataset.decisions)
    for manifest in filter(dataset.has, ("wholes", "labels", "captures")):
        if misplaced(dataset, manifest, places):
            rows = (row for batch in dataset.batches(manifest) for row in batch.to_pylist())
            dataset.write_rows(manifest, (_placed(row, places) for row in rows))
    return changes


def misplaced(dataset: DatasetFolder, manifest: str, places: dict[str, Place]) -> list[str]:
    """The captures whose rows in a manifest other than `crops` are not where it was decided."""
    columns = ["capture_id", "split", *["scene"] * (manifest != "wholes")]
    return [row["capture_id"] for row in dataset.rows(manifest, columns) if _placed(row, places) != row]


def _placed(row: Row, places: dict[str, Place]) -> Row:
    place = places.get(row["capture_id"])
    if not (place and row["split"]):  # a capture that has since lost its partner is in no split
        return row
    row = row | {name: value for name, value in place._asdict().items() if name in row}
    if row.get("reason") == "bridges_splits" and place.split != HELD_OUT:
        row |= {"status": "paired", "reason": None, "detail": None}
    return row


class Reviews:
    """A dataset's reviews as they stand now, to look up many rows at a time."""

    def __init__(self, dataset: DatasetFolder) -> None:
        reviews = dataset.decisions.values(REVIEW)
        self._keys = pa.array(reviews, pa.string())
        self._verdicts = pa.array([1 if kept else -1 for kept in reviews.values()], pa.int8())

    def of(self, crops: pa.Table) -> NDArray[np.int8]:
        """1 for a crop that was kept, -1 if it or else its capture was rejected, and otherwise 0."""
        own, captures = (
            self._verdicts.take(pc.index_in(crops[name], self._keys)).fill_null(0).to_numpy()
            for name in ("crop_id", "capture_id")
        )
        return np.where(own, own, np.minimum(captures, 0))


def judged_reasons(crops: pa.Table, limits: Limits, reviewed: NDArray[np.int8]) -> pa.ChunkedArray:
    """Each crop's reason, null if it is kept. What an import could not use stays as it is."""
    measures = {name: crops[name].to_numpy() for name in MEASURES}
    codes = judge(measures, limits, reviewed, flags(pc.equal(crops["split"], HELD_OUT)))
    outcomes = pa.array(_OUTCOMES)
    return pc.if_else(pc.is_in(crops["reason"], outcomes), outcomes.take(codes), crops["reason"])


class _Court:
    """The decisions as Arrow arrays, to judge many rows at a time."""

    def __init__(self, dataset: DatasetFolder, limits: Limits) -> None:
        self.limits = limits
        self._reviews, places = Reviews(dataset), stored_places(dataset.decisions)
        self._placed = pa.array(places, pa.string())
        self._splits = pa.array([place.split for place in places.values()], pa.string())

    def judged(self, crops: pa.Table) -> pa.Table:
        """The rows with their new `reason` and `split`."""
        owner = pc.coalesce(crops["capture_id"], crops["crop_id"])
        split = pc.coalesce(self._splits.take(pc.index_in(owner, self._placed)), crops["split"])
        crops = _with(crops, split=split)
        return _with(crops, reason=judged_reasons(crops, self.limits, self._reviews.of(crops)))


def _chunks(dataset: DatasetFolder, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
    """Several batches at once, since each look-up hashes all the decisions anew."""
    batches = dataset.batches("crops", columns)

    def read() -> list[pa.RecordBatch]:
        return list(islice(batches, _BATCHES_A_CHUNK))

    with ThreadPoolExecutor(1) as reader:  # reads the next chunk while the caller writes this one
        coming = reader.submit(read)
        while chunk := coming.result():
            coming = reader.submit(read)
            yield pa.Table.from_batches(chunk)


def flags(condition: pa.ChunkedArray) -> NDArray[np.bool_]:
    """An Arrow condition as a NumPy mask, false where it is unknown."""
    return condition.fill_null(False).to_numpy()


def _with(table: pa.Table, **columns: pa.ChunkedArray) -> pa.Table:
    for name, values in columns.items():
        table = table.set_column(table.schema.get_field_index(name), table.field(name), values)
    return table


def _count(changes: Changes, before: pa.Table, after: pa.Table) -> None:
    was, now = (flags(table["reason"].is_null()) for table in (before, after))
    for counts, column in (
        (changes.kept, after["split"].filter(now)),
        (changes.rejected, after["reason"].filter(was & ~now)),
        (changes.restored, before["reason"].filter(now & ~was)),
    ):
        counts.update(value_counts(column, "unsplit"))
    differ = [pc.not_equal(before[n].fill_null(""), after[n].fill_null("")) for n in ("reason", "split")]
    changes.rows += int(flags(pc.or_(*differ)).sum())


def _sharpness_at(dataset: DatasetFolder, limits: Limits, share: float) -> float:
    court = _Court(dataset, limits.changed(min_sharpness=0))
    chunks = map(court.judged, _chunks(dataset, _JUDGED_COLUMNS))
    kept = [crops["sharpness"].filter(crops["reason"].is_null()).drop_null().to_numpy() for crops in chunks]
    values = np.sort(np.concatenate([np.zeros(0, np.float32), *kept]))
    return float(values[flattest]) if (flattest := int(share * len(values))) else 0.0


def _settled(dataset: DatasetFolder, workers: Workers | None, changes: Changes) -> Iterator[pa.Table]:
    court = _Court(dataset, changes.limits)
    for before in _chunks(dataset):
        after = court.judged(before)
        restored = np.flatnonzero(flags(pc.and_(after["reason"].is_null(), before["reason"].is_valid())))
        if restored.size and LINKED not in dataset.info["sources"]:
            after = _with_pictures(dataset, after, restored, workers, changes.problems)
        _count(changes, before, after)
        yield _with(after, kept=after["reason"].is_null())


def _with_pictures(
    dataset: DatasetFolder,
    crops: pa.Table,
    numbers: NDArray[np.intp],
    workers: Workers | None,
    problems: list[str],
) -> pa.Table:
    """The crops, after those of these row numbers that have no pictures have been cut."""
    files = crops.select(["raw_path", "target_path"]).take(numbers).to_pylist()
    numbers = numbers[
        [not all(path and dataset.file(path).exists() for path in own.values()) for own in files]
    ]
    if not numbers.size:
        return crops
    rows = crops.take(numbers).to_pylist()
    by_capture = defaultdict(list)
    for row in rows:
        by_capture[row["capture_id"]].append(row)
    captures = dataset.table("captures")
    captures = captures.filter(pc.is_in(captures["capture_id"], pa.array(by_capture))).to_pylist()
    work, cut = [(capture, by_capture[capture["capture_id"]]) for capture in captures], partial(_cut, dataset)
    if workers and len(work) > 1:
        results = workers.map(cut, work, "Cutting")
    else:
        results = zip(work, map(cut, work), strict=True)
    for (capture, own), result in results:
        if isinstance(result, Crashed | SourceError):
            problems.append(f"{getattr(result, 'path', capture['raw_source'])}: {result.problem}")
            result = [{"reason": NOT_CUT}] * len(own)
        for row, columns in zip(own, result, strict=True):
            row |= columns
    order = np.arange(len(crops))
    order[numbers] = len(crops) + np.arange(len(rows))
    return pa.concat_tables([crops, pa.Table.from_pylist(rows, crops.schema)]).take(order)


def _cut(dataset: DatasetFolder, work: tuple[Row, list[Row]]) -> list[Row] | SourceError:
    from ispw_tools.crops.cutting import Cutter  # needs rawpy, which judging alone does not

    capture, rows = work
    try:
        Cutter(dataset, capture).write(rows)
    except SourceError as error:
        return error
    return rows
