"""Whether a download's files can serve as a sample, judged from their headers and ends alone."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from ispw_tools.curate.matching import Key
from ispw_tools.dataset.folder import Kind, Row
from ispw_tools.errors import SourceError
from ispw_tools.jobs import Crashed, Workers

_BATCH = 1000
_ENDINGS = {"PNG": b"IEND\xaeB`\x82", "JPEG": b"\xff\xd9"}
_PARTNERS = {"raw": "no_raw", "target": "no_target", "mask": "no_mask"}
ABSENCES = {*_PARTNERS.values(), "no_illuminant", "unlisted"}
"""The reasons that a partial download gives. They are no fault."""


class Header(NamedTuple):
    size: tuple[int, int]
    channels: int


@dataclass
class Item:
    """One sample of a download. With a `reason`, it is not used."""

    key: Key
    paths: dict[str, str]
    """By role, relative to the source folder."""
    split: str | None = None
    header: Header | None = None
    """The RAW's."""
    illuminant: Sequence[float] | None = None
    capture: Row = field(default_factory=dict)
    """Columns of `captures` that the download gives."""
    reason: str | None = None
    detail: str | None = None

    def reject(self, reason: str, detail: str) -> None:
        """The first reason stands."""
        if not self.reason:
            self.reason, self.detail = reason, detail


def checked_items(
    source: Path, kind: Kind, found: Mapping[str, Mapping[Key, list[str]]], jobs: int | None, progress: bool
) -> list[Item]:
    """A sample for each name among the files `found` for each role, in the order of the names."""
    keys = sorted(set().union(*found.values()), key=Key.order)
    samples = [(key, {role: found[role].get(key, []) for role in found}) for key in keys]
    check = partial(_checked_batch, source, kind)
    if len(samples) <= _BATCH:  # done before a worker would have started
        return check(samples)
    items: dict[Key, Item] = {}
    with Workers(jobs, progress=progress) as workers:
        batches = [samples[start : start + _BATCH] for start in range(0, len(samples), _BATCH)]
        for batch, checked in workers.map(check, batches, "Checking, in thousands"):
            if isinstance(checked, Crashed):
                raise SourceError(
                    source, f"a file from {batch[0][0].label} on crashed its reader. Download it again."
                )
            items |= {item.key: item for item in checked}
    return [items[key] for key in keys]


def _checked_batch(source: Path, kind: Kind, samples: list[tuple[Key, dict[str, list[str]]]]) -> list[Item]:
    return [_checked_item(source, kind, key, found) for key, found in samples]


def _checked_item(source: Path, kind: Kind, key: Key, found: Mapping[str, Sequence[str]]) -> Item:
    item = Item(key, {role: min(paths) for role, paths in found.items() if paths})
    for role, paths in found.items():
        if not paths:
            item.reject(_PARTNERS[role], f"{next(iter(item.paths.values()))} has no {role} of its name.")
        elif len(paths) > 1:
            names = " and ".join(sorted(paths))
            item.reject("ambiguous", f"{names} have one name. Remove one, or narrow the pattern.")
    if item.reason:
        return item
    try:
        headers = {role: read_header(source / path) for role, path in item.paths.items()}
    except SourceError as error:
        item.reject("unreadable", str(error))
        return item
    raw = item.header = headers["raw"]
    if raw.channels not in ((1,) if kind == "crops" else (1, 3)):
        problem = f"has {raw.channels} channels. A RAW must be a mosaic in one channel."
        item.reject("not_a_mosaic", f"{item.paths['raw']} {problem}")
    elif raw.channels == 1 and (raw.size[0] % 2 or raw.size[1] % 2):
        item.reject("odd_size", f"{item.paths['raw']} is {_size(raw)}. A mosaic needs even sides.")
    for role, header in headers.items():
        if header.size != raw.size:
            sizes = f"{item.paths[role]} is {_size(header)} and {item.paths['raw']} is {_size(raw)}"
            item.reject("size_mismatch", f"{sizes}. They must be of one size; build-crops aligns others.")
    if "target" in headers and headers["target"].channels < 3:
        item.reject("not_rgb", f"{item.paths['target']} is not an RGB picture. Check the target's pattern.")
    if "mask" in headers and headers["mask"].channels != 1:
        item.reject("not_grey", f"{item.paths['mask']} is not a grey picture. Save masks in one channel.")
    return item


def read_header(path: Path) -> Header:
    """A picture's size and channels. One whose download broke off raises `SourceError`."""
    try:
        with path.open("rb") as file, Image.open(file) as picture:
            file.seek(-8, os.SEEK_END)
            ending = _ENDINGS.get(picture.format or "")
            if not (ending and file.read().endswith(ending)):
                picture.load()  # only decoding tells a cut file from one with a trailer
            return Header(picture.size, 3 if picture.mode == "P" else len(picture.getbands()))
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError):
        raise SourceError(path, "is cut short, damaged or not a picture. Download it again.") from None


def _size(header: Header) -> str:
    return "{}×{}".format(*header.size)
