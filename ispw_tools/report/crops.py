"""report.html of a crop dataset. It reads the dataset alone, a batch of rows at a time."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ispw_tools.align.features import shrink
from ispw_tools.align.geometry import corners, project
from ispw_tools.align.warp import eight_bit
from ispw_tools.dataset.folder import DatasetFolder, Row
from ispw_tools.dataset.png import encode_jpeg, read_picture
from ispw_tools.dataset.samples import COLOUR_COLUMNS, render_like
from ispw_tools.dataset.summary import CropSummary, value_counts
from ispw_tools.errors import SourceError
from ispw_tools.isp.orientation import upright, upright_from_stored, upright_size
from ispw_tools.report.balance import BALANCE_COLUMNS, Balance, balance_of
from ispw_tools.report.page import write_page
from ispw_tools.report.plots import Chart, histogram

_BINS = {"ncc": np.linspace(0, 1, 51), "misalignment_px": np.linspace(0, 4, 81)}
_PAIRS = 6
_PAIR_PX = 640
_MEASURES = ("sharpness", *_BINS)
_CARDS = 200
"""Of more captures, those that keep the smallest share of their crops are shown, to keep the page small."""
_CAPTURE_COLUMNS = [
    *("status", "detail", "raw_source", "target_source", "paired_by", "ev", "scale", "split"),
    *("width", "height", "orientation", "target_width", "target_height", "target_orientation"),
    *("homography", "preview_path", *COLOUR_COLUMNS, *BALANCE_COLUMNS),
]


class _Crops:
    """What the page needs of the whole `crops` manifest. Its size grows with the captures alone."""

    def __init__(self, dataset: DatasetFolder) -> None:
        self.counts = {name: np.zeros((2, len(edges) - 1), int) for name, edges in _BINS.items()}
        self.totals: Counter[str] = Counter()
        """By capture."""
        self.kept: Counter[tuple[str, str | None]] = Counter()
        """By split and capture."""
        self.extremes: dict[str, dict[str | int, tuple[float, Row]]] = defaultdict(dict)
        columns = ["capture_id", "x", "y", "kept", "split", "raw_path", "target_path", *_MEASURES]
        for batch in dataset.batches("crops", columns):
            self.totals.update(value_counts(batch["capture_id"]))
            kept = batch.filter(batch["kept"])
            for name, edges in _BINS.items():
                every, ours = (
                    np.histogram(_column(b, name).clip(0, edges[-1]), edges)[0] for b in (batch, kept)
                )
                self.counts[name] += [every - ours, ours]
            self._add_kept(kept)

    def _add_kept(self, kept: pa.RecordBatch) -> None:
        (splits, split_codes), (captures, capture_codes) = _coded(kept["split"]), _coded(kept["capture_id"])
        pairs, counts = np.unique(capture_codes * len(splits) + split_codes, return_counts=True)
        for pair, count in zip(pairs.tolist(), counts.tolist(), strict=True):
            self.kept[splits[pair % len(splits)] or "unsplit", captures[pair // len(splits)]] += count
        misalignment = _column(kept, "misalignment_px")
        if np.isnan(misalignment).all():  # as in an import
            for number in range(0, len(kept), -(-len(kept) // _PAIRS) or 1):
                self.extremes["Some"][len(self.extremes["Some"])] = (0, kept.slice(number, 1).to_pylist()[0])
            return
        # A sharp crop shows good alignment best. Each capture offers one crop, so that the page is varied.
        clarity = _column(kept, "sharpness") * _column(kept, "ncc") ** 16  # a passer-by lowers the NCC
        merits = {"The best": clarity / (misalignment + 0.1), "The worst": misalignment}
        for name, merit in merits.items():
            order = np.argsort(-merit, kind="stable")
            firsts = np.sort(np.unique(capture_codes[order], return_index=True)[1])
            for number in order[firsts[:_PAIRS]].tolist():
                row = kept.slice(number, 1).to_pylist()[0]
                if merit[number] > self.extremes[name].get(row["capture_id"], (-1,))[0]:
                    self.extremes[name][row["capture_id"]] = merit[number], row

    def chart(self, column: str, title: str, x_label: str) -> Chart:
        rejected, kept = self.counts[column]
        series = [histogram("kept", _BINS[column], kept), histogram("rejected", _BINS[column], rejected)]
        return Chart(title, x_label, "crops", series)


def _column(batch: pa.RecordBatch, name: str) -> NDArray:
    """With NaN for null. Arrow's `to_numpy` would import pandas, which takes longer than the whole page."""
    return np.asarray(batch.select([name]).to_tensor(null_to_nan=True))[:, 0] if len(batch) else np.zeros(0)


