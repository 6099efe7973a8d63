"""Redraw the report of a dataset of any kind."""

from dataclasses import dataclass
from pathlib import Path

from ispw_tools.dataset.folder import DatasetFolder, open_dataset
from ispw_tools.dataset.summary import by_split, summarise
from ispw_tools.report.balance import BALANCE_COLUMNS, Balance, balance_of
from ispw_tools.report.crops import write_crop_report
from ispw_tools.report.page import write_page
from ispw_tools.report.plots import illuminant_chart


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
        lights: dict[str, list[list[float]]] = {}
        for row in filter(lambda row: row["illuminant"], samples):
            lights.setdefault(row["split"], []).append(row["illuminant"])
        write_page(
            page,
            "imported-night.html",
            name=dataset.root.name,
            title=dataset.info["imported"]["title"],
            balance=balance,
            chart=illuminant_chart(by_split(lights)),
            unused=[row for row in captures if row["reason"]],
        )
    else:
        from ispw_tools.night import report  # no other kind of dataset needs the night flow

        report.write_report(dataset, progress)
    return Report(page, balance)
