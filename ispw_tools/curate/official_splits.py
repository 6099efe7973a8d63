"""The splits of a download, from its folders or its lists."""

import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from ispw_tools.curate.checking import Item
from ispw_tools.dataset.spreadsheets import read_list
from ispw_tools.errors import UsageError
from ispw_tools.survey.names import folded

_SUFFIX = re.compile(r"\.[a-z][a-z0-9]{1,3}$")


def assign_splits(items: list[Item], lists: Mapping[str, Path]) -> list[str]:
    """Give each item its folder's split or its list's. Without a train list, the rest is for training.

    Returns what the user should know of the result.
    """
    if any(item.key.split for item in items):
        if lists:
            raise UsageError("The folders ({split}) already give the splits. Drop the split lists.")
        for item in items:
            item.split = item.key.split
        if shared := _in_several_splits(items):
            return [
                f"Capture names that are in more than one split: {len(shared):,}, such as {min(shared)}. If "
                "they are the same photos, the splits leak."
            ]
        return []
    absent = _follow_lists(items, lists) if items and lists else []
    for item in items:
        if not item.split and "train" in lists:
            item.reject("unlisted", f"{item.key.label} is in no split list.")
        elif not item.split:
            item.split = "train"
    if shared := _in_several_splits(items):
        raise UsageError(
            f"The lists put {min(shared)} in {' and '.join(sorted(shared[min(shared)]))}, which would leak. "
            "List each capture in one split."
        )
    if absent:
        return [f"Listed names that have no files: {len(absent):,}, such as {absent[0]}."]
    return [] if lists else ["No splits are given, so all is in train. --test-list sets some apart."]


def _in_several_splits(items: list[Item]) -> dict[str, set[str]]:
    splits = defaultdict(set)
    for item in items:
        if item.key.capture and item.split:
            splits[item.key.capture].add(item.split)
    return {capture: own for capture, own in splits.items() if len(own) > 1}


def _follow_lists(items: list[Item], lists: Mapping[str, Path]) -> list[str]:
    """Give the listed items their splits, and return the names that fit none."""
    register, absent = _Register(items), []
    for split, path in lists.items():
        for number, name in read_list(path):
            found = register.find(name, f"{path}, row {number}")
            absent += [name] * (not found)
            for item in found:
                if item.split not in (None, split):
                    raise UsageError(
                        f"{path}, row {number}: {item.key.label} is also in the {item.split} list. Keep it "
                        "in one."
                    )
                item.split = split
        # Were its names spelt another way, its samples would now be among those for training.
        if "train" not in lists and not any(item.split == split for item in items):
            raise UsageError(f"{path} names none of the samples. List names such as {items[0].key.label}.")
    return absent


class _Register:
    """Items by what a list may call them. Letter case, the suffix and folders above ours do not matter."""

    def __init__(self, items: list[Item]) -> None:
        self._captures: dict[str, list[Item]] = defaultdict(list)
        self._samples: dict[str, list[Item]] = defaultdict(list)
        self._path_ends: dict[str, list[Item]] = defaultdict(list)
        for item in items:
            stems = [_SUFFIX.sub("", folded(path)) for path in item.paths.values()]
            if item.key.capture:
                self._captures[folded(item.key.capture)].append(item)
            for name in {folded(item.key.label), *stems}:
                self._samples[name].append(item)
            for end in {end for stem in stems for end in _ends(stem)}:
                self._path_ends[end].append(item)

    def find(self, written: str, where: str) -> list[Item]:
        """A capture's items, or one sample, or none: a download may be partial."""
        for name in (folded(written), _SUFFIX.sub("", folded(written))):
            if found := self._captures.get(name) or self._samples.get(name):
                return found
            if len(found := self._path_ends.get(name, [])) > 1:
                raise UsageError(
                    f"{where}: {written} could be {found[0].key.label} or {found[1].key.label}. Write its "
                    "whole path."
                )
            for end in _ends(name):
                # B/0.png must not find A/0.png, nor the capture 0, just because B has not arrived.
                captures = {} if end in self._path_ends else self._captures
                if found := found or self._samples.get(end) or captures.get(end, []):
                    return found
        return []


def _ends(path: str) -> list[str]:
    """The path less none, one and more of its leading folders."""
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]
