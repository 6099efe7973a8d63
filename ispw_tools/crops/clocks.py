"""Pair two cameras' shots by time, when their clocks differ by an unknown offset that may change.

Shots are numbers here. Likeness proposes offsets, and an offset stands only if content confirms more
pairs under it than under any rival.
"""

from bisect import bisect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

Pair = tuple[int, int]
"""A RAW and a bracket."""

SESSION_GAP_S = 3 * 3600
"""After a pause this long, a clock may have been set."""
_ANCHORS = 24
_OFFSETS = 6
_SAMPLE = 8


@dataclass
class ClockPairing:
    """Pairs the shots of one RAW camera with the brackets of one DSLR. Times are by number."""

    raw_s: Mapping[int, float]
    bracket_s: Mapping[int, float]
    likeness: Callable[[int], NDArray[np.float64]]
    """How like a RAW each of all the brackets looks."""
    confirmed: Callable[[list[Pair]], list[Pair]]
    """Those of the pairs that show one view."""
    pairs: dict[int, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._raws = sorted(self.raw_s, key=self.raw_s.__getitem__)
        brackets = sorted(self.bracket_s, key=self.bracket_s.__getitem__)
        self._brackets = np.array(brackets, int)
        self._times = np.array([self.bracket_s[bracket] for bracket in brackets])
        self._free = np.ones(len(brackets), bool)
        self._ranks = {bracket: rank for rank, bracket in enumerate(brackets)}
        gaps = np.diff(self._times if len(self._times) > 1 else [self.raw_s[raw] for raw in self._raws])
        self._tolerance_s = float(np.clip(0.4 * np.median(gaps), 2, 30)) if gaps.size else 30.0

    def run(self) -> None:
        for session in self._sessions():
            self._solve(session, least=2)
        self._borrow_offsets()

    def contradicted(self, pairs: list[Pair]) -> set[Pair]:
        """Those of the pairs that the offset known for their session rules out, however alike they look."""
        ruled_out = set()
        for session in map(set, self._sessions()):
            known = sorted(
                (self.raw_s[raw], self.bracket_s[self.pairs[raw]]) for raw in session & {*self.pairs}
            )
            for raw, bracket in pairs:
                if len(known) >= 3 and raw in session and bracket in self.bracket_s:
                    ours, theirs = self.raw_s[raw], self.bracket_s[bracket]
                    place = bisect(known, (ours, theirs))
                    near = known[max(place - 1, 0) : place + 1]
                    crosses = any((ours - a) * (theirs - b) < 0 for a, b in near)
                    if crosses or min(abs(theirs - ours - (b - a)) for a, b in near) > 300:
                        ruled_out.add((raw, bracket))
        return ruled_out

    def _sessions(self) -> list[list[int]]:
        gaps = np.diff([self.raw_s[raw] for raw in self._raws])
        return [
            part.tolist() for part in np.split(np.array(self._raws), np.flatnonzero(gaps > SESSION_GAP_S) + 1)
        ]

    def _solve(self, raws: list[int], least: int) -> None:
        """Pair a run of shots under one offset, then each run that it leaves under another."""
        found = self._best_pairs(raws) if len(raws) >= least and self._free.any() else {}
        if len(found) < least:
            return
        # A pair among unpaired shots may be chance, in a stretch that has another offset.
        paired = np.array([raw in found for raw in raws])
        company = np.convolve(paired, [1, 1, 0, 1, 1])[2:-2]
        self._take(
            [(raw, found[raw]) for raw, firm in zip(raws, paired & (company > 0), strict=True) if firm]
        )
        for is_paired, group in groupby(raws, self.pairs.__contains__):
            if not is_paired and len(rest := list(group)) < len(raws):
                self._solve(rest, least=max(2, len(rest) // 4))

    def _best_pairs(self, raws: list[int]) -> dict[int, int]:
        """The confirmed pairs under the offset that explains the most, unless another does as well."""
        tried: list[list[Pair]] = []
        proposals = sorted((self._nearest(raws, offset_s) for offset_s in self._offsets(raws)), key=len)
        for proposal in reversed(proposals):
            if len(proposal) < max(map(len, tried), default=2):
                break
            sample = proposal[:: max(1, len(proposal) // _SAMPLE)]
            if len(self.confirmed(sample)) >= len(sample) / 4:
                tried.append(self.confirmed(proposal))
        most = max(map(len, tried), default=0)
        winners = sorted({tuple(pairs) for pairs in tried if len(pairs) == most})
        if len(winners) <= 1:
            return dict(winners[0]) if winners else {}
        # The same routine on two days fits twice, with no bracket in common. The first goes with the first.
        brackets = [bracket for pairs in winners for _, bracket in pairs]
        if most >= 3 and len(set(brackets)) == len(brackets) and len(self._sessions()) > 1:
            return dict(min(winners, key=lambda pairs: self.bracket_s[pairs[0][1]]))
        return {}

    def _offsets(self, raws: list[int]) -> list[float]:
        """Each of a few shots votes for its offset to every free bracket, by how alike the two look."""
        anchors = [raws[i] for i in np.unique(np.linspace(0, len(raws) - 1, _ANCHORS).astype(int))]
        offsets = np.concatenate([self._times[self._free] - self.raw_s[raw] for raw in anchors])
        alike = np.stack([self.likeness(raw)[self._brackets[self._free]] for raw in anchors])
        votes = ((alike / (alike.max(axis=1, keepdims=True) + 1e-9)) ** 2 + 0.01).ravel()
        order = np.argsort(offsets, kind="stable")
        offsets, totals = offsets[order], np.concatenate([[0], np.cumsum(votes[order])])
        ends = np.searchsorted(offsets, offsets + 1.5 * self._tolerance_s, "right")
        support = totals[ends] - totals[:-1]
        chosen: list[float] = []
        while len(chosen) < _OFFSETS and support[first := int(support.argmax())] > 0:
            chosen.append(float(np.median(offsets[first : ends[first]])))
            support[(offsets[ends - 1] >= offsets[first]) & (offsets <= offsets[ends[first] - 1])] = 0
        return chosen

    def _nearest(self, raws: list[int], offset_s: float | NDArray[np.float64]) -> list[Pair]:
        """Each shot's nearest free bracket under an offset, if it is close and no other shot is closer."""
        brackets, times = self._brackets[self._free], self._times[self._free]
        if not (raws and times.size):
            return []
        expected = np.array([self.raw_s[raw] for raw in raws]) + offset_s
        nearest = np.searchsorted((times[1:] + times[:-1]) / 2, expected)
        distance = np.abs(times[nearest] - expected)
        closest: dict[int, int] = {}
        for index in np.argsort(distance, kind="stable")[: (distance <= self._tolerance_s).sum()]:
            closest.setdefault(int(brackets[nearest[index]]), raws[index])
        return sorted((raw, bracket) for bracket, raw in closest.items())

    def _borrow_offsets(self) -> None:
        """Try each shot that is left under the offset of the pair before it, then of the one after."""
        for order in (self._raws, self._raws[::-1]):
            offsets, offset_s = {}, None
            for raw in order:
                if raw in self.pairs:
                    offset_s = self.bracket_s[self.pairs[raw]] - self.raw_s[raw]
                elif offset_s is not None:
                    offsets[raw] = offset_s
            self._take(self.confirmed(self._nearest(list(offsets), np.array(list(offsets.values())))))

    def _take(self, pairs: list[Pair]) -> None:
        self.pairs.update(pairs)
        self._free[[self._ranks[bracket] for _, bracket in pairs]] = False
