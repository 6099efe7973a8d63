"""A label's files: the 16-bit picture, the 8-bit target and the thumbnails of their stages."""

import zlib
from dataclasses import asdict
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import ImageCms

from ispw_tools.align.features import shrink
from ispw_tools.align.warp import eight_bit
from ispw_tools.dataset.files import file_checksum, write_atomic
from ispw_tools.dataset.folder import DatasetFolder, Row
from ispw_tools.dataset.pictures import encode_jpeg, read_picture, write_png
from ispw_tools.errors import SourceError
from ispw_tools.isp.sliders import LIMITS, Sliders, finish
from ispw_tools.metrics import angular_error
from ispw_tools.night.development import Development, Light
from ispw_tools.night.frames import THUMBNAIL_PX, Frame
from ispw_tools.night.marks import load_sliders, standing_edit
from ispw_tools.night.receipts import Receipt

STALE_DEG = 0.05  # a change of illuminant below this shows in no 8-bit picture


def write_pictures(development: Development, toned_by: str) -> tuple[Row, bool]:
    """The label's columns about its pictures, and whether any had to be made."""
    frame, light, toned = development.frame, development.light, None
    receipt = _receipt(frame, "toned", frame.row["frame_key"], light, toned_by)
    if not (columns := receipt.result()):
        toned, relative = development.toned(), f"toned/{frame.id}.png"
        files = [
            _png(frame, relative, toned),
            _thumbnail(frame, "balanced", development.plain(frame.small)),
            _thumbnail(frame, "toned", development.toned_small),
        ]
        automatic = asdict(development.automatic_sliders)
        columns = receipt.sign({"toned_path": relative, "toned_sha256": files[0][1], **automatic}, files)
    if edit := standing_edit(frame):
        return columns | _edited_target(frame, light, edit), toned is not None

    chosen, _ = load_sliders(frame)
    sliders = chosen or Sliders(**{name: columns[name] for name in LIMITS})
    columns |= asdict(sliders) | {"target_by": "sliders" if chosen else "automatic", "target_stale": False}
    receipt = _receipt(frame, "target", columns["toned_sha256"], sliders)
    if not (target := receipt.result()):
        toned = read_picture(frame.dataset.file(columns["toned_path"])) if toned is None else toned
        finished, relative = finish(toned, sliders), f"targets/{frame.id}.png"
        files = [_png(frame, relative, finished), _thumbnail(frame, "target", finished)]
        target = receipt.sign({"target_path": relative, "target_sha256": files[0][1]}, files)
    return columns | target, toned is not None


def remove_unlisted(dataset: DatasetFolder, labels: list[Row], spared: list[str]) -> None:
    """The pictures of a withdrawn mark must not pass for labels. Editors' work is in another folder."""
    listed = {label[column] for label in labels for column in ("toned_path", "target_path")}
    for folder in ("toned", "targets"):
        for path in dataset.file(folder).glob("?" * 16 + ".png"):
            if f"{folder}/{path.name}" not in listed and path.stem not in spared:
                path.unlink()


@cache
def srgb_chunks() -> dict[bytes, bytes]:
    """The PNG chunk that embeds the sRGB profile."""
    profile = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    # The profile is dated now, which would make every render of a picture a different file.
    profile[24:36] = np.array([2000, 1, 1, 0, 0, 0], ">u2").tobytes()
    return {b"iCCP": b"sRGB\0\0" + zlib.compress(profile)}


def _receipt(frame: Frame, stage: str, *inputs: object) -> Receipt:
    return Receipt(frame.dataset, f"receipts/{frame.id}-{stage}.json", *inputs)


def _png(frame: Frame, relative: str, picture: NDArray) -> tuple[Path, str]:
    path = frame.dataset.file(relative)
    return path, write_png(path, picture, srgb_chunks())


def _edited_target(frame: Frame, light: Light, edit: Row) -> Row:
    path, receipt = frame.dataset.file(edit["path"]), _receipt(frame, "target", edit["sha256"])
    if not receipt.result():
        if not path.is_file() or file_checksum(path) != edit["sha256"]:
            raise SourceError(path, f"is missing or changed. Restore it, or import {edit['source']} again.")
        receipt.sign(True, [(path, edit["sha256"]), _thumbnail(frame, "target", read_picture(path))])
    turned = edit["orientation"] != frame.row["orientation"]
    stale = turned or bool(angular_error(light, edit["illuminant"]) > STALE_DEG)
    # A stale edit is no target, so that not even a plain reader of the manifest trains on it.
    return edit["sliders"] | {
        "target_path": None if stale else edit["path"],
        "target_sha256": None if stale else edit["sha256"],
        "target_by": "editor",
        "target_stale": stale,
        "stale_path": edit["path"] if stale else None,
    }


def _thumbnail(frame: Frame, stage: str, picture: NDArray) -> tuple[Path, str]:
    step = max(1, max(picture.shape) // (3 * THUMBNAIL_PX))
    small = eight_bit(shrink(np.ascontiguousarray(picture[::step, ::step]), THUMBNAIL_PX))
    path = frame.preview_path(f"{stage}.jpg")
    return path, write_atomic(path, encode_jpeg(small))
