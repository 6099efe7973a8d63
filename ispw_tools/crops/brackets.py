"""Group a card's photos into exposure brackets.

Time alone cannot do it: frames may be 20 s apart, and an exposure longer than the pause between two
brackets. So the photos are cut into the fewest runs that could be brackets, and content checks the joins.
"""

import math
import re
from bisect import bisect
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, pairwise
from statistics import median, mode

from ispw_tools.camera.records import Tags
from ispw_tools.survey.shots import Shot

MAX_FRAMES = 9
_MAX_PAUSE_S = 60
_MAX_PAUSE_WITH_SIZE_S = 600
_BURST_GAP_S = 2
"""Frames closer than this were shot by the camera's own bracketing."""
_SAME_STOPS = 0.2
_MIN_MANUAL_STOPS = 0.8
"""Smaller steps between slow frames are the meter's doing, not a person's."""

Join = tuple[Shot, Shot]


@dataclass(frozen=True)
class Bracket:
    frames: tuple[Shot, ...]
    """The darkest first. A damaged frame keeps its place if its tags could be read."""
    evs: tuple[float | None, ...]
    """Stops from the middle exposure; None where that cannot be known."""

    @property
    def taken_s(self) -> float | None:
        return min((frame.tags.taken_s for frame in self.frames if frame.tags.taken_s), default=None)

    @property
    def face(self) -> Shot:
        """The sound frame nearest the middle, which stands for the bracket in pairing."""
        middle = (len(self.frames) - 1) // 2
        ranks = sorted(range(len(self.frames)), key=lambda rank: (self.evs[rank] != 0, abs(rank - middle)))
        return min((self.frames[rank] for rank in ranks), key=lambda frame: frame.problem is not None)


def stops_of(tags: Tags) -> float | None:
    """log2 of the light let in. Manual brackets record a bias of 0, so the bias is only a last resort."""
    if tags.exposure_s is None:
        return tags.bias_ev
    return math.log2(tags.exposure_s * (tags.iso or 1) / (tags.f_number or 1) ** 2)


def find_brackets(
    photos: Sequence[Shot],
    size: int | None,
    differ: Callable[[list[Join]], list[bool]],
    brightness: Callable[[list[Shot]], list[float]],
) -> list[Bracket]:
    """Brackets of `size` frames, or of any number up to `MAX_FRAMES`.

    `differ` tells which pairs of photos show different views. `brightness` ranks frames that have no tags.
    """
    by_camera = defaultdict(list)
    for photo in sorted(photos, key=lambda photo: (photo.tags.taken_s or 0, _natural(photo.name))):
        if photo.size != (0, 0):
            by_camera[photo.tags.camera or max(photo.size), photo.tags.taken_s is None].append(photo)
    parted: dict[Join, bool] = {}
    while True:
        runs = [run for shots in by_camera.values() for run in _fewest_runs(shots, size, parted)]
        doubts = [join for run in runs for join in _doubtful_joins(run) if join not in parted]
        parted |= zip(doubts, differ(doubts), strict=True)
        if not any(parted[join] for join in doubts):
            break
    runs = [run for run in runs if not all(frame.problem for frame in run)]
    untagged = [frame for run in runs if len(run) > 1 and None in _stops(run) for frame in run]
    measured = dict(zip(untagged, brightness(untagged), strict=True))
    brackets = [_ranked(run, measured) for run in runs]
    lost = [photo.name for photo in photos if photo.size == (0, 0)]
    return _allow_for_lost_frames(brackets, lost, size)


