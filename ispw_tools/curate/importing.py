"""A downloaded dataset in our format, with its official splits. Its pictures stay where they are.

dataset.json gets the entry `imported`: the layout, and the `black_dn` (R, G, G, B) and `white_dn` of
every RAW, since a crop may have no capture to hold them. Where its `hidden_from_xy` is given, pixels
right of and below that point show a calibration target and must be set to black.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import numpy as np

from ispw_tools.camera.records import MosaicDefaults
from ispw_tools.curate.applying import apply_decisions
from ispw_tools.curate.checking import ABSENCES, Item, checked_items
from ispw_tools.curate.layouts import Layout, load_layout
from ispw_tools.curate.matching import Pattern
from ispw_tools.curate.reporting import write_report
from ispw_tools.curate.sidecars import assign_captures, assign_illuminants, assign_splits
from ispw_tools.dataset.folder import LINKED, DatasetFolder, Row, building, located, writing
from ispw_tools.dataset.pictures import read_picture
from ispw_tools.errors import SourceError, UsageError

_LEVEL_SAMPLES = 16
_EXPORT: Row = {
    "name": "export",
    "title": "An export of ispw-tools",
    "published_samples": {},
    "published_size": None,
}
"""What has an index only borrows its layout. The facts and scores published for that are not its own."""


@dataclass(frozen=True)
class Imported:
    """What an import found."""

    layout: Layout
    matched: dict[str, tuple[str, int]]
    """By role: the pattern, and how many files it matched."""
    items: list[Item]
    notes: list[str]
    """How the download differs from what was published, and what else its user should know."""

    @property
    def counts(self) -> Counter[str | None]:
        """Usable samples, by split."""
        return Counter(item.split for item in self.items if not item.reason)

    @property
    def faults(self) -> list[str]:
        """Files that are there and cannot be used."""
        return [str(item.detail) for item in self.items if item.reason and item.reason not in ABSENCES]


def import_dataset(
    layout: str | Path,
    source: str | Path,
    out: str | Path | None,
    *,
    raw: str | None = None,
    target: str | None = None,
    mask: str | None = None,
    illuminants: str | None = None,
    split_lists: Mapping[str, Path] | None = None,
    cfa: str | None = None,
    black_dn: float | None = None,
    white_dn: float | None = None,
    jobs: int | None = None,
    progress: bool = False,
) -> Imported:
    """Make a dataset at `out` of the files in `source`; with None, only find what matches.

    `layout` is a bundled name or a JSON file, and the other arguments replace its entries. Importing
    into the same dataset again takes in new files and keeps its decisions.
    """
    folder = _existing(source)
    given = {"raw": raw, "target": target, "mask": mask, "illuminants": illuminants, "cfa": cfa}
    levels = {"black_dn": black_dn, "white_dn": white_dn}
    changes = {key: value for key, value in (given | levels).items() if value is not None}
    chosen = load_layout(layout).model_copy(update=changes)
    if chosen.otherwise and chosen.raw and not Pattern(chosen.raw).find(folder):
        chosen = load_layout(chosen.otherwise).model_copy(update=changes)
    patterns = _patterns(chosen)
    found = {role: pattern.find(folder) for role, pattern in patterns.items()}
    if not (mask or found.get("mask")):  # a layout's masks are taken only where the download has some
        found.pop("mask", None)
    matched = {role: (patterns[role].text, sum(map(len, found[role].values()))) for role in found}
    items = checked_items(folder, chosen.kind, found, jobs, progress)
    notes = assign_splits(items, split_lists or {})
    if chosen.illuminants:
        matched["illuminants"] = assign_illuminants(items, folder, chosen.illuminants)
    if chosen.index:
        assign_captures(items, folder, chosen.index)
    if any(item.capture for item in items):
        chosen = chosen.model_copy(update=_EXPORT)
    levels_dn = _sampled_levels(items, folder) if white_dn is None and not chosen.may_exceed_white else {}
    usable = [item for item in items if not item.reason]
    if not usable:
        raise UsageError(_nothing_usable(folder, matched, items))
    chosen = _with_checked_levels(chosen, usable, levels_dn)
    if out is not None:
        with building(out, chosen.kind, {LINKED: folder}) as dataset:
            _write(dataset, chosen, folder, items)
    return Imported(chosen, matched, items, [*notes, *_differences(chosen, items)])


def relink(dataset: str | Path, source: str | Path) -> int:
    """Point an imported dataset at its moved source folder, and return how many files it names there."""
    folder = _existing(source)
    with writing(dataset) as opened:
        if LINKED not in opened.info["sources"]:
            raise UsageError(f"{dataset} was not imported: it holds its own pictures, and needs no link.")
        rows = opened.rows("labels") if opened.kind == "night" else opened.rows("crops")
        used = (row for row in rows if row.get("kept", True))
        paths = [path for row in used for column, path in row.items() if column.endswith("_path") and path]
        if missing := [path for path in paths if not (folder / path).is_file()]:
            raise UsageError(
                f"{folder} lacks {len(missing):,} of the {len(paths):,} files, such as {missing[0]}. Name "
                "the folder that holds them, or import it again to do without them."
            )
        opened.update(sources=located({LINKED: folder}))
    return len(paths)


def _existing(source: str | Path) -> Path:
    if not Path(source).is_dir():
        raise UsageError(f"{source} is not a folder. Name the unpacked download.")
    return Path(source)


def _patterns(layout: Layout) -> dict[str, Pattern]:
    night = layout.kind == "night"
    if not layout.raw or not (layout.target or (night and layout.illuminants)):
        raise UsageError(
            f"The layout {layout.name} does not say where its files lie. Give patterns, such as "
            f"--raw 'raw/{{name}}.png' --target 'srgb/{{name}}.*'{' or --illuminants gt.csv' * night}."
        )
    if layout.mask if night else layout.illuminants:
        raise UsageError(f"A {layout.kind} dataset has no {'masks' if night else 'illuminants'}. Drop them.")
    patterns = {role: Pattern(text) for role, text in layout.patterns.items()}
    for pattern in patterns.values():
        if pattern.fields != patterns["raw"].fields:
            raise UsageError(
                f"{patterns['raw'].text} and {pattern.text} cannot be matched by name. Use the same "
                "{fields} in both."
            )
    return patterns


def _nothing_usable(folder: Path, matched: Mapping[str, tuple[str, int]], items: list[Item]) -> str:
    counts = ", ".join(f"{pattern} matched {count:,}" for pattern, count in matched.values())
    if items:
        return f"Nothing in {folder} can be imported ({counts}). {items[0].detail}"
    inside = ", ".join(sorted(entry.name for entry in folder.iterdir())[:8]) or "nothing"
    return f"Nothing in {folder} matches ({counts}). It holds {inside}. Check the folder and the layout."


def _sampled_levels(items: list[Item], folder: Path) -> dict[Path, float]:
    """How high the values of a few RAWs reach, hot pixels aside. One that cannot be decoded is rejected."""
    usable, levels_dn = [item for item in items if not item.reason], {}
    for item in usable[:: 1 + len(usable) // _LEVEL_SAMPLES]:
        path = folder / item.paths["raw"]
        try:
            levels_dn[path] = float(np.quantile(read_picture(path)[::3, ::3], 0.99))
        except SourceError:
            item.reject("unreadable", f"{path}: is damaged. Download it again.")
    return levels_dn


def _with_checked_levels(layout: Layout, usable: list[Item], levels_dn: Mapping[Path, float]) -> Layout:
    if layout.black_dn is None or layout.white_dn is None:
        raise UsageError(
            f"{len(usable):,} samples match, but the layout {layout.name} does not know their sensor's "
            "levels. Give --black and --white, such as --black 64 --white 1023 for 10 bits."
        )
    cfa = MosaicDefaults(layout.cfa, layout.black_dn, layout.white_dn).cfa
    if layout.kind == "crops" and cfa not in (None, "RGGB"):
        raise UsageError(f"Crops must be RGGB, not {cfa}. Cut them to start on red, or use build-crops.")
    if (
        layout.kind == "night"
        and not cfa
        and any(item.header and item.header.channels == 1 for item in usable)
    ):
        raise UsageError("The RAWs are mosaics of an unknown Bayer pattern. Give it, such as --cfa GBRG.")
    for path, level in levels_dn.items():
        # A margin above white is normal; another bit depth is not.
        if level > 1.5 * layout.white_dn:
            raise UsageError(
                f"{path} reaches {level:.0f}, far above the layout's white level of {layout.white_dn:g}. "
                "Give this sensor's levels with --black and --white."
            )
    return layout.model_copy(update={"cfa": "RGGB" if layout.kind == "crops" else cfa})


def _differences(layout: Layout, items: list[Item]) -> Iterator[str]:
    usable = [item for item in items if item.reason in (None, "no_illuminant")]  # published counts hold both
    # Without {capture} in its patterns, a download of whole frames has one capture a sample.
    captures = {(item.split, item.key.capture or item.key.name) for item in usable}
    for unit, published, splits in (
        ("samples", layout.published_samples, [item.split for item in usable]),
        ("captures", layout.published_captures, [split for split, _ in captures]),
    ):
        for split, expected in published.items():
            count = len(splits) if split == "all" else splits.count(split)
            if count != expected:
                gap = f"{abs(count - expected):,} {'fewer' if count < expected else 'more'}"
                yield f"{split}: {count:,} {unit}, {gap} than the published {expected:,}."
    sizes = Counter(item.header.size for item in usable if item.header)
    if layout.published_size and set(sizes) != {layout.published_size}:
        size, count = next(entry for entry in sizes.most_common() if entry[0] != layout.published_size)
        yield "Size: {:,} are {}×{}, not the published {}×{}.".format(count, *size, *layout.published_size)
    if layout.note:
        yield layout.note


def _write(dataset: DatasetFolder, layout: Layout, folder: Path, items: list[Item]) -> None:
    earlier = dataset.info.get("imported", {}).get("layout", layout.name)
    if earlier != layout.name:
        raise UsageError(f"{dataset.root} holds an import of {earlier}. Choose a new folder with -o.")
    camera = {"cfa": layout.cfa, "black_dn": [layout.black_dn] * 4, "white_dn": layout.white_dn}
    camera["clip_dn"] = layout.white_dn
    if layout.kind == "night":
        dataset.write_rows("captures", (_capture_row([item], _id(item.key)) | camera for item in items))
        dataset.write_rows("labels", (_label_row(item) | camera for item in items if not item.reason))
    else:
        captures = defaultdict(list)
        for item in items:
            captures[_capture_id(item)].append(item)
        dataset.write_rows(
            "captures", (_capture_row(own, name) | camera for name, own in captures.items() if name)
        )
        dataset.write_rows("crops", map(_crop_row, items))
    imported = {
        "layout": layout.name,
        "title": layout.title,
        "hidden_from_xy": layout.hidden_from_xy,
        **camera,
    }
    dataset.update(sources=located({LINKED: folder}), imported=imported)
    apply_decisions(dataset)
    write_report(dataset)


def _id(parts: Iterable[str]) -> str:
    """Safe as a file name, and distinct where numbering starts anew in each split."""
    return "-".join(quote(part, safe="") for part in parts if part)


def _capture_id(item: Item) -> str | None:
    if item.key.capture:
        return _id(item.key[:2])
    return _id([item.capture.get("capture_id", "")]) or None


def _capture_row(items: list[Item], capture_id: str) -> Row:
    first = min(items, key=lambda item: bool(item.reason))
    status = "unpaired" if first.reason in ABSENCES else "rejected" if first.reason else "paired"
    return {"scene": _capture_id(first) or capture_id, **first.capture} | {
        "capture_id": capture_id,
        "status": "unreadable" if first.reason == "unreadable" else status,
        "reason": first.reason,
        "detail": first.detail,
        "raw_source": first.paths.get("raw") if len(items) == 1 else None,
        "target_source": first.paths.get("target") if len(items) == 1 else None,
        "split": first.split,
    }


def _crop_row(item: Item) -> Row:
    width, height = item.header.size if item.header else (None, None)
    return {
        "crop_id": _id(item.key),
        "capture_id": _capture_id(item),
        "size": width if width == height else None,
        "kept": not item.reason,
        "reason": item.reason,
        "split": item.split,
    } | {f"{role}_path": path for role, path in item.paths.items()}


def _label_row(item: Item) -> Row:
    assert item.header
    return {
        "capture_id": _id(item.key),
        "raw_source": item.paths["raw"],
        "scene": _capture_id(item) or _id(item.key),
        "split": item.split,
        "denoised_path" if item.header.channels == 1 else "camera_rgb_path": item.paths["raw"],
        "width": item.header.size[0],
        "height": item.header.size[1],
        "orientation": 1,
        "illuminant": item.illuminant,
        "illuminant_by": "imported" if item.illuminant else None,
        "target_path": item.paths.get("target"),
        "target_by": "imported" if "target" in item.paths else None,
        "target_stale": False,
    }
