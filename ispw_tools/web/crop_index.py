"""The crops manifest in memory, to be filtered and sorted as the reviews stand at this moment."""

from collections import Counter
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pydantic import BaseModel

from ispw_tools.crops.judging import MEASURES
from ispw_tools.curate.rulings import Reviews, judged_reasons, limits_in_force
from ispw_tools.dataset.columns import flags
from ispw_tools.dataset.folder import DatasetFolder, Row
from ispw_tools.dataset.schemas import schema_of
from ispw_tools.dataset.summary import value_counts
from ispw_tools.errors import UsageError

Measure = Literal["ncc", "misalignment_px", "changed_share", "clipped_share", "sharpness"]


class CropQuery(BaseModel):
    """Which crops, in what order. A crop whose measure is unknown passes no range, and is sorted last."""

    state: Literal["kept", "rejected", "reviewed", "all"] = "kept"
    reason: str | None = None
    split: str | None = None
    capture: str | None = None
    ranges: dict[Measure, tuple[float | None, float | None]] = {}
    sort: Measure | Literal["doubt", "capture", "split", "reason"] = "doubt"
    descending: bool = False


class CropIndex:
    """A crop is known by its number, which is its row in the manifest."""

    def __init__(self, dataset: DatasetFolder) -> None:
        self.dataset, self.limits = dataset, limits_in_force(dataset)
        columns = [name for name in schema_of("crops").names if not name.endswith("_sha256")]
        self._table = dataset.table("crops", columns)
        self.captures = {row["capture_id"]: row for row in dataset.rows("captures")}
        self._measures = {name: self._table[name].to_numpy() for name in MEASURES}
        unreviewed = np.zeros(len(self._table), np.int8)
        self._unreviewed = judged_reasons(self._table, self.limits, unreviewed)
        self._locked = flags(judged_reasons(self._table, self.limits, unreviewed + 1).is_valid())

    def summary(self) -> Row:
        """The counts, and what there is to filter by."""
        reviewed = Reviews(self.dataset).of(self._table)
        reasons = judged_reasons(self._table, self.limits, reviewed)
        by_reason = Counter(value_counts(reasons.drop_null(), ""))
        return {
            "total": len(self._table),
            "kept": reasons.null_count,
            "reviewed": int(np.count_nonzero(reviewed)),
            "reasons": dict(by_reason.most_common()),
        }

    def choices(self) -> Row:
        with_crops = set(pc.unique(self._table["capture_id"]).to_pylist())
        return {
            "splits": sorted(pc.unique(self._table["split"]).drop_null().to_pylist()),
            "captures": [
                {"id": key, "name": self._capture_name(key)} for key in self.captures if key in with_crops
            ],
            "measured": not np.isnan(self._measures["ncc"]).all(),
            "limits": {name: value for name, value in vars(self.limits).items() if np.isfinite(value)},
        }

    def order(self, query: CropQuery) -> NDArray[np.uint32]:
        """The numbers of the crops asked for."""
        reviewed = Reviews(self.dataset).of(self._table)
        reasons = judged_reasons(self._table, self.limits, reviewed)
        kept = flags(reasons.is_null())
        chosen = {"kept": kept, "rejected": ~kept, "reviewed": reviewed != 0, "all": kept | True}[query.state]
        named = {"reason": reasons, "split": self._table["split"], "capture": self._table["capture_id"]}
        for name, column in named.items():
            if (wanted := getattr(query, name)) is not None:
                chosen = chosen & flags(pc.equal(column, wanted))
        for name, (least, most) in query.ranges.items():
            chosen = chosen & (self._measures[name] >= (-np.inf if least is None else least))
            chosen = chosen & (self._measures[name] <= (np.inf if most is None else most))
        numbers = np.flatnonzero(chosen)
        if query.sort == "capture":
            keys = pc.index_in(named["capture"], pa.array(self.captures, pa.string()))
        elif query.sort in named:
            keys = named[query.sort]
        else:
            keys = pa.array(self._margins() if query.sort == "doubt" else self._measures[query.sort])
        ranks = pc.array_sort_indices(keys.take(numbers), "descending" if query.descending else "ascending")
        return numbers[ranks.to_numpy()].astype(np.uint32)

    def rows(self, numbers: list[int]) -> list[Row]:
        """Manifest rows, with `number`, `capture_name`, and the `unreviewed_reason` that the limits give.

        `locked` says that no review can keep the crop.
        """
        if not all(0 <= number < len(self._table) for number in numbers):
            raise UsageError("The dataset was built again and has other crops now. Reload the page.")
        # Taking from a table of many chunks would first copy it whole.
        rows = [self._table.slice(number, 1).to_pylist()[0] for number in numbers]
        return [
            row
            | {
                "number": number,
                "capture_name": self._capture_name(row["capture_id"]),
                "unreviewed_reason": self._unreviewed[number].as_py(),
                "locked": bool(self._locked[number]),
            }
            for number, row in zip(numbers, rows, strict=True)
        ]

    def row(self, crop_id: str, number: int) -> Row:
        """A crop's row. `number` is where to look first."""
        if not (0 <= number < len(self._table) and self._table["crop_id"][number].as_py() == crop_id):
            number = pc.index(self._table["crop_id"], crop_id).as_py()
        return self.rows([number])[0]

    def exposure_of(self, row: Row, source: str) -> Row:
        """A crop's window in another photo of its bracket. One that has no row borrows the warp."""
        same = pc.field("target_source") == source
        for name in ("capture_id", "x", "y"):
            same &= pc.field(name) == row[name]
        borrowed = row | {"target_source": source, "raw_path": None, "crop_id": f"{row['crop_id']}/{source}"}
        return next(iter(self._table.filter(same).to_pylist()), borrowed)

    def unknown(self, keys: list[str]) -> list[str]:
        """Those that name neither a crop nor a capture."""
        ids = self._table["crop_id"]
        found = set(ids.filter(pc.is_in(ids, pa.array(keys, pa.string()))).to_pylist())
        return [key for key in keys if key not in found and key not in self.captures]

    def _capture_name(self, capture_id: str | None) -> str | None:
        return self.captures.get(capture_id, {}).get("raw_source") or capture_id

    def _margins(self) -> NDArray[np.float32]:
        """How far each crop's worst measure is from its limit, on either side. The nearest is in doubt."""
        measures, limits = self._measures, self.limits
        shares = [
            (1 - measures["ncc"]) / max(1 - limits.min_ncc, 1e-6),
            measures["misalignment_px"] / max(limits.max_misalignment, 1e-6),
            measures["changed_share"] / max(limits.max_changed, 1e-6),
        ]
        return np.abs(np.log(np.maximum(np.fmax.reduce(shares), 1e-6)))
