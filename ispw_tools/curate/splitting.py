"""Deal a dataset's scenes to the splits anew: by other ratios, or by a user's lists."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

from ispw_tools.curate.applying import apply_decisions
from ispw_tools.curate.reporting import Report, write_report
from ispw_tools.dataset.decisions import Decisions
from ispw_tools.dataset.files import fingerprint
from ispw_tools.dataset.folder import LINKED, DatasetFolder, Row, writing
from ispw_tools.dataset.splits import CROP_SHARES, HELD_OUT, Place, deal_scenes, store_places, stored_places
from ispw_tools.dataset.spreadsheets import read_list
from ispw_tools.dataset.summary import SPLITS, in_split_order
from ispw_tools.errors import UsageError
from ispw_tools.jobs import Workers
from ispw_tools.survey.names import Names


@dataclass
class Resplit:
    """What `split_dataset` did, or would do."""

    counts: dict[str, int] = field(default_factory=dict)
    """Captures by split, afterwards. In an import that does not tell its captures, crops."""
    moved: int = 0
    leaks: list[dict[str, list[str]]] = field(default_factory=list)
    """For each scene that the lists put in more than one split: its listed names, by split."""
    notes: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    """Sources of captures that were held out, and that could not be read now."""
    report: Report | None = None
    """None unless the dataset was changed."""


def split_dataset(
    path: str | Path,
    *,
    ratios: Mapping[str, float] | None = None,
    lists: Mapping[str, Path] | None = None,
    keep: Sequence[str] = (),
    seed: int = 0,
    allow_leaks: bool = False,
    dry_run: bool = False,
    jobs: int | None = None,
) -> Resplit:
    """Give each scene a split, as a decision that later builds and renders keep.

    `lists` are files of names, by split. Each is the whole of its split, but that a listed capture takes
    the rest of its scene along. The splits named in `keep` stay as they are. All other scenes are dealt
    to the other splits by `ratios`, in a way that `seed` varies; without `ratios`, they stay, or go to
    train if a list leaves them out. If one scene would lie in two splits, nothing is written, unless
    `allow_leaks`.
    """
    _check_call(ratios, lists or {}, keep)
    with writing(path) as dataset, Workers(jobs, progress=False) as workers:
        result, rows = Resplit(), _units(dataset)
        if not rows:
            raise UsageError(f"{path} has no usable captures to split. Its report says why.")
        if not all(row["scene"] for row in rows.values()):
            unknown = f"{path} does not tell which photo a crop is from"
            if ratios:
                raise UsageError(
                    f"{unknown}, so dealing by ratios would put one scene in several splits. Give lists, or "
                    "import it with {capture} in its patterns."
                )
            result.notes.append(f"{unknown}, so leaks cannot be found.")
        elif LINKED in dataset.info["sources"] and all(row["scene"] == key for key, row in rows.items()):
            result.notes.append("An import does not tell its scenes, so each capture is taken for one.")
        # Captures whose sources were taken away move with their scenes, or would leak when they return.
        old = {key: Place(row["scene"] or key, row["split"]) for key, row in rows.items()}
        old |= stored_places(dataset.decisions)
        scenes = _scenes(dataset, rows, old, workers, result.notes)
        listed = _listed(dataset, rows, lists or {}, result.notes)
        fixed = {key: place.split for key, place in old.items() if place.split in keep} | listed
        splits = _chosen(scenes, rows, old, fixed, ratios, seed, {*(lists or ()), *keep})
        new = {key: Place(scene, fixed.get(key, splits[scene])) for scene in splits for key in scenes[scene]}
        _describe(result, rows, scenes, old, old | new, fixed, ratios or dict.fromkeys(lists or (), 1))
        if dry_run or (result.leaks and not allow_leaks):
            return result
        store_places(dataset.decisions, {key: place for key, place in new.items() if place != old[key]})
        if ratios:
            dataset.decisions.record("shares", {"splits": _shares(ratios)})
        result.problems = apply_decisions(dataset, workers).problems
        result.report = write_report(dataset)
        return result


def parse_ratios(text: str) -> dict[str, float]:
    """From "80,10,10" for train, val and test, or "80,20" for train and test."""
    try:
        values = [float(part) for part in text.replace("/", ",").replace(":", ",").split(",")]
        return dict(zip(SPLITS if len(values) == 3 else ("train", "test"), values, strict=True))
    except ValueError:
        raise UsageError(
            f"--ratios is {text}. Give train, val and test, as in 80,10,10, or train and test, as in 80,20."
        ) from None


def _check_call(ratios: Mapping[str, float] | None, lists: Mapping[str, Path], keep: Sequence[str]) -> None:
    if not ratios and not lists:
        raise UsageError("Say how to split: give --ratios, as in 80,10,10, or lists, as in --test-list FILE.")
    if unknown := {*(ratios or ()), *lists, *keep} - set(SPLITS):
        raise UsageError(f"There is no split {min(unknown)}. Name {', '.join(SPLITS)}.")
    if ratios and not (min(ratios.values()) >= 0 and 0 < sum(ratios.values()) < math.inf):
        raise UsageError("A ratio is negative or no number, or all are 0. Give ratios such as 80,10,10.")
    if ratios and not any(share for split, share in ratios.items() if split not in (*lists, *keep)):
        raise UsageError(
            "Every split that has a ratio is listed or kept. Drop --ratios, or leave one to deal to."
        )
    if both := set(lists) & set(keep):
        raise UsageError(f"{min(both)} has a list and is to be kept as it is. Drop one of the two.")


def _shares(ratios: Mapping[str, float]) -> dict[str, float]:
    """In the order in which a build fills empty splits."""
    return {split: ratios.get(split, 0) / sum(ratios.values()) for split in CROP_SHARES}


def _units(dataset: DatasetFolder) -> dict[str, Row]:
    """What has a split, by id: captures, and any imported crops that have none."""
    columns = ["capture_id", "scene", "split", "raw_source", "raw_copies", "bracket_sha256", "bracket_evs"]
    captures = dataset.rows("captures", [*columns, "status"])
    units = {row["capture_id"]: row for row in captures if row["split"] and row["status"] != "unpaired"}
    if dataset.kind == "crops" and LINKED in dataset.info["sources"]:
        for row in dataset.rows("crops", ["crop_id", "capture_id", "split", "raw_path"]):
            if row["split"] and not row["capture_id"]:
                units[row["crop_id"]] = row | {"scene": None, "raw_source": row["raw_path"]}
    return units


def _scenes(
    dataset: DatasetFolder, rows: dict[str, Row], old: dict[str, Place], workers: Workers, notes: list[str]
) -> dict[str, list[str]]:
    """The captures of each scene. Those that must stay held out are in none.

    A capture that a later build added may show two stored scenes, which one deal could part. So the scenes
    are found again over all the captures, and joined with the stored ones.
    """
    found = {} if LINKED in dataset.info["sources"] else _scenes_by_content(dataset, rows, workers)
    if LINKED not in dataset.info["sources"] and len(found) < len(rows):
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


def _listed(
    dataset: DatasetFolder, rows: dict[str, Row], lists: Mapping[str, Path], notes: list[str]
) -> dict[str, str]:
    every = {row["capture_id"]: row for row in dataset.rows("captures", ["capture_id", "raw_source"])} | rows
    names = Names({name: key for key, row in every.items() for name in _names(key, row)}, str(dataset.root))
    listed: dict[str, str] = {}
    for split, path in lists.items():
        for number, line in read_list(Path(path)):
            key = names.find(line, f"{path}, row {number}")
            if key not in rows:
                notes.append(f"{path}, row {number}: {line} gives no samples, and is passed over.")
            elif listed.setdefault(key, split) != split:
                raise UsageError(f"{path}, row {number}: {line} is also in the {listed[key]} list. Keep one.")
        if split not in listed.values():
            raise UsageError(f"{path} names no usable capture. Write one RAW file's name a line.")
    return listed


def _names(key: str, row: Row) -> list[str]:
    """What a person may call a capture, the likeliest first. An import's ids may start with a split."""
    plain = row["raw_source"] or unquote(re.sub(rf"^({'|'.join(SPLITS)})-", r"\1/", key))
    return [plain, *(row.get("raw_copies") or []), key]


