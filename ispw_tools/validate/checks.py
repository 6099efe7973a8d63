"""The checks: each weighs one shot's evidence, beside that of the other shots from the same cameras.

A check answers with a `Fault`, with `SOUND`, or with None where the pictures cannot tell.
docs/validating.md gives the reason for each limit.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from ispw_tools.validate.evidence import MATCHING, Evidence
from ispw_tools.validate.selection import Shot

SOUND: Literal["sound"] = "sound"
_BIT_DEPTH_WHITES = (1023, 4095, 16383)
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
    def contrast(self) -> "Usual | None":
        return self._usual(lambda shot, seen: seen.contrast)

    @cached_property
    def key(self) -> "Usual | None":
        return self._usual(_key_ev)

    @cached_property
    def finish(self) -> "Usual | None":
        return self._usual(lambda shot, seen: seen.finish_ev)

    @cached_property
    def gain(self) -> "Usual | None":
        return self._usual(lambda shot, seen: None if _is_dim(seen) else _gain_ev(shot, seen))

    @cached_property
    def metered_gain(self) -> "Usual | None":
        return self._usual(_metered_gain_ev)

    @cached_property
    def brackets(self) -> dict[str, dict[float, Evidence]]:
        """By capture and then by stated EV, the exposures that could be measured."""
        brackets: dict[str, dict[float, Evidence]] = defaultdict(dict)
        for shot, seen in self.shots:
            if seen.middle_grey_ev is not None:
                brackets[shot.capture][shot.ev] = seen
        return brackets

    def _usual(self, measure: Callable[[Shot, Evidence], float | None]) -> "Usual | None":
        found = [
            (shot.capture, value) for shot, seen in self.shots if (value := measure(shot, seen)) is not None
        ]
        captures, values = len(dict(found)), np.array([value for _, value in found])
        if captures < 3:
            return None
        middle = np.median(values)
        return Usual(float(middle), 1.48 * float(np.median(np.abs(values - middle))), captures)


@dataclass(frozen=True)
class Usual:
    """A measure's median and robust standard deviation, over three or more `captures`."""

    middle: float
    spread: float
    captures: int


def unreadable(shot: Shot, seen: Evidence, peers: Peers) -> Answer:
    return Fault(next(iter(seen.unreadable.values())), list(seen.unreadable)) if seen.unreadable else SOUND


def bayer_phase(shot: Shot, seen: Evidence, peers: Peers) -> Answer:
    if (ratio := seen.green_mismatch) is None or 0.7 < ratio < 2:
        return None
    return (
        SOUND
        if ratio < 1
        else Fault(f"Its two greens differ {ratio:.0f} times as much as its red and blue do.")
    )


def shuffled_pairs(shot: Shot, seen: Evidence, peers: Peers) -> Answer:
    if not seen.matches:
        return None
    likeness = {name: match.likeness for name, match in seen.matches.items()}
    whole = len(likeness) >= 3 or shot.is_frame
    limit = MATCHING if whole and np.median(list(likeness.values())) < MATCHING else 0.22
    if not (strangers := [name for name, value in likeness.items() if value < limit]):
        return SOUND if max(likeness.values()) >= MATCHING else None
    worst = np.median([likeness[name] for name in strangers])
    counted = f" in {len(strangers)} of {len(likeness)} crops" * (len(shot.samples) > 1)
    return Fault(f"The detail of RAW and target correlates by only {worst:.2f}{counted}.", strangers)


