"""What the crop report tells of the `crops` manifest. Its memory grows with the captures alone."""

from collections import Counter, defaultdict
from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from ispw_tools.dataset.columns import Coded, coded, flags, numbers
from ispw_tools.dataset.manifest import Manifest

BINS = {"ncc": np.linspace(0, 1, 51), "misalignment_px": np.linspace(0, 4, 81)}
_EXAMPLES = 6


class Census:
    def __init__(self, crops: Manifest, progress: bool) -> None:
        self.histograms = {name: np.zeros((2, len(edges) - 1), int) for name, edges in BINS.items()}
        """Of the rejected crops, and of the kept ones. The outer bins hold all that lies beyond."""
        self.totals: Counter[str] = Counter()
        """By capture, which is empty where it is unknown."""
        self.kept: Counter[tuple[str, str]] = Counter()
        """By split and capture."""
        self._leaders = {"The best": _Leaders(), "The worst": _Leaders()}
        self._unmeasured: list[int] = []
        start = 0
        for chunk in crops.chunks(["capture_id", "split", "kept", "sharpness", *BINS], "Reporting", progress):
            captures, kept = coded(chunk["capture_id"]), flags(chunk["kept"])
            measures = {name: numbers(chunk[name]) for name in ("sharpness", *BINS)}
            self._count(captures, coded(chunk["split"]), kept, measures)
            self._seek_examples(start, captures, kept, measures)
            start += len(chunk)

    @property
    def examples(self) -> dict[str, list[int]]:
        """The row numbers of a few kept crops, by what they show."""
        ranked = {name: leaders.numbers for name, leaders in self._leaders.items()}
        return ranked | {"Some": _spread(self._unmeasured)}

    def _count(self, captures: Coded, splits: Coded, kept: NDArray, measures: dict[str, NDArray]) -> None:
        self.totals.update(captures.tally())
        for code, split in enumerate(splits.texts):
            for capture, count in captures.tally(kept & (splits.codes == code)).items():
                self.kept[split, capture] += count
        for name, counts in self.histograms.items():
            count = counts.shape[1]
            bins = (measures[name] * (count / BINS[name][-1])).clip(0, count - 1) + count * kept
            counts += np.bincount(bins[~np.isnan(bins)].astype(int), minlength=counts.size).reshape(2, -1)

    def _seek_examples(
        self, start: int, captures: Coded, kept: NDArray, measures: dict[str, NDArray]
    ) -> None:
        misalignment = np.where(kept, measures["misalignment_px"], np.nan)
        if np.isnan(misalignment).all():  # as in an import
            self._unmeasured += _spread((start + np.flatnonzero(kept)).tolist())
        # A sharp crop shows good alignment best, and a passer-by lowers the NCC.
        clarity = measures["sharpness"] * measures["ncc"] ** 16
        self._leaders["The best"].add(start, captures, clarity / (misalignment + 0.1))
        self._leaders["The worst"].add(start, captures, misalignment)


class _Leaders:
    """The rows of the highest merit so far. Each capture offers one, so that the page is varied."""

    def __init__(self) -> None:
        self._ranked: dict[str, tuple[float, int]] = {}

    @property
    def numbers(self) -> list[int]:
        return [number for _, number in self._ranked.values()]

    def add(self, start: int, captures: Coded, merits: NDArray) -> None:
        to_beat = min(self._ranked.values())[0] if len(self._ranked) == _EXAMPLES else -np.inf
        rows = np.flatnonzero(merits > to_beat)
        rows = rows[np.argsort(-merits[rows], kind="stable")]
        for row in rows[np.sort(np.unique(captures.codes[rows], return_index=True)[1])[:_EXAMPLES]].tolist():
            capture, entry = captures.texts[captures.codes[row]], (float(merits[row]), start + row)
            self._ranked[capture] = max(entry, self._ranked.get(capture, entry))
        self._ranked = dict(sorted(self._ranked.items(), key=lambda one: -one[1][0])[:_EXAMPLES])


def _spread(rows: list[int]) -> list[int]:
    return rows[:: -(-len(rows) // _EXAMPLES) or 1]


def crop_centres(crops: Manifest, captures: Collection[str]) -> dict[str, dict[bool, str]]:
    """For each of these captures, an SVG path with a dot on each kept crop, and one for the rejected."""
    paths: dict[str, dict[bool, str]] = defaultdict(lambda: {True: "", False: ""})
    for chunk in crops.chunks(["capture_id", "x", "y", "size", "kept"]):
        names, codes = coded(chunk["capture_id"])
        if wanted := {name: code for code, name in enumerate(names) if name in captures}:
            centres = np.transpose([numbers(chunk[axis]) + numbers(chunk["size"]) // 2 for axis in "xy"])
            kept, placed = flags(chunk["kept"]), ~np.isnan(centres[:, 0])
            for name, code in wanted.items():
                own = np.flatnonzero((codes == code) & placed)
                for state in (True, False):
                    dots = centres[own[kept[own] == state]].astype(int)
                    paths[name][state] += "M%d %dh0" * len(dots) % tuple(dots.ravel().tolist())
    return paths