def _coded(texts: pa.Array) -> tuple[list, NDArray]:
    """The distinct values, and each row's index into them."""
    coded = texts.dictionary_encode("encode")
    return coded.dictionary.to_pylist(), np.from_dlpack(coded.indices)


def write_crop_report(dataset: DatasetFolder, summary: CropSummary) -> Balance:
    """Write the page at `summary.report`, and return the balance of the splits that it shows."""
    crops = _Crops(dataset)
    captures = {row["capture_id"]: row for row in dataset.rows("captures", _CAPTURE_COLUMNS)}
    balance = balance_of(crops.kept, captures.values())
    kept = Counter({key: count for (_, key), count in crops.kept.items()})
    neediest = sorted(captures, key=lambda key: kept[key] / (crops.totals[key] or 1))
    shown = set(neediest[:_CARDS])
    centres = _centres(dataset, shown)
    charts = [
        crops.chart("ncc", "NCC", "zero-mean NCC; the first bar holds all below 0"),
        crops.chart("misalignment_px", "Misalignment", "pixels; the last bar holds all beyond"),
    ]
    write_page(
        summary.report,
        "crops.html",
        name=dataset.root.name,
        summary=summary,
        settings=dataset.info["settings"],
        balance=balance,
        charts=charts if crops.counts["ncc"].any() else [],
        pairs={name: list(_pairs(dataset, captures, found)) for name, found in crops.extremes.items()},
        capture_count=len(captures),
        card_count=len(shown),
        cards=(
            _card(dataset, row) | {"kept": kept[key], "total": crops.totals[key], "centres": centres[key]}
            for key, row in captures.items()
            if key in shown
        ),
    )
    return balance


def _centres(dataset: DatasetFolder, captures: set[str]) -> dict[str, tuple[list, list]]:
    """Of these captures' rejected crops, and of their kept ones."""
    centres: dict[str, tuple[list, list]] = defaultdict(lambda: ([], []))
    for batch in dataset.batches("crops", ["capture_id", "x", "y", "size", "kept"]):
        names, codes = _coded(batch["capture_id"])
        for code in (code for code, name in enumerate(names) if name in captures):
            numbers = np.flatnonzero(codes == code)
            for row in batch.slice(numbers[0], numbers[-1] - numbers[0] + 1).to_pylist():
                if row["capture_id"] == names[code] and row["x"] is not None:
                    centres[names[code]][row["kept"]].append([row[axis] + row["size"] // 2 for axis in "xy"])
    return centres


def _pairs(
    dataset: DatasetFolder, captures: dict[str, Row], found: dict[str | int, tuple[float, Row]]
) -> Iterator[Row]:
    for _, row in sorted(found.values(), key=lambda entry: -entry[0])[:_PAIRS]:
        capture = (
            captures.get(row["capture_id"]) or dict.fromkeys(_CAPTURE_COLUMNS) | dataset.info["imported"]
        )
        with suppress(SourceError):  # `verify` is the place to learn of a lost file
            target = eight_bit(read_picture(dataset.file(row["target_path"])))
            render = render_like(read_picture(dataset.file(row["raw_path"])), capture, target)
            turn = capture["orientation"] or 1
            render, target = (upright(shrink(picture, _PAIR_PX), turn) for picture in (render, target))
            source = row["raw_path"] if row["x"] is None else capture["raw_source"]
            yield row | {"source": source, "pictures": [render, target, _checkered(render, target)]}


def _checkered(first: NDArray, second: NDArray) -> NDArray:
    """Alternate squares of the two. An edge that steps between squares is misaligned."""
    y, x = np.ogrid[: len(first), : first.shape[1]]
    return np.where(((8 * y // len(first) + 8 * x // len(first)) % 2 == 0)[..., None], first, second)


def _card(dataset: DatasetFolder, capture: Row) -> Row:
    card = capture | {"picture": None}
    role = "" if capture["raw_source"] else "target_"
    size, orientation = (capture[f"{role}width"], capture[f"{role}height"]), capture[f"{role}orientation"]
    if capture["preview_path"] and dataset.file(capture["preview_path"]).exists():
        preview = upright(read_picture(dataset.file(capture["preview_path"])), orientation)
        card |= {"picture": encode_jpeg(preview, 70), "size": upright_size(size, orientation), "overlap": []}
        card["turn"] = upright_from_stored(size, orientation)[:2].T.ravel().tolist()
        if capture["homography"]:
            mosaic_from_photo = np.linalg.inv(np.reshape(capture["homography"], (3, 3)))
            outline = project(mosaic_from_photo, corners((capture["target_width"], capture["target_height"])))
            card["overlap"] = outline.round().astype(int).ravel().tolist()
    return card