def _chosen(
    scenes: dict[str, list[str]],
    rows: dict[str, Row],
    old: dict[str, Place],
    fixed: dict[str, str],
    ratios: Mapping[str, float] | None,
    seed: int,
    closed: set[str],
) -> dict[str, str]:
    """The split of each scene, for its captures that are not `fixed`. Some scenes may be left as they are."""
    sizes = {scene: sum(key in rows for key in keys) for scene, keys in scenes.items()}
    splits = {scene: fixed[key] for scene, keys in scenes.items() for key in keys if key in fixed}
    free = [scene for scene in scenes if scene not in splits and sizes[scene]]
    if not ratios:
        return splits | {
            scene: "train" for scene in free if any(old[k].split in closed for k in scenes[scene])
        }
    shares = {split: share for split, share in _shares(ratios).items() if split not in closed}
    aliases = {fingerprint(seed, scene) if seed else scene: scene for scene in free}
    dealt = deal_scenes({alias: sizes[scene] for alias, scene in aliases.items()}, shares)
    return splits | {aliases[alias]: split for alias, split in dealt.items()}


def _describe(
    result: Resplit,
    rows: dict[str, Row],
    scenes: dict[str, list[str]],
    old: dict[str, Place],
    new: dict[str, Place],
    fixed: dict[str, str],
    wanted: Mapping[str, float],
) -> None:
    counts = Counter(new[key].split for key in rows)
    result.counts = {split: counts[split] for split in in_split_order(counts)}
    result.moved = sum(new[key].split != old[key].split for key in rows)
    followers = []
    for keys in scenes.values():
        named = defaultdict(list)
        for key in filter(rows.__contains__, keys):
            named[fixed.get(key, "")].append(_names(key, rows[key])[0])
        unlisted = named.pop("", [])
        followers += unlisted if named else []
        result.leaks += [dict(named)] if len(named) > 1 else []
    if followers:
        result.notes.append(
            f"Captures that no list names go where the rest of their scene does: {len(followers):,}, such as "
            f"{followers[0]}."
        )
    if extra := ("train" in fixed.values()) * sum(k not in fixed and new[k].split == "train" for k in rows):
        result.notes.append(f"Beside the listed captures, train holds {extra:,} that no list names.")
    if empty := [split for split, share in wanted.items() if share and not counts[split]]:
        result.notes.append(f"There are too few scenes to fill {' and '.join(empty)}.")
