"""What a run has to show: a few lines, and a page of curves and pictures."""

from typing import Any

import numpy as np

from ispw_tools.report.page import write_page
from ispw_tools.report.plots import Chart, Series
from ispw_tools.training.evaluation import SCORE_NAMES, Example
from ispw_tools.training.runs import Run

_SCORE_TEXTS = {"psnr": "PSNR {:.2f} dB", "angular": "illuminant error {:.2f} degrees"}


def summary(run: Run) -> str:
    """A finished run in a few lines."""
    latest = run.history.scores[-1]
    scores = ", ".join(text.format(latest[name]) for name, text in _SCORE_TEXTS.items() if name in latest)
    lines = [
        f"Trained {run.design.model} ({run.design.size}, {run.parameters:,} parameters) "
        f"for {run.history.step:,} steps.",
        f"On {run.history.scored_on} samples: {scores}.",
        "The loss was aligned with DIS flow, where the ISPW paper has PWC-Net."
        * (run.design.settings.get("align", "none") != "none"),
        "The dataset has no targets, so only illuminants were learned." * (not run.renders),
        f"Curves and pictures: {run.path / 'report.html'}",
    ]
    return "\n".join(filter(None, lines))


def write_report(run: Run, description: dict[str, Any], examples: list[Example]) -> None:
    """Write RUN/report.html."""
    history, charts = run.history, []
    for phase in dict.fromkeys(entry["phase"] for entry in history.losses):
        entries = [entry for entry in history.losses if entry["phase"] == phase]
        terms = [name for name in entries[0] if name not in ("step", "phase")]
        charts.append(
            Chart(f"Losses of the {phase} phase", "step", "loss", [_series(entries, t) for t in terms])
        )
    for name, title in SCORE_NAMES.items():
        if any(name in entry for entry in history.scores):
            charts.append(
                Chart(f"On {history.scored_on} samples", "step", title, [_series(history.scores, name)])
            )
    write_page(
        run.path / "report.html",
        "run.html",
        run=run,
        description=description,
        score_names=SCORE_NAMES,
        charts=charts,
        examples=examples,
    )


def _series(entries: list[dict[str, Any]], name: str) -> Series:
    return Series(name, [entry["step"] for entry in entries], [entry.get(name, np.nan) for entry in entries])
