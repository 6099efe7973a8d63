"""What the limits, the reviews and the splits make of each crop. Nothing here writes."""

from collections import Counter
from collections.abc import Generator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ispw_tools.crops.judging import MEASURES, REASONS, judge
from ispw_tools.crops.settings import Limits
from ispw_tools.dataset.columns import Coded, array_of, coded, numbers
from ispw_tools.dataset.decisions import REVIEW
from ispw_tools.dataset.folder import DatasetFolder
from ispw_tools.dataset.splits import HELD_OUT, stored_places
from ispw_tools.dataset.summary import by_split, counted

NOT_CUT = "not_cut"
"""The reason of a crop that should be kept, but whose sources could not be read. It is tried again."""
_OUTCOMES = [*(reason or "" for reason in REASONS), NOT_CUT]


@dataclass(frozen=True)
class Ruling:
    """The reasons and splits of some crops, as stored and as they should be. Their codes are comparable."""

    old_reasons: Coded
    reasons: Coded
    old_splits: Coded
    splits: Coded

    @property
    def kept(self) -> NDArray[np.bool_]:
        return self.reasons.equals("")

    @property
    def was_kept(self) -> NDArray[np.bool_]:
        return self.old_reasons.equals("")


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

    def add(self, ruling: Ruling) -> None:
        was, now = ruling.was_kept, ruling.kept
        self.kept.update(ruling.splits.tally(now))
        self.rejected.update(ruling.reasons.tally(was & ~now))
        self.restored.update(ruling.old_reasons.tally(now & ~was))
        moved = ruling.splits.codes != ruling.old_splits.codes
        self.rows += int(np.count_nonzero(moved | (ruling.reasons.codes != ruling.old_reasons.codes)))

    def __str__(self) -> str:
        limits = " ".join(
            f"--{name.replace('_', '-')} {value:g}" for name, value in vars(self.limits).items()
        )
        kept = by_split(self.kept)
        counts = {"Newly rejected": self.rejected, "Restored": self.restored, "Kept afterwards": kept}
        return "\n".join([f"Limits: {limits}", *(f"{name}: {counted(own)}" for name, own in counts.items())])


class Reviews:
    """A dataset's reviews as they stand now, to look up many rows at a time."""

    def __init__(self, dataset: DatasetFolder) -> None:
        reviews = dataset.decisions.values(REVIEW)
        self.keys = array_of(list(reviews), pa.string())
        self._verdicts = np.array([*(1 if kept else -1 for kept in reviews.values()), 0], np.int8)

    def of(self, crops: pa.Table) -> NDArray[np.int8]:
        """1 for a crop that was kept, -1 if it or else its capture was rejected, and otherwise 0."""
        if not len(self.keys):
            return np.zeros(len(crops), np.int8)
        own, captures = (
            self._verdicts[np.fmin(numbers(pc.index_in(crops[name], self.keys)), len(self.keys)).astype(int)]
            for name in ("crop_id", "capture_id")
        )
        return np.where(own, own, np.minimum(captures, 0))


class Court:
    """Rules on a dataset's crops by these limits, and by its decisions as they stand now."""

    def __init__(self, dataset: DatasetFolder, limits: Limits) -> None:
        self._dataset, self._limits, self._reviews = dataset, limits, Reviews(dataset)
        self._splits = {key: place.split for key, place in stored_places(dataset.decisions).items()}

    def rule(self, crops: pa.Table) -> Ruling:
        owners = crops["capture_id"]
        if owners.null_count:  # an imported crop without a capture is placed on its own
            owners = pc.coalesce(owners.cast(pa.string()), crops["crop_id"])
        keys, codes = coded(owners)
        placed = Coded([self._splits.get(key, "") for key in keys], codes)
        old_splits, old_reasons = coded(crops["split"]), coded(crops["reason"])
        splits = old_splits.replaced(placed, ~placed.equals(""))
        reasons = _reasons(crops, old_reasons, self._limits, self._reviews.of(crops), splits)
        return Ruling(old_reasons, reasons, old_splits, splits)

    def hearings(self, progress: bool) -> Generator[tuple[pa.Table, Ruling], None, None]:
        """The whole manifest in pieces, of the columns that a ruling needs."""
        columns = ["capture_id", "reason", "split", *MEASURES]
        columns += ["crop_id"] if len(self._reviews.keys) or self._dataset.imported else []
        for crops in self._dataset.manifest("crops").chunks(columns, "Judging", progress):
            yield crops, self.rule(crops)


def limits_in_force(dataset: DatasetFolder) -> Limits:
    return Limits(**dataset.info["settings"].get("limits", {}))


def pending_changes(dataset: DatasetFolder, limits: Limits | None = None, progress: bool = False) -> Changes:
    """What `apply_decisions` would change in a crop dataset, under the limits in force or these."""
    changes = Changes(limits or limits_in_force(dataset))
    for _, ruling in Court(dataset, changes.limits).hearings(progress):
        changes.add(ruling)
    return changes


def judged_reasons(crops: pa.Table, limits: Limits, reviewed: NDArray[np.int8]) -> Coded:
    """Each crop's reason in its stored split, empty if it is kept."""
    return _reasons(crops, coded(crops["reason"]), limits, reviewed, coded(crops["split"]))


def _reasons(crops: pa.Table, old: Coded, limits: Limits, reviewed: NDArray[np.int8], splits: Coded) -> Coded:
    """What an import could not use keeps its reason."""
    measures = {name: numbers(crops[name]) for name in MEASURES}
    judged = Coded(_OUTCOMES, judge(measures, limits, reviewed, splits.equals(HELD_OUT)))
    return old.replaced(judged, old.equals(*_OUTCOMES))
