"""Find the shots on a memory card or in a folder, among everything else that lies there."""

import os
import re
import struct
from collections.abc import Iterator
from pathlib import Path

from ispw_tools.errors import UsageError

CAMERA_RAW_SUFFIXES = frozenset(
    [
        *(".dng", ".cr2", ".cr3", ".crw", ".nef", ".nrw", ".arw", ".sr2", ".srf", ".raf", ".orf", ".rw2"),
        *(".rwl", ".raw", ".pef", ".srw", ".3fr", ".fff", ".iiq", ".erf", ".mef", ".mos", ".mrw", ".dcr"),
        *(".kdc", ".x3f"),
    ]
)
MOSAIC_SUFFIXES = frozenset([".png", ".tif", ".tiff", ".npy"])
PICTURE_SUFFIXES = frozenset([".jpg", ".jpeg", ".jpe", ".heic", ".heif", ".hif", ".png", ".tif", ".tiff"])
# Bins, and the thumbnails that file servers and video cameras keep.
_SKIPPED_FOLDERS = {"$recycle.bin", "system volume information", "lost+found", "__macosx", "@eadir", "thmbnl"}
# Photographers often sort the two files of one shot into folders named for their formats.
_FORMAT_FOLDERS = {"raws", "jpgs", "jpegs"} | {s[1:] for s in CAMERA_RAW_SUFFIXES | PICTURE_SUFFIXES}


def is_camera_raw(path: Path) -> bool:
    """Whether the name is that of a camera's RAW file (DNG, CR2, NEF and so on)."""
    return path.suffix.lower() in CAMERA_RAW_SUFFIXES


def is_mosaic(path: Path) -> bool:
    """Whether this is a PNG, TIFF or NPY file whose header does not show a colour picture."""
    return path.suffix.lower() in MOSAIC_SUFFIXES and not _is_colour_picture(path)


def find_raws(folder: Path) -> list[Path]:
    """Camera RAW files and PNG, TIFF or NPY mosaics under a folder, sorted.

    Colour pictures are left out, and so is a mosaic with no JSON that has the name of a RAW file beside it.
    """
    files = list(_walk(folder, CAMERA_RAW_SUFFIXES | MOSAIC_SUFFIXES))
    camera_shots = {_shot(path) for path in files if is_camera_raw(path)}
    return sorted(
        path
        for path in files
        if is_camera_raw(path) or (is_mosaic(path) and (_shot(path) not in camera_shots or sidecar(path)))
    )


def find_photos(folder: Path) -> list[Path]:
    """Pictures under a folder, and the camera RAW files that have no picture of the same name; sorted."""
    files = list(_walk(folder, CAMERA_RAW_SUFFIXES | PICTURE_SUFFIXES))
    developed = {_shot(path) for path in files if not is_camera_raw(path)}
    return sorted(path for path in files if not (is_camera_raw(path) and _shot(path) in developed))


def phone_jpeg(raw_path: Path) -> Path | None:
    """The JPEG or HEIC that the phone saved with this RAW file."""
    stems = [raw_path.stem]
    if pixel := re.fullmatch(r"(.*\.RAW-)02\.ORIGINAL", raw_path.stem):
        stems += [f"{pixel[1]}01.COVER", f"{pixel[1]}01.MP.COVER"]  # Google's names for the two files
    return _beside(raw_path, stems, ["jpg", "jpeg", "heic"])


def sidecar(mosaic_path: Path) -> Path | None:
    """The JSON that describes a PNG, TIFF or NPY mosaic: NAME.json or NAME.png.json."""
    if is_camera_raw(mosaic_path):
        return None
    return _beside(mosaic_path, [mosaic_path.stem, mosaic_path.name], ["json"])


def _is_colour_picture(path: Path) -> bool:
    """Whether a PNG's or TIFF's header shows a colour picture, and so no mosaic. False if it is damaged."""
    try:
        with path.open("rb") as file:
            head = file.read(26)
            if head.startswith(b"\x89PNG"):
                bits, colour_type = struct.unpack_from("2B", head, 24)
                return colour_type in (2, 3) or (bits, colour_type) == (8, 6)
            if head.startswith((b"II*\0", b"MM\0*")):
                order = "<" if head.startswith(b"II") else ">"
                file.seek(*struct.unpack_from(order + "I", head, 4))
                (count,) = struct.unpack(order + "H", file.read(2))
                entries = struct.iter_unpack(order + "H6xH2x", file.read(12 * count))
                return (277, 3) in entries  # three samples a pixel
    except (OSError, struct.error):
        pass  # reading the file will name the cause
    return False


def _beside(path: Path, stems: list[str], suffixes: list[str]) -> Path | None:
    # A few probes, since listing the folder for each file would take quadratic time.
    names = (
        f"{stem}.{case(suffix)}"
        for stem in stems
        for suffix in suffixes
        for case in (str.lower, str.upper, str.title)
    )
    return next(filter(Path.is_file, map(path.with_name, names)), None)


def _shot(path: Path) -> tuple[str, ...]:
    """What the RAW file and the picture of one shot have in common."""
    return (*(part for part in path.parts[:-1] if part.lower() not in _FORMAT_FOLDERS), path.stem.lower())


def _walk(folder: Path, suffixes: frozenset[str]) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise UsageError(f"Cannot list {error.filename}: {error.strerror}. Give a folder that can be read.")

    visited: set[Path] = set()
    for name, subfolders, files in os.walk(folder, onerror=refuse, followlinks=True):
        here = Path(name)
        if here.resolve() in visited or (visited and "dataset.json" in files):
            subfolders.clear()
            continue
        visited.add(here.resolve())
        subfolders[:] = sorted(
            sub for sub in subfolders if not sub.startswith(".") and sub.lower() not in _SKIPPED_FOLDERS
        )
        paths = (here / file for file in files if not file.startswith("."))
        yield from (path for path in paths if path.suffix.lower() in suffixes)