def _natural(name: str) -> list[str]:
    """Sorts 9.jpg before 10.jpg."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", name.casefold())]


def _stops(run: Sequence[Shot]) -> list[float | None]:
    return [stops_of(frame.tags) for frame in run]


def _gap_s(first: Shot, second: Shot) -> float:
    return (second.tags.taken_s or 0) - (first.tags.taken_s or 0)


def _pause_s(first: Shot, second: Shot) -> float:
    """Cameras stamp either end of an exposure, so the longer of the two is taken off."""
    return max(_gap_s(first, second) - max(first.tags.exposure_s or 0, second.tags.exposure_s or 0), 0)


def _fewest_runs(shots: list[Shot], size: int | None, parted: dict[Join, bool]) -> list[list[Shot]]:
    """Of the cheapest ways to cut `shots`, the one that cuts at the longest pauses."""
    longest_pause_s = _MAX_PAUSE_WITH_SIZE_S if size else _MAX_PAUSE_S
    best = [(0.0, 0.0, 0)]  # for each prefix: its cost, less its pauses, and where its last run starts
    for end in range(1, len(shots) + 1):
        options = []
        for start in range(end - 1, max(end - (size or MAX_FRAMES), 0) - 1, -1):
            join = shots[start], shots[min(start + 1, end - 1)]
            if start < end - 1 and (parted.get(join) or _pause_s(*join) > longest_pause_s):
                break
            plausible = _could_be_bracket(shots[start:end])
            if plausible or size:
                cost, pauses, _ = best[start]
                pause_s = _pause_s(shots[start - 1], shots[start]) if start else 0
                options.append((cost + (1 if plausible else 1.25), pauses - pause_s, start))
        best.append(min(options, key=lambda option: (*option[:2], -option[2])))
    runs, end = [], len(shots)
    while end:
        runs.append(shots[best[end][2] : end])
        end = best[end][2]
    return runs[::-1]


def _could_be_bracket(run: list[Shot]) -> bool:
    stops = [value for value in _stops(run) if value is not None]
    if len(run) == 1 or len(stops) < len(run):
        return len(run) == 1
    # Noise reduction keeps a camera busy for as long again as the exposure.
    pauses = [_pause_s(first, second) - (first.tags.exposure_s or 0) for first, second in pairwise(run)]
    if max(pauses) > 10 * max(median(sorted(pauses)[:-1] or pauses), 1):
        return False
    biases = {frame.tags.bias_ev for frame in run}
    if len(biases) > 1:
        return len(biases) == len(run)
    burst = run[0].tags.taken_s is not None and max(pauses) < _BURST_GAP_S
    least = _SAME_STOPS if burst else _MIN_MANUAL_STOPS
    return all(abs(first - second) >= least for first, second in combinations(stops, 2))


def in_burst(first: Shot, second: Shot) -> bool:
    return first.tags.taken_s is not None and _gap_s(first, second) < _BURST_GAP_S


def _doubtful_joins(run: list[Shot]) -> list[Join]:
    """All but those of a burst that is short or steps its bias: the usual bracket needs no decoding."""
    usual = len(run) <= 3 or len({frame.tags.bias_ev for frame in run}) == len(run)
    return [
        (first, second)
        for first, second in pairwise(run)
        if not (first.problem or second.problem or (usual and in_burst(first, second)))
    ]


def _ranked(run: list[Shot], brightness: dict[Shot, float]) -> Bracket:
    middle = (len(run) - 1) // 2
    if None in _stops(run):
        frames = sorted(run, key=lambda frame: brightness.get(frame, 0))
        return Bracket(tuple(frames), tuple(0.0 if rank == middle else None for rank in range(len(run))))
    frames = sorted(run, key=lambda frame: (stops_of(frame.tags), frame.tags.bias_ev or 0))
    stops = [value or 0 for value in _stops(frames)]
    return Bracket(tuple(frames), _as_marked([value - stops[middle] for value in stops]))


def _as_marked(evs: list[float]) -> tuple[float, ...]:
    """Shutter speeds are nominal: from 1/60 to 1/125 is one stop, not 1.06."""
    for steps in (1, 2, 3):
        if all(abs(ev - round(ev * steps) / steps) < 0.125 for ev in evs):
            return tuple(round(round(ev * steps) / steps, 2) for ev in evs)
    return tuple(round(ev, 2) for ev in evs)


def _allow_for_lost_frames(brackets: list[Bracket], lost: list[str], size: int | None) -> list[Bracket]:
    """A short bracket beside a file that cannot be read has lost a frame, so its middle is not EV 0.

    Then its biases tell the EVs, if the camera recorded any.
    """
    if not lost:
        return brackets
    names = sorted((frame.name for bracket in brackets for frame in bracket.frames), key=_natural)
    places = [bisect(names, _natural(name), key=_natural) for name in lost]
    beside = {name for place in places for name in names[max(place - 1, 0) : place + 1]}
    untouched = [bracket for bracket in brackets if beside.isdisjoint(frame.name for frame in bracket.frames)]
    usual = size or (mode(len(bracket.frames) for bracket in untouched) if untouched else None)
    mended = []
    for bracket in brackets:
        length = len(bracket.frames)
        short = length < usual if usual else length % 2 == 0
        if short and any(frame.name in beside for frame in bracket.frames):
            biases = [frame.tags.bias_ev for frame in bracket.frames]
            told = None not in biases and any(biases) and len(set(biases)) == length
            bracket = replace(bracket, evs=_as_marked([b or 0 for b in biases]) if told else (None,) * length)
        mended.append(bracket)
    return mended