def shifted_targets(shot: Shot, seen: Evidence, peers: Peers) -> Answer:
    matches = {name: match for name, match in seen.matches.items() if match.likeness >= MATCHING}
    if not matches:
        return None
    shifts = np.array([match.shift_xy_px for match in matches.values()])
    lengths, (x, y) = np.hypot(*shifts.T), np.median(shifts, axis=0)
    slack = float(np.median([match.coarseness for match in matches.values()]))
    if np.hypot(x, y) > slack * (0.75 if len(matches) >= 4 or shot.is_frame else 2.5):
        return Fault(f"The target lies {x:+.1f} px across and {y:+.1f} px down from its RAW.")
    if np.median(lengths) > 2.5 * slack:
        return Fault(f"Its targets lie {np.median(lengths):.1f} px from their RAWs, in no one direction.")
    far = [
        name
        for (name, match), length in zip(matches.items(), lengths, strict=True)
        if length > 6 * match.coarseness
    ]
    if far:
        return Fault(
            f"{len(far)} of {len(matches)} targets lie up to {lengths.max():.0f} px from their RAWs.",
            far,
            True,
        )
    return SOUND


def black_level(shot: Shot, seen: Evidence, peers: Peers) -> Answer:
    if seen.black is None:
        return None
    if abs(seen.black) < (limit := 0.003 if shot.is_frame else 0.006):
        return SOUND
    stated = float(np.mean(shot.camera["black_dn"]))
    found = max(stated + seen.black * (shot.camera["white_dn"] - stated), 0)
    words = f"Its black level is given as {stated:g}, but its shadows put it near {found:.0f}."
    return Fault(words, narrow=abs(seen.black) < 2 * limit)


def white_level(shot: Shot, seen: Evidence, peers: Peers) -> Answer:
    if seen.peak_dn is None:
        return None
    black, white = max(shot.camera["black_dn"]), shot.camera["white_dn"]
    given, span = f"Its white level is given as {white:g}, but", white - black
    if seen.peak_dn > black + 1.15 * span:
        return Fault(f"{given} its values reach {seen.peak_dn}.")
    if seen.plateau_dn:
        return (
            Fault(f"{given} it clips at {seen.plateau_dn}.")
            if seen.plateau_dn < black + 0.75 * span
            else SOUND
        )
    usual = peers.whites_dn.get(black, white)
    if (
        not 0.72 < (usual - black) / span < 1 / 0.72
        and seen.peak_dn <= usual
        and peers.peak_dn <= 1.15 * usual
    ):
        return Fault(f"{given} the camera's other captures with this black level give {usual:g}.")
    true_white = next((level for level in _BIT_DEPTH_WHITES if peers.peak_dn <= level), white)
    # Three captures would have shown a highlight. With fewer, the black level must be out of proportion too.
    if usual == white and 3.5 * true_white < white and (peers.captures >= 3 or 0 < black < white / 60):
        return Fault(
            f"{given} no value from this camera is over {peers.peak_dn}, as if it were {true_white}."
        )
    return SOUND if usual == white and 0.5 < (peers.peak_dn - black) / span < 1.15 else None


def swapped_red_blue(shot: Shot, seen: Evidence, peers: Peers) -> Answer:
    agreement, cfa = seen.warmth_agreement, shot.camera.get("cfa")
    if agreement is not None and agreement < -0.4:
        words = f"What is redder in the RAW is bluer in the target (a correlation of {agreement:.2f})."
        return Fault(words, narrow=agreement > -0.7)
    if not shot.is_frame:
        return SOUND if agreement is not None and agreement > 0.4 else None
    # A frame's target may be rendered from its own RAW, and then agrees with either order.
    if cfa and peers.cfa == cfa.translate(str.maketrans("RB", "BR")):
        return Fault(f"Its pattern is given as {cfa}, but the camera's other frames give {peers.cfa}.")
    own, mirrored = seen.off_white_deg, seen.mirrored_off_white_deg
    if own is None or mirrored is None or seen.scene_light_deg is None or seen.scene_light_deg > own / 2 + 1:
        return None
    if own > 7 and mirrored < own / 2:
        words = f"Its light is {own:.0f}° from any lamp or daylight, and {mirrored:.0f}° with red and blue exchanged."
        return Fault(words, narrow=own < 12)
    return SOUND if mirrored > 7 else None


