"""Pair two cameras' shots by time, when their clocks differ by an unknown offset that may change.

Shots are numbers here. Likeness proposes offsets, and an offset stands only if the pairs that content
confirms under it are clearly more, or more punctual, than under any rival.
"""

from bisect import bisect
from collections.abc import Callable, Mapping, Sequence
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
_CLEAR_LEAD = 2.0
"""In log-likelihood: seven times as likely."""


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
    """Starts with those that are known."""

    def __post_init__(self) -> None:
        self._raws = sorted(self.raw_s, key=self.raw_s.__getitem__)
        brackets = sorted(self.bracket_s, key=self.bracket_s.__getitem__)
        self._brackets = np.array(brackets, int)
        self._times = np.array([self.bracket_s[bracket] for bracket in brackets])
        self._free = np.ones(len(brackets), bool)
        self._ranks = {bracket: rank for rank, bracket in enumerate(brackets)}
        gaps = np.diff(self._times if len(self._times) > 1 else [self.raw_s[raw] for raw in self._raws])
        self._gap_s = max(float(np.median(gaps)), 5) if gaps.size else 75.0
        self._tolerance_s = min(0.4 * self._gap_s, 30)
        self._take(list(self.pairs.items()))

    def run(self) -> None:
        stated = set(self.pairs)
        self._borrow_offsets()
        for session in self._sessions():
            self._solve(
                [raw for raw in session if raw not in self.pairs], first=len(self.pairs.keys() & session) < 2
            )
        self._borrow_offsets()
        for raw in self._stragglers():
            if raw not in stated and self._repeated(raw, self.pairs[raw]):
                del self.pairs[raw]

    def _stragglers(self) -> list[int]:
        """Paired shots far less punctual than the rest: perhaps two neighbours that each lack a partner."""
        raws = [raw for raw in self._raws if raw in self.pairs]
        if len(raws) < 5:
            return []
        offsets = np.array([self.bracket_s[self.pairs[raw]] - self.raw_s[raw] for raw in raws])
        steps = np.abs(np.diff(offsets))
        late_s = np.minimum(np.r_[np.inf, steps], np.r_[steps, np.inf])
        return [raw for raw, late in zip(raws, late_s > max(4 * np.median(steps), 10), strict=True) if late]

    def contradicted(self, pairs: list[Pair]) -> set[Pair]:
        """Those of the pairs that the offset known for their session rules out, however alike they look."""
        ruled_out = set()
        for session in map(set, self._sessions()):
            known = sorted(
                (self.raw_s[raw], self.bracket_s[self.pairs[raw]]) for raw in session & {*self.pairs}
            )
            for raw, bracket in pairs:
                if len(known) >= 2 and raw in session and bracket in self.bracket_s:
                    ours, theirs = self.raw_s[raw], self.bracket_s[bracket]
                    place = bisect(known, (ours, theirs))
                    near = known[max(place - 1, 0) : place + 1]
                    crosses = any((ours - a) * (theirs - b) < 0 for a, b in near)
                    far = crosses or min(abs(theirs - ours - (b - a)) for a, b in near) > 300
                    if (far and len(known) >= 3) or self._repeated(raw, bracket):
                        ruled_out.add((raw, bracket))
        return ruled_out

    def _repeated(self, raw: int, bracket: int) -> bool:
        """Whether another bracket shows this view too, so that content alone proves little."""
        others = self._brackets[self._brackets != bracket]
        return bool(others.size and self.confirmed([(raw, int(others[self.likeness(raw)[others].argmax()]))]))

    def _sessions(self) -> list[list[int]]:
        gaps = np.diff([self.raw_s[raw] for raw in self._raws])
        return [
            part.tolist() for part in np.split(np.array(self._raws), np.flatnonzero(gaps > SESSION_GAP_S) + 1)
        ]

    def _solve(self, raws: list[int], first: bool) -> None:
        """Pair a run of shots under one offset, then each run that it leaves under another."""
        found = self._best_pairs(raws) if len(raws) >= 2 and self._free.any() else {}
        # Among leftovers, some offset always fits a few shots of a repeated view by chance.
        few = len(found) < max(4, len(raws) / 4)
        if len(found) < 2 or (not first and few and any(self._repeated(*pair) for pair in found.items())):
            return
        # So may a pair among unpaired shots be, in a stretch that has another offset.
        paired = np.array([raw in found for raw in raws])
        company = np.convolve(paired, [1, 1, 0, 1, 1])[2:-2]
        self._take(
            [(raw, found[raw]) for raw, firm in zip(raws, paired & (company > 0), strict=True) if firm]
        )
        for is_paired, group in groupby(raws, self.pairs.__contains__):
            if not is_paired and len(rest := list(group)) < len(raws):
                self._solve(rest, first=False)

    def _best_pairs(self, raws: list[int]) -> dict[int, int]:
        """The confirmed pairs under the likeliest offset, unless another is nearly as likely."""
        scores: dict[tuple[Pair, ...], float] = {}
        proposals = {tuple(self._nearest(raws, offset_s)) for offset_s in self._offsets(raws)}
        for promise, proposal in sorted(((self._score(pairs), pairs) for pairs in proposals), reverse=True):
            if promise < max(scores.values(), default=0) - _CLEAR_LEAD:
                break
            sample = list(proposal[:: max(1, len(proposal) // _SAMPLE)])
            if len(self.confirmed(sample)) >= len(sample) / 4:
                pairs = tuple(self.confirmed(list(proposal)))
                scores[pairs] = self._score(pairs)
        ranked = sorted(scores, key=scores.__getitem__, reverse=True)
        if not ranked:
            return {}
        best = set(ranked[0])
        rivals = [
            pairs
            for pairs in ranked
            if scores[pairs] > scores[ranked[0]] - _CLEAR_LEAD
            and 2 * len(best.intersection(pairs)) < len(pairs)
        ]
        # The same routine on two days fits twice, with no bracket in common. The first goes with the first.
        brackets = [bracket for pairs in [best, *rivals] for _, bracket in pairs]
        if rivals and not (
            len(best) >= 3 and len({*brackets}) == len(brackets) and len(self._sessions()) > 1
        ):
            return {}
        return dict(min([ranked[0], *rivals], key=lambda pairs: self.bracket_s[pairs[0][1]] if pairs else 0))

    def _score(self, pairs: Sequence[Pair]) -> float:
        """The log-likelihood that these pairs share an offset, against that of shots at random times."""
        if len(pairs) < 2:
            return 0
        offsets = np.array([self.bracket_s[bracket] - self.raw_s[raw] for raw, bracket in pairs])
        late_s = np.abs(offsets - np.median(offsets))
        spread_s = max(float(late_s.mean()), 1.5)
        # Most shots have a partner, which the 2 stands for. The offset itself uses up one pair.
        gains = np.maximum(np.log(self._gap_s / (2 * spread_s)) - late_s / spread_s + 2, 0.1)
        return float(gains.sum() - gains.max())

    def _offsets(self, raws: list[int]) -> list[float]:
        """Each of a few shots votes for its offset to every free bracket, by how alike the two look."""
        anchors = [raws[i] for i in np.unique(np.linspace(0, len(raws) - 1, _ANCHORS).astype(int))]
        offsets = np.concatenate([self._times[self._free] - self.raw_s[raw] for raw in anchors])
        alike = np.stack([self.likeness(raw)[self._brackets[self._free]] for raw in anchors])
        votes = ((alike / (alike.max(axis=1, keepdims=True) + 1e-9)) ** 2 + 0.01).ravel()
        order = np.argsort(offsets, kind="stable")
        offsets, totals = offsets[order], np.concatenate([[0], np.cumsum(votes[order])])
        chosen = []
        for width_s in (6, 1.5 * self._tolerance_s):  # for cameras fired together, and one after the other
            ends = np.searchsorted(offsets, offsets + width_s, "right")
            support = totals[ends] - totals[:-1]
            for _ in range(_OFFSETS):
                if support[first := int(support.argmax())] > 0:
                    chosen.append(float(np.median(offsets[first : ends[first]])))
                    support[(ends > first) & (offsets <= offsets[ends[first] - 1])] = 0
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
