"""Whether the splits are alike in ISO, brightness and scenes. `templates/balance.html` draws it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from ispw_tools.dataset.folder import Row
from ispw_tools.dataset.summary import by_split
from ispw_tools.report.plots import Chart, Series

BALANCE_COLUMNS = ("capture_id", "scene", "raw_iso", "brightness")
"""What `balance_of` needs of a capture's row."""
_QUANTITIES = {
    "raw_iso": ("ISO", 100, "stops above ISO 100"),
    "brightness": ("Brightness", 1, "the RAW's mean green, in stops from white"),
}
_DARKEST = 2**-14
_APART_STOPS = 1


@dataclass(frozen=True)
class SplitBalance:
    """Each capture weighs as many samples as it has kept, since that is how training sees it."""

    samples: int
    captures: int
    scenes: Counter[str]
    """Samples, by scene. Empty if the scenes are unknown."""
    values: dict[str, tuple[list[float], list[int]]]
    """For `raw_iso` and `brightness`: the captures' known values, and their weights."""

    def quantiles(self, quantity: str) -> list[float]:
        """The 10th, 50th and 90th percentile, or nothing if no capture tells."""
        values, weights = self.values[quantity]
        if not values:
            return []
        return np.quantile(values, (0.1, 0.5, 0.9), weights=weights, method="inverted_cdf").tolist()

    def cells(self) -> list[str]:
        largest = f"{max(self.scenes.values()) / self.samples:.0%}" if self.scenes else "unknown"
        counts = [f"{count:,}" if count else "unknown" for count in (self.captures, len(self.scenes))]
        ranges = [
            f"{{1:{form}}} ({{0:{form}}} to {{2:{form}}})".format(*found) if found else "unknown"
            for found, form in ((self.quantiles("raw_iso"), ".0f"), (self.quantiles("brightness"), ".1%"))
        ]
        return [f"{self.samples:,}", *counts, largest, *ranges]


@dataclass(frozen=True)
class Balance:
    splits: dict[str, SplitBalance]

    @property
    def table(self) -> list[list[str]]:
        """A header and a row a split. ISO and brightness are the median (10th to 90th percentile)."""
        header = ["Split", "Samples", "Captures", "Scenes", "Largest scene", "ISO", "Brightness"]
        return [header, *([name, *split.cells()] for name, split in self.splits.items())]

    @property
    def warnings(self) -> list[str]:
        found = []
        for quantity, (title, *_) in _QUANTITIES.items():
            medians = {
                name: own[1] for name, split in self.splits.items() if (own := split.quantiles(quantity))
            }
            for name, median in medians.items():
                if abs(stops := np.log2(median / medians.get("train", median))) > _APART_STOPS:
                    side = "above" if stops > 0 else "below"
                    found.append(f"{title} in {name} lies {abs(stops):.1f} stops {side} that in train.")
        return found

    @property
    def charts(self) -> list[Chart]:
        """For each quantity that is known and varies, the share of each split's samples up to a value."""
        charts = []
        for quantity, (title, unit, x_label) in _QUANTITIES.items():
            known = {name: split.values[quantity] for name, split in self.splits.items()}
            if len({value for values, _ in known.values() for value in values}) > 1:
                series = [_cumulative(name, *own, unit) for name, own in known.items() if own[0]]
                charts.append(Chart(title, x_label, "% of the samples, up to here", series))
        return charts

    def __str__(self) -> str:
        table = self.table
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in table]
        return "\n".join([*lines, *self.warnings])


def balance_of(kept: Mapping[tuple[str, str], int], captures: Iterable[Row]) -> Balance:
    """From the number of kept samples by split and capture id, which is empty where it is unknown."""
    by_id = {row["capture_id"]: row for row in captures}
    members: dict[str, list[tuple[Row, int]]] = defaultdict(list)
    for (split, capture_id), count in kept.items():
        members[split].append((by_id.get(capture_id, {}), count))
    return Balance({split: _split_balance(own) for split, own in by_split(members).items()})


def _split_balance(members: list[tuple[Row, int]]) -> SplitBalance:
    scenes: Counter[str] = Counter()
    values: dict[str, tuple[list[float], list[int]]] = {quantity: ([], []) for quantity in _QUANTITIES}
    for capture, count in members:
        if capture.get("scene"):
            scenes[capture["scene"]] += count
        for quantity, (known, weights) in values.items():
            if capture.get(quantity):
                known.append(max(capture[quantity], _DARKEST))
                weights.append(count)
    return SplitBalance(
        sum(count for _, count in members), sum(bool(row) for row, _ in members), scenes, values
    )


def _cumulative(name: str, values: list[float], weights: list[int], unit: float) -> Series:
    shares = np.linspace(0, 1, 101)
    found = np.quantile(values, shares, weights=weights, method="inverted_cdf")
    return Series(name, np.log2(found / unit), 100 * shares)