def linear_target(shot: Shot, seen: Evidence, peers: Peers) -> Answer:
    contrast, gain, usual = seen.contrast, _gain_ev(shot, seen), peers.contrast
    if contrast is None:
        return None
    words = f"A stop in the RAW is {contrast:.1f} stops in the target"
    if contrast < 1.25:
        return SOUND
    if usual and contrast > (1.7 if is_glimpse(shot, seen) else 1.4) * usual.middle:
        return Fault(f"{words}, against {usual.middle:.1f} in the other captures.", narrow=contrast < 2)
    # A strong tone curve has as much contrast as a weak one has in linear light, but it is not as dark.
    if shot.is_frame:
        dark = shot.camera["target_by"] == "automatic" or (seen.key_ev or 0) < -2.3
    else:
        all_dark = usual and peers.gain and usual.middle > 1.45 and peers.gain.middle < 2.6
        dark = bool(all_dark) or (contrast > 1.7 and gain is not None and gain < 3.2)
    if contrast > 2 or dark:
        return Fault(f"{words}, where sRGB has 1, and the target is dark for it.", narrow=contrast < 2)
    return None


def stray_exposure(shot: Shot, seen: Evidence, peers: Peers) -> Answer:
    gain, key = _gain_ev(shot, seen), _key_ev(shot, seen)
    if (
        seen.key_ev is not None
        and not -7 < seen.key_ev < 2.45
        and gain is None
        and not is_glimpse(shot, seen)
    ):
        return Fault(f"The target is all but {'white' if seen.key_ev > 0 else 'black'}.", narrow=True)
    if shot.is_frame and key is not None:
        return _stray_finish(shot, seen, key, peers)
    if gain is None or key is None:
        return None
    bracket = peers.brackets[shot.capture]
    if shot.ev != min(bracket, key=abs):
        return _stray_step(shot.ev, bracket)
    if not (peers.gain and peers.key):
        if (gain > 4.7 and key > 1.7 and not _is_dim(seen)) or (gain < 2.1 and key < -1.2):
            return Fault(f"The target is {_stops(key)} than middle grey, and its RAW is not.", narrow=True)
        return None
    usual_gain, usual_key = peers.gain.middle, peers.key.middle
    if (usual_gain > 4.4 and usual_key > 1.3) or (usual_gain < 2.35 and usual_key < -0.7):
        return Fault(
            f"These cameras' targets are {_stops(usual_key)} than middle grey, and their RAWs are not."
        )

    off = gain - usual_gain
    odd_look = np.sign(off) * (key - usual_key)
    # An odd RAW is no fault. It leaves the target looking like the others, and the exposure tags tell of it.
    metered, usual_metered = _metered_gain_ev(shot, seen), peers.metered_gain
    if metered is not None and usual_metered and usual_metered.spread < 0.15:
        unmetered = metered - usual_metered.middle
        if abs(unmetered) < 0.4 and odd_look < 1.2:
            return SOUND
        if usual_metered.captures >= 8 and abs(unmetered) > 0.7 and abs(off) > 0.5 and odd_look > 0:
            return Fault(f"The target is {_stops(unmetered)} than both cameras' exposure tags imply.")
    if _is_dim(seen) and off > 0 and odd_look < 1.2:
        return None
    if is_glimpse(shot, seen):  # vignetting alone can put one crop a stop from another
        limit = max(1.5, 3.5 * peers.gain.spread)
    else:
        limit = 1.5 if peers.gain.captures >= 8 and peers.gain.spread > 0.5 else 1.05
    # Scenes differ far more in look than cameras do in gain, so the look counts for little.
    if abs(off) + 0.12 * odd_look > limit + 0.3 * abs(shot.ev):
        words = f"For what its RAW shows, the target is {_stops(off)} than the other captures'."
        return Fault(words, narrow=abs(off) < 1.5 * limit)
    return SOUND


