"""Redraw the report of a dataset of any kind."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ispw_tools.dataset.folder import DatasetFolder, Row, open_dataset
from ispw_tools.dataset.summary import in_split_order, summarise
from ispw_tools.report.balance import BALANCE_COLUMNS, Balance, balance_of
from ispw_tools.report.crops import write_crop_report
from ispw_tools.report.page import write_page
from ispw_tools.report.plots import Chart, Series


@dataclass(frozen=True)
class Report:
    page: Path
    balance: Balance


def report_dataset(dataset: str | Path, *, progress: bool = True) -> Report:
    """Write a dataset's report.html anew from its manifests, and tell how alike its splits are."""
    return write_report(open_dataset(dataset), progress)


def write_report(dataset: DatasetFolder, progress: bool = False) -> Report:
    page = dataset.root / "report.html"
    if dataset.kind == "crops":
        return Report(page, write_crop_report(dataset, summarise(dataset), progress))
    captures = dataset.rows("captures", [*BALANCE_COLUMNS, "split", "reason", "detail"])
    # Before the first render, the frames that wait for labels are what there is to balance.
    samples = dataset.rows("labels") if dataset.has("labels") else captures
    balance = balance_of({(row["split"], row["capture_id"]): 1 for row in samples if row["split"]}, captures)
    if dataset.imported:
        write_page(
            page,
            "imported-night.html",
            name=dataset.root.name,
            title=dataset.info["imported"]["title"],
            balance=balance,
            chart=_illuminants(samples),
            unused=[row for row in captures if row["reason"]],
        )
    else:
        from ispw_tools.night.report import (
            write_report as write_night_report,
        )  # needs rawpy, which imports do not

        write_night_report(dataset)
    return Report(page, balance)


def _illuminants(labels: list[Row]) -> Chart:
    shares = defaultdict(list)
    for row in labels:
        if row["illuminant"]:
            shares[row["split"]].append(np.divide(row["illuminant"], sum(row["illuminant"])))
    series = []
    for split in in_split_order(shares):
        red, _, blue = np.transpose(shares[split])
        series.append(Series(split, red, blue, "dots"))
    return Chart("Illuminants, in camera RGB", "R / (R + G + B)", "B / (R + G + B)", series)
