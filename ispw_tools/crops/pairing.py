"""Find each RAW's bracket: as the user states, then by time, then by content alone. It never guesses."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ispw_tools.align.features import Match
from ispw_tools.align.retrieval import WordIndex
from ispw_tools.crops.brackets import Bracket
from ispw_tools.crops.clocks import ClockPairing, Pair
from ispw_tools.survey.shots import Shot, Survey

_SHORTLIST = 4
_CLEARLY_OFF_CENTRE = 0.12
"""A view that overlaps this much worse than another, as a share of the frame, is a neighbouring view."""


@dataclass(frozen=True)
class Partner:
    bracket: int
    paired_by: str
    match: Match | None
    """From the RAW to the bracket's face. None only for a stated pair that shows no common view."""


@dataclass(frozen=True)
class Pairing:
    partners: dict[int, Partner]
    """By RAW."""
    doubts: list[Pair]
    """Unpaired shots that show one view, where nothing tells which belong together."""


def pair_shots(
    survey: Survey, raws: Sequence[Shot], brackets: Sequence[Bracket], stated: Mapping[int, int]
) -> Pairing:
    """Shots are named by their index. The RAWs and the brackets' faces must have their looks."""
    content = _Content(survey, raws, [bracket.face for bracket in brackets])
    found = {raw: (bracket, "user") for raw, bracket in stated.items()}

    def free_brackets() -> set[int]:
        return set(range(len(brackets))) - {bracket for bracket, _ in found.values()}

    clocks = []
    raw_times = _by_camera((raw.tags.camera, raw.tags.taken_s) for raw in raws)
    for bracket_s in _by_camera((bracket.face.tags.camera, bracket.taken_s) for bracket in brackets):
        for raw_s in raw_times:
            known = {raw: one for raw, one in stated.items() if raw in raw_s and one in bracket_s}
            clock = ClockPairing(
                {raw: time for raw, time in raw_s.items() if raw in known or raw not in found},
                {one: bracket_s[one] for one in sorted(free_brackets() & {*bracket_s} | {*known.values()})},
                content.likeness,
                content.confirmed,
                known,
            )
            clock.run()
            found = {raw: (bracket, "time") for raw, bracket in clock.pairs.items()} | found
            clocks.append(clock)

    alike = content.confirmed(
        content.shortlist(sorted({*range(len(raws))} - {*found}), sorted(free_brackets()))
    )
    ruled_out = {pair for clock in clocks for pair in clock.contradicted(alike)}
    sure = _unrivalled({pair: content.off_centre(pair) for pair in alike if pair not in ruled_out})
    found |= {raw: (bracket, "content") for raw, bracket in sure}

    content.confirmed(list(stated.items()))
    free = free_brackets()
    return Pairing(
        {raw: Partner(bracket, how, content.matches[raw, bracket]) for raw, (bracket, how) in found.items()},
        [(raw, bracket) for raw, bracket in alike if raw not in found and bracket in free],
    )


def _by_camera(shots: Iterable[tuple[str | None, float | None]]) -> list[dict[int, float]]:
    """Each camera's known times, by shot."""
    times: dict[str | None, dict[int, float]] = defaultdict(dict)
    for number, (camera, taken_s) in enumerate(shots):
        if taken_s is not None:
            times[camera][number] = taken_s
    return sorted(times.values(), key=len, reverse=True)


def _unrivalled(off_centre: Mapping[Pair, float]) -> list[Pair]:
    """The pairs in which each shot is clearly the other's best match."""
    rivals = defaultdict(list)
    for pair in off_centre:
        for side in enumerate(pair):
            rivals[side].append(pair)
    return [
        pair
        for pair, distance in off_centre.items()
        if all(
            rival == pair or off_centre[rival] > distance + _CLEARLY_OFF_CENTRE
            for side in enumerate(pair)
            for rival in rivals[side]
        )
    ]


class _Content:
    """What the pictures say of pairs. Each pair is verified at most once."""

    def __init__(self, survey: Survey, raws: Sequence[Shot], faces: Sequence[Shot]) -> None:
        self._survey, self._raws, self._faces = survey, raws, faces
        self.matches: dict[Pair, Match | None] = {}

    @cached_property
    def _index(self) -> WordIndex:
        return WordIndex(lambda face: self._survey.look(self._faces[face]).descriptors(), len(self._faces))

    def likeness(self, raw: int) -> NDArray[np.float64]:
        return self._index.likeness(self._index.words_of(self._survey.look(self._raws[raw]).descriptors()))

    def confirmed(self, pairs: list[Pair]) -> list[Pair]:
        new = [pair for pair in pairs if pair not in self.matches]
        shots = [(self._raws[raw], self._faces[face]) for raw, face in new]
        self.matches |= zip(new, self._survey.match(shots, "Pairing" if len(new) > 50 else None), strict=True)
        return [pair for pair in pairs if self.matches[pair]]

    def off_centre(self, pair: Pair) -> float:
        match = self.matches[pair]
        return match.off_centre if match else np.inf

    def shortlist(self, raws: list[int], faces: list[int]) -> list[Pair]:
        """Each RAW's likeliest faces, and each face's two likeliest RAWs."""
        if not (raws and faces):
            return []
        pairs: set[Pair] = set()
        best, best_raws = np.full((2, len(faces)), -1.0), np.full((2, len(faces)), -1)
        for raw in raws:
            likeness = self.likeness(raw)[faces]
            pairs |= {(raw, faces[rank]) for rank in np.argsort(-likeness, kind="stable")[:_SHORTLIST]}
            weaker = best.argmin(axis=0), np.arange(len(faces))
            best_raws[weaker] = np.where(likeness > best[weaker], raw, best_raws[weaker])
            best[weaker] = np.maximum(likeness, best[weaker])
        for row in best_raws.tolist():
            pairs |= {(raw, face) for raw, face in zip(row, faces, strict=True) if raw >= 0}
        return sorted(pairs)
