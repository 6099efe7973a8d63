"""Redraw the report of a dataset of any kind."""

from pathlib import Path

from ispw_tools.dataset.folder import DatasetFolder
from ispw_tools.dataset.summary import summarise
from ispw_tools.report.crops import write_crop_report


def write_report(dataset: DatasetFolder) -> Path:
    return write_crop_report(dataset, summarise(dataset))
