"""What a check is given beside a shot's own evidence, and what it answers."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from ispw_tools.validate.evidence import Evidence
from ispw_tools.validate.selection import Shot

SOUND: Literal["sound"] = "sound"
_DIM_EV = -3.2


@dataclass(frozen=True)
class Fault:
    words: str
    samples: Sequence[str] = ()
    """The ids of those at fault, where it is not the whole shot."""
    narrow: bool = False
    """Close enough to the limit that an unusual scene could explain it."""


Answer = Fault | Literal["sound"] | None


@dataclass(frozen=True)
class Usual:
    """A measure's median and robust standard deviation, over three or more `captures`."""

    middle: float
    spread: float
    captures: int


@dataclass(frozen=True)
class Peers:
    """The shots from one pair of cameras, less those that an earlier fault makes unfit for the check."""

    shots: list[tuple[Shot, Evidence]]

    @cached_property
    def captures(self) -> int:
        return len({shot.capture for shot, _ in self.shots})

    @cached_property
    def whites_dn(self) -> dict[float, float]:
        """By black level, the white level that most captures with it state, if most agree."""
        stated = {
            shot.capture: (max(shot.camera["black_dn"]), shot.camera["white_dn"]) for shot, _ in self.shots
        }
        blacks = Counter(black for black, _ in stated.values())
        return {
            black: white
            for (black, white), count in Counter(stated.values()).items()
            if 2 * count > blacks[black]
        }

    @cached_property
    def peak_dn(self) -> int:
        return max(seen.peak_dn or 0 for _, seen in self.shots)

    @cached_property
    def cfa(self) -> str | None:
        """The Bayer pattern that all but a few state."""
        cfa, count = Counter(shot.camera.get("cfa") for shot, _ in self.shots).most_common(1)[0]
        return cfa if count >= max(3, 0.75 * len(self.shots)) else None

    @cached_property
    def contrast(self) -> Usual | None:
        return self._usual(lambda shot, seen: seen.contrast)

    @cached_property
    def key(self) -> Usual | None:
        return self._usual(key_ev)

    @cached_property
    def finish(self) -> Usual | None:
        return self._usual(lambda shot, seen: seen.finish_ev)

    @cached_property
    def gain(self) -> Usual | None:
        return self._usual(lambda shot, seen: None if is_dim(seen) else gain_ev(shot, seen))

    @cached_property
    def metered_gain(self) -> Usual | None:
        return self._usual(metered_gain_ev)

    @cached_property
    def stop(self) -> float:
        """How many stops the DSLR's tone curve makes of one, from the frames that are not the targets."""
        slopes = [
            (first.measured_ev - second.measured_ev) / (first.stated_ev - second.stated_ev)
            for first, second in (seen.steps for _, seen in self.shots if seen.steps)
            if first.stated_ev != second.stated_ev
        ]
        return float(np.clip(np.median(slopes or [1]), 0.7, 1.5))

    @cached_property
    def brackets(self) -> dict[str, dict[float, Evidence]]:
        """By capture and then by stated EV, the exposures that could be measured."""
        brackets: dict[str, dict[float, Evidence]] = defaultdict(dict)
        for shot, seen in self.shots:
            if seen.middle_grey_ev is not None:
                brackets[shot.capture][shot.ev] = seen
        return brackets

    def _usual(self, measure: Callable[[Shot, Evidence], float | None]) -> Usual | None:
        found = [
            (shot.capture, value) for shot, seen in self.shots if (value := measure(shot, seen)) is not None
        ]
        captures, values = len(dict(found)), np.array([value for _, value in found])
        if captures < 3:
            return None
        middle = np.median(values)
        return Usual(float(middle), 1.48 * float(np.median(np.abs(values - middle))), captures)


def is_glimpse(shot: Shot, seen: Evidence) -> bool:
    """Whether it is one small crop, which may well show a single surface in a corner of the frame."""
    return not shot.is_frame and len(shot.samples) == 1 and seen.pixels < 500_000


def is_dim(seen: Evidence) -> bool:
    """Whether even the RAW's bright parts use only a ninth of its range."""
    return seen.highlights_ev is not None and seen.highlights_ev < _DIM_EV


def gain_ev(shot: Shot, seen: Evidence) -> float | None:
    """Stops from the RAW's white down to the target's middle grey, as it would be at EV 0."""
    return None if seen.middle_grey_ev is None else -seen.middle_grey_ev - shot.ev


def key_ev(shot: Shot, seen: Evidence) -> float | None:
    """The target's lit part in stops from middle grey, as it would be at EV 0."""
    return None if seen.key_ev is None else seen.key_ev - shot.ev


def metered_gain_ev(shot: Shot, seen: Evidence) -> float | None:
    """The gain that is left when both cameras' shutter, aperture and ISO are allowed for."""
    gain, stops = gain_ev(shot, seen), []
    if gain is None:
        return None
    for role in ("raw", "target"):
        seconds, iso = (shot.camera.get(f"{role}_{name}") for name in ("exposure_s", "iso"))
        if not (seconds and iso):
            return None
        stops.append(np.log2(seconds * iso / (shot.camera.get(f"{role}_f_number") or 1) ** 2))
    return float(gain + (shot.camera.get("ev") or 0) + stops[0] - stops[1])
