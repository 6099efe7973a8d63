"""The scenes of a built dataset, found again over all its captures."""

from collections import defaultdict

from ispw_tools.dataset.decisions import Decisions
from ispw_tools.dataset.files import fingerprint
from ispw_tools.dataset.folder import DatasetFolder, Row
from ispw_tools.dataset.splits import CROP_SHARES, HELD_OUT, Place
from ispw_tools.jobs import Workers


def find_scenes(
    dataset: DatasetFolder, rows: dict[str, Row], old: dict[str, Place], workers: Workers, notes: list[str]
) -> dict[str, list[str]]:
    """The captures of each scene. Those that must stay held out are in none.

    A capture that a later build added may show two stored scenes, which one deal could part. So the scenes
    are found again over all the captures, and joined with the stored ones.
    """
    found = {} if dataset.imported else _scenes_by_content(dataset, rows, workers)
    if not dataset.imported and len(found) < len(rows):
        notes.append(
            f"The cache lacks {len(rows) - len(found):,} of the captures, so their stored scenes were not "
            "checked. Building the dataset again fills it."
        )
    groups = {place.scene: {place.scene} for place in old.values()}
    for key, first in found.items():
        ours, theirs = groups[old[key].scene], groups[old[first].scene]
        if ours is not theirs:
            ours |= theirs
            groups |= dict.fromkeys(theirs, ours)
    scenes = defaultdict(list)
    for key, place in old.items():
        if place.split != HELD_OUT or key in found:
            scenes[min(groups[place.scene])].append(key)
    return scenes


def _scenes_by_content(dataset: DatasetFolder, rows: dict[str, Row], workers: Workers) -> dict[str, str]:
    """For each capture whose features are in the cache, the first capture of its scene."""
    from ispw_tools.survey.scenes import place_captures  # needs rawpy, which imports do not
    from ispw_tools.survey.shots import Shot, Survey

    if dataset.kind == "night":
        frames = dataset.rows("frames", ["capture_id", "source_version"])
        versions = {row["capture_id"]: [row["source_version"]] for row in frames}
    else:
        versions = {key: _bracket_versions(row) for key, row in rows.items()}
    survey, shots = Survey(dataset.cache, workers), {}
    for key in rows:
        candidates = (Shot(key, key, version) for version in versions.get(key, []))
        if shot := next((shot for shot in candidates if survey.look(shot).path.exists()), None):
            shots[key] = shot
    # Places in a file of their own are found from nothing, and are there for the next deal.
    name = fingerprint({key: shot.version for key, shot in shots.items()})
    scratch = Decisions(dataset.cache / f"scenes-{name}.sqlite")
    return {key: place.scene for key, place in place_captures(survey, shots, scratch, CROP_SHARES).items()}


def _bracket_versions(row: Row) -> list[str]:
    """The middle exposure first."""
    frames = sorted(zip(row["bracket_evs"], row["bracket_sha256"], strict=True), key=lambda one: one[0] != 0)
    return [sha256[:16] for _, sha256 in frames if sha256]
