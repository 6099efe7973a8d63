"""Which split each scene goes to. Assignments are decisions, so that a capture never moves by itself."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from ispw_tools.dataset.decisions import Decisions

CROP_SHARES = {"train": 0.8, "test": 0.1, "val": 0.1}
NIGHT_SHARES = {"train": 0.8, "test": 0.2}
HELD_OUT = "held_out"
"""The split of a capture that shows scenes of two splits, and would leak from either."""


class Place(NamedTuple):
    scene: str
    split: str


def stored_places(decisions: Decisions) -> dict[str, Place]:
    """By capture, including those whose sources have since been taken away."""
    return {key: Place(**value) for key, value in decisions.values("split").items()}


def store_places(decisions: Decisions, places: Mapping[str, Place], author: str | None = None) -> None:
    decisions.record("split", {key: place._asdict() for key, place in places.items()}, author)


def lists_by_split(
    train: str | Path | None, val: str | Path | None, test: str | Path | None
) -> dict[str, Path]:
    """Those of a command's three lists that are given."""
    return {split: Path(path) for split, path in {"train": train, "val": val, "test": test}.items() if path}


def deal_scenes(
    sizes: Mapping[str, int], shares: Mapping[str, float], filled: Mapping[str, int] | None = None
) -> dict[str, str]:
    """A split for each scene, given its number of captures and how many each split already holds.

    The largest go first, and equals in the order given, each to the split that is furthest under its share.
    Empty splits are filled in the order of `shares`, so none stays empty if there are enough scenes.
    """
    counts = Counter(filled or {})
    wanted = [split for split, share in shares.items() if share > 0]
    total = (sum(sizes.values()) + sum(counts[split] for split in wanted)) / sum(shares.values())
    dealt = {}
    for done, scene in enumerate(sorted(sizes, key=lambda scene: -sizes[scene])):
        empty = [split for split in wanted if not counts[split]]
        if len(sizes) - done <= len(empty):
            split = empty[0]
        else:
            split = max(wanted, key=lambda split: shares[split] * total - counts[split])
        dealt[scene] = split
        counts[split] += sizes[scene]
    return dealt
