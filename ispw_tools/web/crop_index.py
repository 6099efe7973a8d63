"""The crops manifest in memory, to be filtered and sorted as the reviews stand at this moment."""

from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pydantic import BaseModel

from ispw_tools.crops.judging import MEASURES
from ispw_tools.curate.rulings import Reviews, judged_reasons, limits_in_force
from ispw_tools.dataset.columns import Coded, array_of, coded, flags, numbers
from ispw_tools.dataset.folder import DatasetFolder, Row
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
        manifest = dataset.manifest("crops")
        columns = [name for name in manifest.schema.names if not name.endswith("_sha256")]
        batches = list(manifest.coded_batches(columns))
        self._table = pa.Table.from_batches(batches, None if batches else manifest.schema)
        self.captures = {row["capture_id"]: row for row in dataset.rows("captures")}
        self._measures = {name: numbers(self._table[name]) for name in MEASURES}
        self._splits, self._owners = coded(self._table["split"]), coded(self._table["capture_id"])
        unreviewed = np.zeros(len(self._table), np.int8)
        self._unreviewed = self._reasons(unreviewed)
        self._locked = ~self._reasons(unreviewed + 1).equals("")

    def summary(self) -> Row:
        """The counts, as the reviews stand."""
        reviewed = Reviews(self.dataset).of(self._table)
        counts = self._reasons(reviewed).tally()
        return {
            "total": len(self._table),
            "kept": counts.pop("", 0),
            "reviewed": int(np.count_nonzero(reviewed)),
            "reasons": sorted(counts, key=counts.__getitem__, reverse=True),
        }

    def choices(self) -> Row:
        """What there is to filter by."""
        with_crops = self._owners.tally()
        return {
            "splits": sorted(filter(None, self._splits.tally())),
            "captures": [
                {"id": key, "name": self._capture_name(key)} for key in self.captures if key in with_crops
            ],
            "measured": not np.isnan(self._measures["ncc"]).all(),
            "limits": {name: value for name, value in vars(self.limits).items() if np.isfinite(value)},
        }

    def order(self, query: CropQuery) -> NDArray[np.uint32]:
        """The numbers of the crops asked for."""
        reviewed = Reviews(self.dataset).of(self._table)
        named = {"reason": self._reasons(reviewed), "split": self._splits, "capture": self._owners}
        kept = named["reason"].equals("")
        chosen = {"kept": kept, "rejected": ~kept, "reviewed": reviewed != 0, "all": kept | True}[query.state]
        for name, column in named.items():
            if (wanted := getattr(query, name)) is not None:
                chosen &= column.equals(wanted)
        for name, (least, most) in query.ranges.items():
            chosen &= self._measures[name] >= (-np.inf if least is None else least)
            chosen &= self._measures[name] <= (np.inf if most is None else most)
        if query.sort in named:
            texts, codes = named[query.sort]
            order = self.captures if query.sort == "capture" else sorted(filter(None, texts))
            ranks = {text: rank for rank, text in enumerate(order)}
            keys = np.array([ranks.get(text, np.nan) for text in texts], np.float32)[codes]
        else:
            keys = self._margins() if query.sort == "doubt" else self._measures[query.sort]
        found = np.flatnonzero(chosen).astype(np.uint32)
        return found[np.argsort(-keys[found] if query.descending else keys[found], kind="stable")]

    def rows(self, wanted: list[int]) -> list[Row]:
        """Manifest rows, with `number`, `capture_name`, and the `unreviewed_reason` that the limits give.

        `locked` says that no review can keep the crop.
        """
        if not all(0 <= number < len(self._table) for number in wanted):
            raise UsageError("The dataset was built again and has other crops now. Reload the page.")
        # Taking from a table of many chunks would first copy it whole.
        rows = [self._table.slice(number, 1).to_pylist()[0] for number in wanted]
        return [
            row
            | {
                "number": number,
                "capture_name": self._capture_name(row["capture_id"]),
                "unreviewed_reason": self._unreviewed.texts[self._unreviewed.codes[number]] or None,
                "locked": bool(self._locked[number]),
            }
            for number, row in zip(wanted, rows, strict=True)
        ]

    def row(self, crop_id: str, number: int) -> Row:
        """A crop's row. `number` is where to look first."""
        if 0 <= number < len(self._table) and self._table["crop_id"][number].as_py() == crop_id:
            return self.rows([number])[0]
        return self.rows(self._numbers_of([crop_id]) or [-1])[0]

    def exposure_of(self, row: Row, source: str) -> Row:
        """A crop's window in another photo of its bracket. One that has no row borrows the warp."""
        same = self._owners.equals(row["capture_id"])
        for name in ("x", "y"):
            same &= numbers(self._table[name]) == row[name]
        borrowed = row | {"target_source": source, "raw_path": None, "crop_id": f"{row['crop_id']}/{source}"}
        there = self.rows(np.flatnonzero(same).tolist())
        return next((other for other in there if other["target_source"] == source), borrowed)

    def unknown(self, keys: list[str]) -> list[str]:
        """Those that name neither a crop nor a capture."""
        found = {self._table["crop_id"][number].as_py() for number in self._numbers_of(keys)}
        return [key for key in keys if key not in found and key not in self.captures]

    def _numbers_of(self, crop_ids: list[str]) -> list[int]:
        return np.flatnonzero(
            flags(pc.is_in(self._table["crop_id"], array_of(crop_ids, pa.string())))
        ).tolist()

    def _reasons(self, reviewed: NDArray[np.int8]) -> Coded:
        return judged_reasons(self._table, self.limits, reviewed)

    def _capture_name(self, capture_id: str | None) -> str | None:
        return self.captures.get(capture_id, {}).get("raw_source") or capture_id

    def _margins(self) -> NDArray[np.floating]:
        """How far each crop's worst measure is from its limit, on either side. The nearest is in doubt."""
        measures, limits = self._measures, self.limits
        shares = [
            (1 - measures["ncc"]) / max(1 - limits.min_ncc, 1e-6),
            measures["misalignment_px"] / max(limits.max_misalignment, 1e-6),
            measures["changed_share"] / max(limits.max_changed, 1e-6),
        ]
        return np.abs(np.log(np.maximum(np.fmax.reduce(shares), 1e-6)))
