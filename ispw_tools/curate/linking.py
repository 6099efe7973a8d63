"""The manifests of an import, and its link to the download.

dataset.json gets the entry `imported`: the layout, and the `black_dn` (R, G, G, B) and `white_dn` of
every RAW, since a crop may have no capture to hold them. Where its `hidden_from_xy` is given, pixels
right of and below that point show a calibration target and must be set to black.
"""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import quote

from ispw_tools.curate.checking import ABSENCES, Item
from ispw_tools.curate.layouts import Layout
from ispw_tools.dataset.folder import LINKED, DatasetFolder, Row, located, writing
from ispw_tools.errors import UsageError
from ispw_tools.progress import progress_bar


def relink(dataset: str | Path, source: str | Path, *, progress: bool = True) -> int:
    """Point an imported dataset at its moved source folder, and return how many files it names there."""
    folder = source_folder(source)
    with writing(dataset) as opened:
        if not opened.imported:
            raise UsageError(f"{dataset} was not imported: it holds its own pictures, and needs no link.")
        manifest = "labels" if opened.kind == "night" else "crops"
        columns = [
            name for name in opened.manifest(manifest).schema.names if name.endswith(("kept", "_path"))
        ]
        paths = [
            path
            for row in opened.rows(manifest, columns)
            if row.pop("kept", True)
            for path in row.values()
            if path
        ]
        if missing := [
            path
            for path in progress_bar("Looking", progress, paths, delay=1)
            if not (folder / path).is_file()
        ]:
            raise UsageError(
                f"{folder} lacks {len(missing):,} of the {len(paths):,} files, such as {missing[0]}. Name "
                "the folder that holds them, or import it again to do without them."
            )
        opened.update(sources=located({LINKED: folder}))
    return len(paths)


def source_folder(source: str | Path) -> Path:
    if not Path(source).is_dir():
        raise UsageError(f"{source} is not a folder. Name the unpacked download.")
    return Path(source)


def write_import(dataset: DatasetFolder, layout: Layout, folder: Path, items: list[Item]) -> None:
    earlier = dataset.info.get("imported", {}).get("layout", layout.name)
    if earlier != layout.name:
        raise UsageError(f"{dataset.root} holds an import of {earlier}. Choose a new folder with -o.")
    camera = {"cfa": layout.cfa, "black_dn": [layout.black_dn] * 4, "white_dn": layout.white_dn}
    camera["clip_dn"] = layout.white_dn
    imported = {
        "layout": layout.name,
        "title": layout.title,
        "hidden_from_xy": layout.hidden_from_xy,
        **camera,
    }
    dataset.update(sources=located({LINKED: folder}), imported=imported)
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


def _id(parts: Iterable[str]) -> str:
    """Safe as a file name, and distinct where numbering starts anew in each split."""
    return "-".join(
        [part if part.isascii() and part.isalnum() else quote(part, "") for part in parts if part]
    )


def _capture_id(item: Item) -> str | None:
    if item.key.capture:
        return _id(item.key[:2])
    return _id([item.capture["capture_id"]]) if item.capture and item.capture.get("capture_id") else None


def _capture_row(items: list[Item], capture_id: str) -> Row:
    first = min(items, key=lambda item: bool(item.reason))
    status = "unpaired" if first.reason in ABSENCES else "rejected" if first.reason else "paired"
    return {"scene": _capture_id(first) or capture_id, **(first.capture or {})} | {
        "capture_id": capture_id,
        "status": "unreadable" if first.reason == "unreadable" else status,
        "reason": first.reason,
        "detail": first.detail,
        "raw_source": first.paths.get("raw") if len(items) == 1 else None,
        "target_source": first.paths.get("target") if len(items) == 1 else None,
        "split": first.split,
    }


def _crop_row(item: Item) -> Row:
    width, height = item.size or (None, None)
    return {
        "crop_id": _id(item.key),
        "capture_id": _capture_id(item),
        "size": width if width == height else None,
        "kept": not item.reason,
        "reason": item.reason,
        "split": item.split,
        "raw_path": item.paths.get("raw"),
        "target_path": item.paths.get("target"),
        "mask_path": item.paths.get("mask"),
    }


def _label_row(item: Item) -> Row:
    assert item.size
    return {
        "capture_id": _id(item.key),
        "raw_source": item.paths["raw"],
        "scene": _capture_id(item) or _id(item.key),
        "split": item.split,
        "denoised_path" if item.is_mosaic else "camera_rgb_path": item.paths["raw"],
        "width": item.size[0],
        "height": item.size[1],
        "orientation": 1,
        "illuminant": item.illuminant,
        "illuminant_by": "imported" if item.illuminant else None,
        "target_path": item.paths.get("target"),
        "target_by": "imported" if "target" in item.paths else None,
        "target_stale": False,
    }
