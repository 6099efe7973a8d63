"""report.html of a crop dataset, from the dataset alone."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
from numpy.typing import NDArray

from ispw_tools.align.features import shrink
from ispw_tools.align.geometry import corners, project
from ispw_tools.align.warp import eight_bit
from ispw_tools.dataset.files import is_written
from ispw_tools.dataset.folder import DatasetFolder, Row
from ispw_tools.dataset.pictures import encode_jpeg, read_picture
from ispw_tools.dataset.samples import COLOUR_COLUMNS, render_like
from ispw_tools.dataset.summary import CropSummary
from ispw_tools.errors import SourceError
from ispw_tools.isp.orientation import upright, upright_from_stored, upright_size
from ispw_tools.report.balance import BALANCE_COLUMNS, Balance, balance_of
from ispw_tools.report.census import BINS, Census, crop_centres
from ispw_tools.report.page import write_page
from ispw_tools.report.plots import Chart, histogram

_PAIR_PX = 640
_CARDS = 200
"""Of more captures, those that keep the smallest share of their crops are shown, to keep the page small."""
_CHARTS = {
    "ncc": ("NCC", "zero-mean NCC; the first bar holds all below 0"),
    "misalignment_px": ("Misalignment", "pixels; the last bar holds all beyond"),
}
_PAIR_COLUMNS = ("capture_id", "x", "y", "raw_path", "target_path", *BINS)
_CARD_COLUMNS = (
    *("capture_id", "status", "detail", "raw_source", "target_source", "paired_by", "scale", "split"),
    *("width", "height", "orientation", "target_width", "target_height", "target_orientation"),
    *("homography", "preview_path", *COLOUR_COLUMNS),
)


def write_crop_report(dataset: DatasetFolder, summary: CropSummary, progress: bool = False) -> Balance:
    """Write the page at `summary.report`, and return the balance of the splits that it shows."""
    crops = dataset.manifest("crops")
    census, captures = Census(crops, progress), dataset.rows("captures", BALANCE_COLUMNS)
    balance = balance_of(census.kept, captures)
    kept = Counter({key: count for (_, key), count in census.kept.items()})
    ids = [row["capture_id"] for row in captures]
    shown = set(sorted(ids, key=lambda key: kept[key] / (census.totals[key] or 1))[:_CARDS])
    examples = crops.rows_at({number for own in census.examples.values() for number in own}, _PAIR_COLUMNS)
    needed = shown | {row["capture_id"] for row in examples.values()}
    rows = dataset.manifest("captures").rows_at(
        (n for n, key in enumerate(ids) if key in needed), _CARD_COLUMNS
    )
    details = {row["capture_id"]: row for row in rows.values()}
    with ThreadPoolExecutor(2) as threads:  # they draw the pairs while this thread compiles the template
        pairs = {
            name: filter(None, threads.map(partial(_pair, dataset, details), [examples[n] for n in own]))
            for name, own in census.examples.items()
        }
        centres = crop_centres(crops, shown)
        write_page(
            summary.report,
            "crops.html",
            name=dataset.root.name,
            summary=summary,
            settings=dataset.info["settings"],
            balance=balance,
            charts=[_chart(name, counts) for name, counts in census.histograms.items() if counts.any()],
            pairs=((name, list(own)) for name, own in pairs.items()),
            capture_count=len(captures),
            card_count=len(shown),
            cards=(
                _card(dataset, row)
                | {"kept": kept[key], "total": census.totals[key], "centres": centres[key]}
                for key, row in details.items()
                if key in shown
            ),
        )
    return balance


def _chart(measure: str, counts: NDArray) -> Chart:
    rejected, kept = counts
    series = [histogram("kept", BINS[measure], kept), histogram("rejected", BINS[measure], rejected)]
    return Chart(*_CHARTS[measure], "crops", series)


def _pair(dataset: DatasetFolder, captures: dict[str, Row], crop: Row) -> Row | None:
    capture = captures.get(crop["capture_id"]) or dict.fromkeys(_CARD_COLUMNS) | dataset.info["imported"]
    try:
        target = eight_bit(read_picture(dataset.file(crop["target_path"])))
        render = render_like(read_picture(dataset.file(crop["raw_path"])), capture, target)
    except SourceError:  # `verify` is the place to learn of a lost file
        return None
    render, target = (upright(shrink(one, _PAIR_PX), capture["orientation"] or 1) for one in (render, target))
    return crop | {
        "source": crop["raw_path"] if crop["x"] is None else capture["raw_source"],
        "pictures": [encode_jpeg(picture) for picture in (render, target, _checkered(render, target))],
    }


def _checkered(first: NDArray, second: NDArray) -> NDArray:
    """Alternate squares of the two. An edge that steps between squares is misaligned."""
    height, width = first.shape[:2]
    odd_rows, odd_columns = (8 * np.arange(side) // side % 2 == 1 for side in (height, width))
    odd = odd_rows[:, None] ^ odd_columns.repeat(3)
    return np.where(odd.reshape(first.shape), second, first)


def _card(dataset: DatasetFolder, capture: Row) -> Row:
    if not (capture["preview_path"] and is_written(preview := dataset.file(capture["preview_path"]))):
        return capture | {"picture": None}
    role = "" if capture["raw_source"] else "target_"
    size, orientation = (capture[f"{role}width"], capture[f"{role}height"]), capture[f"{role}orientation"]
    overlap = []
    if capture["homography"]:
        mosaic_from_photo = np.linalg.inv(np.reshape(capture["homography"], (3, 3)))
        outline = project(mosaic_from_photo, corners((capture["target_width"], capture["target_height"])))
        overlap = outline.round().astype(int).ravel().tolist()
    return capture | {
        "picture": preview.read_bytes(),
        "stored_size": size,
        "size": upright_size(size, orientation),
        "turn": upright_from_stored(size, orientation)[:2].T.ravel().tolist(),
        "overlap": overlap,
    }
