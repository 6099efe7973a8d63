"""Charts for `templates/chart.html` to draw as SVG. Importing matplotlib would add a tenth to a build."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray


@dataclass(frozen=True)
class Series:
    name: str
    x: ArrayLike
    y: ArrayLike
    style: Literal["line", "dots", "area"] = "line"


@dataclass(frozen=True)
class Axis:
    label: str
    low: float
    high: float

    def share(self, values: ArrayLike) -> NDArray[np.float64]:
        """How far along the axis the values lie, from 0 to 1."""
        return (np.asarray(values, np.float64) - self.low) / (self.high - self.low)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        """The share and the text of a few round values."""
        rough = (self.high - self.low) / 6
        step = next(s for s in 10 ** np.floor(np.log10(rough)) * np.array([1, 2, 5, 10]) if s >= rough)
        values = np.arange(np.ceil(self.low / step - 1e-9), self.high / step + 1e-9) * step
        return [(float(self.share(value)), f"{value + 0:,g}") for value in values]


class Chart:
    """In a template: `{% from "chart.html" import draw %}`, then `{{ draw(chart) }}`."""

    def __init__(self, title: str, x_label: str, y_label: str, series: Sequence[Series]) -> None:
        self.title, self.series = title, series
        self.x = _axis(x_label, [one.x for one in series])
        self.y = _axis(y_label, [one.y for one in series])

    def path(self, series: Series, left: int, top: int, width: int, height: int) -> str:
        """The finite points as an SVG path in that box. Of dots that cover one another, one is drawn."""
        points = np.stack(
            [left + width * self.x.share(series.x), top + height * (1 - self.y.share(series.y))], 1
        )
        points = points[np.isfinite(points).all(axis=1)]
        if series.style == "dots":
            return "".join(f"M{x:g} {y:g}h0" for x, y in np.unique(points.round(), axis=0).tolist())
        return "M" + "L".join(f"{x:.1f} {y:.1f}" for x, y in points.tolist()) if len(points) else ""


def histogram(name: str, edges: ArrayLike, counts: ArrayLike) -> Series:
    """The outline of a histogram's bars."""
    return Series(name, np.repeat(edges, 2), np.pad(np.repeat(counts, 2), 1), "area")


def illuminant_chart(lights: Mapping[str, Sequence[Sequence[float]]]) -> Chart:
    """A dot for each camera R, G, B of each named group."""
    shares = {name: np.transpose(own) / np.sum(own, axis=1) for name, own in lights.items() if own}
    series = [Series(name, red, blue, "dots") for name, (red, _, blue) in shares.items()]
    return Chart("Illuminants, in camera RGB", "R / (R + G + B)", "B / (R + G + B)", series)


def _axis(label: str, columns: Sequence[ArrayLike]) -> Axis:
    values = np.concatenate([np.zeros(0), *(np.asarray(column, np.float64) for column in columns)])
    values = values[np.isfinite(values)]
    low, high = (float(values.min()), float(values.max())) if values.size else (0.0, 1.0)
    margin = 0.03 * (high - low) or 0.5
    return Axis(label, low - margin if low else 0, high + margin)
