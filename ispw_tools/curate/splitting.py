"""Deal a dataset's scenes to the splits anew: by other ratios, or by a user's lists."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ispw_tools.curate.applying import apply_decisions
from ispw_tools.curate.regrouping import find_scenes
from ispw_tools.curate.reporting import Report, write_report
from ispw_tools.curate.split_lists import listed_splits, names_of
from ispw_tools.dataset.files import fingerprint
from ispw_tools.dataset.folder import DatasetFolder, Row, writing
from ispw_tools.dataset.splits import (
    CROP_SHARES,
    Place,
    deal_scenes,
    lists_by_split,
    store_places,
    stored_places,
)
from ispw_tools.dataset.summary import SPLITS, by_split
from ispw_tools.errors import UsageError
from ispw_tools.jobs import Workers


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
    dataset: str | Path,
    *,
    ratios: str | Mapping[str, float] | None = None,
    train_list: str | Path | None = None,
    val_list: str | Path | None = None,
    test_list: str | Path | None = None,
    keep: Sequence[str] = (),
    seed: int = 0,
    allow_leaks: bool = False,
    dry_run: bool = False,
    jobs: int | None = None,
    progress: bool = True,
) -> Resplit:
    """Give each scene a split, as a decision that later builds and renders keep.

    A list is a file of names. It is the whole of its split, but that a listed capture takes the rest of
    its scene along. The splits named in `keep` stay as they are. All other scenes are dealt to the other
    splits by `ratios` ("80,10,10", or shares by split), in a way that `seed` varies; without `ratios`,
    they stay, or go to train if a list leaves them out. If one scene would lie in two splits, nothing is
    written, unless `allow_leaks`.
    """
    lists = lists_by_split(train_list, val_list, test_list)
    ratios = _parsed(ratios) if isinstance(ratios, str) else ratios
    _check_call(ratios, lists, keep)
    with writing(dataset) as folder, Workers(jobs, progress=progress) as workers:
        result, rows = Resplit(), _units(folder)
        if not rows:
            raise UsageError(f"{dataset} has no usable captures to split. Its report says why.")
        if not all(row["scene"] for row in rows.values()):
            unknown = f"{dataset} does not tell which photo a crop is from"
            if ratios:
                raise UsageError(
                    f"{unknown}, so dealing by ratios would put one scene in several splits. Give lists, or "
                    "import it with {capture} in its patterns."
                )
            result.notes.append(f"{unknown}, so leaks cannot be found.")
        elif folder.imported and all(row["scene"] == key for key, row in rows.items()):
            result.notes.append("An import does not tell its scenes, so each capture is taken for one.")
        # Captures whose sources were taken away move with their scenes, or would leak when they return.
        old = {key: Place(row["scene"] or key, row["split"]) for key, row in rows.items()}
        old |= stored_places(folder.decisions)
        scenes = find_scenes(folder, rows, old, workers, result.notes)
        listed = listed_splits(folder, rows, lists, result.notes)
        fixed = {key: place.split for key, place in old.items() if place.split in keep} | listed
        splits = _chosen(scenes, rows, old, fixed, ratios, seed, {*lists, *keep})
        new = {key: Place(scene, fixed.get(key, splits[scene])) for scene in splits for key in scenes[scene]}
        _describe(result, rows, scenes, old, old | new, fixed, ratios or dict.fromkeys(lists, 1))
        if dry_run or (result.leaks and not allow_leaks):
            return result
        store_places(folder.decisions, {key: place for key, place in new.items() if place != old[key]})
        if ratios:
            folder.decisions.record("shares", {"splits": _shares(ratios)})
        result.problems = apply_decisions(folder, workers).problems
        result.report = write_report(folder, progress)
        return result


def _parsed(text: str) -> dict[str, float]:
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
    if dataset.kind == "crops" and dataset.imported:
        for row in dataset.rows("crops", ["crop_id", "capture_id", "split", "raw_path"]):
            if row["split"] and not row["capture_id"]:
                units[row["crop_id"]] = row | {"scene": None, "raw_source": row["raw_path"]}
    return units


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
    dealt = deal_scenes({alias: sizes[scene] for alias, scene in sorted(aliases.items())}, shares)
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
    result.counts = by_split(counts)
    result.moved = sum(new[key].split != old[key].split for key in rows)
    followers = []
    for keys in scenes.values():
        named = defaultdict(list)
        for key in filter(rows.__contains__, keys):
            named[fixed.get(key, "")].append(names_of(key, rows[key])[0])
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