def _stray_step(ev: float, bracket: dict[float, Evidence]) -> Answer:
    """Two exposures of one RAW differ by their stated stops, or by fewer where the tone curve flattens."""
    inner = min(
        (other for other in bracket if abs(other) <= abs(ev) and other != ev),
        key=lambda other: abs(other - ev),
    )
    (grey, key), (inner_grey, inner_key) = (
        (bracket[one].middle_grey_ev or 0, bracket[one].key_ev or 0) for one in (ev, inner)
    )
    steps = np.array([inner_grey - grey, key - inner_key])
    shares = steps / (ev - inner)
    if shares.max() < 0.2 or shares.min() > 1.3 + 0.3 / abs(ev - inner):
        return Fault(f"Its EV {ev:+g} target is {_stops(steps.mean())} than its EV {inner:+g} one.")
    return SOUND


def _stray_finish(shot: Shot, seen: Evidence, key: float, peers: Peers) -> Answer:
    """Tone mapping gives each frame its own gain, so only the results can be compared."""
    if seen.finish_ev is not None:
        if shot.camera["target_by"] == "automatic":
            words = f"The target is {_stops(seen.finish_ev)} than its sliders make it."
            return Fault(words) if abs(seen.finish_ev) > 0.6 else SOUND
        if abs(off := seen.finish_ev - (peers.finish.middle if peers.finish else 0)) > 1.25:
            return Fault(f"The target was finished {_stops(off)} than is usual here.", narrow=abs(off) < 2)
    elif peers.key and abs(off := key - peers.key.middle) > max(1.8, 3.5 * peers.key.spread):
        return Fault(f"The target is {_stops(off)} than the other frames'.", narrow=True)
    if peers.key and not -3 < peers.key.middle < 0.7:
        return Fault(f"The lit parts of these targets are {_stops(peers.key.middle)} than middle grey.")
    return SOUND if peers.key else None


def illuminant(shot: Shot, seen: Evidence, peers: Peers) -> Answer:
    # Two cameras' automatic white balance differs by some degrees; a frame's label made its target.
    limit = 4 if shot.is_frame and shot.camera.get("target_by") in ("automatic", "sliders") else 7
    if (angle := seen.target_light_deg) is not None and angle > limit:
        return Fault(
            f"Its stated light is {angle:.0f}° from what the target shows as grey.", narrow=angle < 2 * limit
        )
    if seen.scene_light_deg is None:
        return None if angle is None else SOUND
    if (doubt := np.hypot(seen.scene_light_deg, seen.off_white_deg or 0)) < 10:
        return SOUND
    lamps = f", and {seen.off_white_deg:.0f}° from any lamp or daylight" if seen.off_white_deg else ""
    words = f"Its label is {seen.scene_light_deg:.0f}° from the nearest estimate that its scene gives{lamps}."
    return Fault(words, narrow=bool(doubt < 20))


def is_glimpse(shot: Shot, seen: Evidence) -> bool:
    """Whether it is one small crop, which may well show a single surface in a corner of the frame."""
    return not shot.is_frame and len(shot.samples) == 1 and seen.pixels < 500_000


def _is_dim(seen: Evidence) -> bool:
    return seen.highlights_ev is not None and seen.highlights_ev < _DIM_EV


def _gain_ev(shot: Shot, seen: Evidence) -> float | None:
    """Stops from the RAW's white down to the target's middle grey, as it would be at EV 0."""
    return None if seen.middle_grey_ev is None else -seen.middle_grey_ev - shot.ev


def _key_ev(shot: Shot, seen: Evidence) -> float | None:
    return None if seen.key_ev is None else seen.key_ev - shot.ev


def _metered_gain_ev(shot: Shot, seen: Evidence) -> float | None:
    """The gain that is left when both cameras' shutter, aperture and ISO are allowed for."""
    gain, stops = _gain_ev(shot, seen), []
    for role in ("raw", "target"):
        seconds, iso = (shot.camera.get(f"{role}_{name}") for name in ("exposure_s", "iso"))
        if gain is None or not (seconds and iso):
            return None
        stops.append(np.log2(seconds * iso / (shot.camera.get(f"{role}_f_number") or 1) ** 2))
    return float(gain + (shot.camera.get("ev") or 0) + stops[0] - stops[1])


def _stops(ev: float) -> str:
    return f"{abs(ev):.1f} stops {'brighter' if ev > 0 else 'darker'}"
