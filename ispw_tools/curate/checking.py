"""Whether a download's files can serve as a sample, judged from their headers and ends alone."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path

from ispw_tools.curate.batching import expect_batches, map_batches
from ispw_tools.curate.headers import Shape, read_shapes
from ispw_tools.curate.matching import Key
from ispw_tools.dataset.folder import Kind, Row
from ispw_tools.jobs import Workers

ABSENCES = {"no_raw", "no_target", "no_mask", "no_illuminant", "unlisted"}
"""The reasons that a partial download gives. They are no fault."""
_BATCH = 6000


@dataclass(slots=True)
class Item:
    """One sample of a download. With a `reason`, it is not used."""

    key: Key
    paths: dict[str, str]
    """By role, relative to the source folder."""
    split: str | None = None
    size: tuple[int, int] | None = None
    """The RAW's."""
    is_mosaic: bool = False
    illuminant: Sequence[float] | None = None
    capture: Row | None = None
    """Columns of `captures` that the download gives."""
    reason: str | None = None
    detail: str | None = None

    def reject(self, reason: str, detail: str) -> None:
        """The first reason stands."""
        if not self.reason:
            self.reason, self.detail = reason, detail


def checked_items(
    source: Path, kind: Kind, found: Mapping[str, Mapping[Key, list[str]]], workers: Workers
) -> list[Item]:
    """A sample for each name among the files `found` for each role, in the order of the names."""
    expect_batches(read_shapes, sum(map(len, found.values())), _BATCH, workers)
    items = [_item(key, found) for key in sorted(set().union(*found.values()), key=Key.order)]
    complete = [item for item in items if not item.reason]
    paths = [path for item in complete for path in item.paths.values()]
    batches = map_batches(partial(read_shapes, str(source)), paths, _BATCH, workers, "Checking files")
    shapes = chain.from_iterable(batches)
    for item in complete:
        sound = {}
        for (role, path), shape in zip(item.paths.items(), shapes, strict=False):
            if shape:
                sound[role] = shape
            else:
                damaged = f"{source / path}: is cut short, damaged or not a picture. Download it again."
                item.reject("unreadable", damaged)
        if not item.reason:
            item.size, item.is_mosaic = sound["raw"][:2], sound["raw"][2] == 1
            for reason, detail in _misfits(kind, item.paths, sound):
                item.reject(reason, detail)
    return items


def _item(key: Key, found: Mapping[str, Mapping[Key, list[str]]]) -> Item:
    item = Item(key, {role: min(files[key]) for role, files in found.items() if key in files})
    for role, files in found.items():
        if role not in item.paths:
            item.reject(f"no_{role}", f"{next(iter(item.paths.values()))} has no {role} of its name.")
        elif len(paths := files[key]) > 1:
            names = " and ".join(sorted(paths))
            item.reject("ambiguous", f"{names} have one name. Remove one, or narrow the pattern.")
    return item


def _misfits(kind: Kind, paths: Mapping[str, str], shapes: Mapping[str, Shape]) -> Iterator[tuple[str, str]]:
    raw, (width, height, channels) = paths["raw"], shapes["raw"]
    if channels != 1 and (kind == "crops" or channels != 3):
        yield "not_a_mosaic", f"{raw} has {channels} channels. A RAW must be a mosaic in one channel."
    elif channels == 1 and (width % 2 or height % 2):
        yield "odd_size", f"{raw} is {width}×{height}. A mosaic needs even sides."
    for role, (its_width, its_height, its_channels) in shapes.items():
        if its_width != width or its_height != height:
            sizes = f"{paths[role]} is {its_width}×{its_height} and {raw} is {width}×{height}"
            yield "size_mismatch", f"{sizes}. They must be of one size; build-crops aligns others."
        elif role == "target" and its_channels < 3:
            yield "not_rgb", f"{paths[role]} is not an RGB picture. Check the target's pattern."
        elif role == "mask" and its_channels != 1:
            yield "not_grey", f"{paths[role]} is not a grey picture. Save masks in one channel."
