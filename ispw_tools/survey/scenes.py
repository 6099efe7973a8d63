"""Find the captures that show one scene, by content, and keep each scene in one split."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping

import numpy as np
from numpy.typing import NDArray

from ispw_tools.align.retrieval import WordIndex
from ispw_tools.dataset.decisions import Decisions
from ispw_tools.dataset.splits import HELD_OUT, Place, deal_scenes, store_places, stored_places
from ispw_tools.survey.shots import Shot, Survey

_TRIES = 3
"""How many other scenes a capture or a group is verified against: those that look most like it."""
_AWAY = "away"
"""Marks a capture that was missing while others were placed. On its return it is checked against them."""

Link = tuple[int, int]


def place_captures(
    survey: Survey, captures: Mapping[str, Shot], decisions: Decisions, shares: Mapping[str, float]
) -> dict[str, Place]:
    """The scene and split of each capture, given by id with a shot of it that has a look.

    Stored places stand. A new capture joins the scene that it shows, or is held out if it shows scenes
    of two splits. New scenes are dealt out by `shares`, or by those that `split` has set. The
    new places are stored.
    """
    stored, away = stored_places(decisions), decisions.values(_AWAY)
    unchecked = {key: stored[key] for key in captures if key in away and stored[key].split != HELD_OUT}
    places = {key: stored[key] for key in captures if key in stored and key not in unchecked}
    if len(places) < len(captures):
        new = _place_new(
            survey, captures, places, unchecked, decisions.values("shares").get("splits", shares)
        )
        decisions.record(_AWAY, dict.fromkeys(stored.keys() - captures.keys() - away.keys(), True))
        store_places(decisions, {key: place for key, place in new.items() if place != stored.get(key)})
        decisions.record(_AWAY, dict.fromkeys(unchecked))
        places |= new
    return places


def _place_new(
    survey: Survey,
    captures: Mapping[str, Shot],
    old: Mapping[str, Place],
    unchecked: Mapping[str, Place],
    shares: Mapping[str, float],
) -> dict[str, Place]:
    ids = sorted(key for key in captures if key not in old or old[key].split != HELD_OUT)
    graph = _Graph(survey, [captures[key] for key in ids])
    new = [number for number, key in enumerate(ids) if key not in old]
    seen = {number: {unchecked[ids[number]]} if ids[number] in unchecked else set() for number in new}
    for ours, theirs in graph.links_to_groups(new, [old[key].scene if key in old else None for key in ids]):
        seen[ours].add(old[ids[theirs]])

    bridges = {number for number in new if len({place.split for place in seen[number]}) > 1}
    placed = {ids[number]: Place(ids[number], HELD_OUT) for number in sorted(bridges)}
    fresh: dict[str, list[int]] = {}
    for group in graph.groups([number for number in new if number not in bridges]):
        neighbours = {place for number in group for place in seen[number]}
        if len({place.split for place in neighbours}) > 1:
            placed |= {ids[number]: Place(ids[group[0]], HELD_OUT) for number in group}
        elif neighbours:
            placed |= {ids[number]: min(neighbours) for number in group}
        else:
            fresh[ids[group[0]]] = group
    filled = Counter(place.split for place in [*old.values(), *placed.values()])
    # Larger pictures give more samples, which training needs most.
    ranked = sorted(fresh, key=lambda scene: (-math.prod(captures[scene].size), scene))
    for scene, split in deal_scenes({scene: len(fresh[scene]) for scene in ranked}, shares, filled).items():
        placed |= {ids[number]: Place(scene, split) for number in fresh[scene]}
    return placed


class _Graph:
    """Shots by number. Two are linked if they share a view; only the likeliest links are ever verified."""

    def __init__(self, survey: Survey, shots: list[Shot]) -> None:
        self._survey, self._shots = survey, shots
        self._known: dict[Link, bool] = {}
        self._index = WordIndex(lambda number: survey.look(shots[number]).descriptors(), len(shots))

    def links_to_groups(self, numbers: list[int], names: list[str | None]) -> list[Link]:
        """Links from each of `numbers` to shots of the named groups."""
        known = {name: label for label, name in enumerate(names) if name is not None}
        labels = np.array([-1 if name is None else known[name] for name in names])
        return self._verified(link for n in numbers if known for link in self._likeliest([n], labels))

    def groups(self, numbers: list[int]) -> list[list[int]]:
        """The connected groups among `numbers`, by Borůvka's rounds: each group that grew looks again."""
        labels = np.full(len(self._shots), -1)
        labels[numbers] = numbers
        members = {number: [number] for number in numbers}
        growing = set(numbers)
        while growing:
            proposals = [self._likeliest(members[label], labels) for label in sorted(growing)]
            grown = []
            for rank in range(_TRIES):  # a likelier link often makes the next one needless
                links = [links[rank] for links in proposals if rank < len(links)]
                for first, second in self._verified(
                    link for link in links if labels[link[0]] != labels[link[1]]
                ):
                    kept, gone = sorted(labels[[first, second]].tolist())
                    if kept != gone:
                        labels[members[gone]] = kept
                        members[kept] += members.pop(gone)
                        grown.append(first)
            growing = set(labels[grown].tolist())
        return [sorted(group) for group in members.values()]

    def _likeliest(self, group: list[int], labels: NDArray[np.int64]) -> list[Link]:
        """The likeliest link from a group to each of a few others. Shots labelled -1 are in none."""
        best, source = np.full(len(labels), -1.0), np.zeros(len(labels), int)
        for number in group:
            likeness = self._index.likeness(self._index.words[number])
            source[likeness > best] = number
            np.maximum(best, likeness, out=best)
        best[(labels < 0) | (labels == labels[group[0]])] = -1
        links: list[Link] = []
        while len(links) < _TRIES and best[other := int(best.argmax())] >= 0:
            links.append((int(source[other]), other))
            best[labels == labels[other]] = -1
        return links

    def _verified(self, links: Iterable[Link]) -> list[Link]:
        links = list(links)
        unknown = sorted({(min(link), max(link)) for link in links} - self._known.keys())
        matches = self._survey.match([(self._shots[first], self._shots[second]) for first, second in unknown])
        self._known |= {link: match is not None for link, match in zip(unknown, matches, strict=True)}
        return [link for link in links if self._known[min(link), max(link)]]
