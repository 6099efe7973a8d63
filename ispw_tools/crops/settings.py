"""What a build is asked for. `CropSettings` decide what is measured, and `Limits` what is kept of it."""

import math
from dataclasses import dataclass, replace
from typing import Literal

from ispw_tools.dataset.decisions import Decisions
from ispw_tools.errors import UsageError

Alignment = Literal["homography", "flow"]
Exposure = float | Literal["best", "all"] | None
MIN_SIZE_PX = 64


@dataclass(frozen=True)
class CropSettings:
    align: Alignment = "homography"
    size: int = 320
    stride: int = 160
    phone_srgb: bool = False
    whole: bool = False

    @property
    def dense(self) -> bool:
        """Whether anything is warped by flow."""
        return self.align == "flow" or self.whole

    def __post_init__(self) -> None:
        if self.align not in ("homography", "flow"):
            raise UsageError(f"--align is {self.align}. Give homography or flow.")
        if self.size < MIN_SIZE_PX or self.size % 2:
            raise UsageError(f"--size is {self.size}. Give an even number, {MIN_SIZE_PX} or more.")
        if self.stride < self.size / 16 or self.stride % 2:
            raise UsageError(
                f"--stride is {self.stride}. Give an even number, so that each crop starts on red, of at "
                "least a sixteenth of --size."
            )


@dataclass(frozen=True)
class Limits:
    min_ncc: float = 0.5
    max_misalignment: float = 1.25
    """In mosaic pixels."""
    max_changed: float = 0.45
    max_clipped: float = 1.0
    min_sharpness: float = 0.0

    def __post_init__(self) -> None:
        ranges = {"min_ncc": (-1, 1), "max_changed": (0, 1), "max_clipped": (0, 1)}
        for name, value in vars(self).items():
            low, high = ranges.get(name, (0, math.inf))
            if not low <= value <= high:
                raise UsageError(f"--{name.replace('_', '-')} is {value}. Give a value from {low} to {high}.")

    def changed(self, **values: float | None) -> "Limits":
        """These limits, but for the values that are not None."""
        return replace(self, **{name: value for name, value in values.items() if value is not None})


def decided_limits(decisions: Decisions) -> Limits:
    """The defaults, but for what `filter` has set."""
    return Limits(**decisions.values("limits").get("crops", {}))


def parse_exposure(ev: float | str | None) -> Exposure:
    if ev is None:
        return None
    if ev in ("best", "all"):
        return "best" if ev == "best" else "all"
    try:
        if math.isfinite(stops := float(ev)):
            return stops
    except ValueError:
        pass
    raise UsageError(f"--ev is {ev}. Give a number of stops such as 0 or -1, or best, or all.")
