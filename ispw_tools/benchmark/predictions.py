"""The pictures that a program predicted, found by their targets' names."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

import numpy as np
from numpy.typing import NDArray

from ispw_tools.dataset.pictures import read_picture
from ispw_tools.errors import SourceError

PICTURE_SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".tif", ".tiff"),
    *(".webp", ".avif", ".jp2", ".bmp", ".ppm", ".pgm"),
)


def prediction_names(target_paths: Sequence[str]) -> list[str]:
    """What each target's prediction is called: its stem.

    Where stems recur, the folders that tell the targets apart come first, as in `scene_1/0`.
    """
    paths = [PurePosixPath(path) for path in target_paths]
    if len({path.stem for path in paths}) == len(paths):
        return [path.stem for path in paths]
    levels = zip(*(path.parent.parts for path in paths), strict=False)
    shared = {depth for depth, folders in enumerate(levels) if len(set(folders)) == 1}
    return [
        "/".join([*(part for depth, part in enumerate(path.parent.parts) if depth not in shared), path.stem])
        for path in paths
    ]


def find_predictions(folder: Path, names: Sequence[str]) -> tuple[dict[str, Path], list[str]]:
    """The picture of each name, and a message for each name that has none or several."""
    candidates = defaultdict(list)
    for parent in {name[: name.rfind("/") + 1] for name in names}:
        for path in (folder / parent).glob("*"):
            if path.suffix.lower() in PICTURE_SUFFIXES:
                candidates[parent + path.stem].append(path)
    if len(names) > 1 and not any(name in candidates for name in names):
        return {}, [
            f"All {len(names):,} predictions are missing from {folder}. Each has its target's file stem, "
            f"as in {names[0]}.png."
        ]
    faults = []
    for name in names:
        if not candidates[name]:
            faults.append(f"{folder / name}.png is missing, under this or any other picture suffix. Add it.")
        elif len(candidates[name]) > 1:
            faults.append(f"{' and '.join(sorted(map(str, candidates[name])))} predict one target. Keep one.")
    return {name: candidates[name][0] for name in names if len(candidates[name]) == 1}, faults


def read_rgb(path: Path) -> NDArray:
    """An (H, W, 3) picture: 8-bit, 16-bit, or floats, which are clipped to 0..1."""
    picture = read_picture(path)
    if picture.ndim != 3:
        raise SourceError(path, "is grey. Save it as RGB.")
    if picture.dtype in (np.uint8, np.uint16):
        return picture
    # A network overshoots a little; values beyond this are on another scale, or are no numbers.
    if picture.dtype.kind != "f" or not np.abs(picture).max() < 8:
        raise SourceError(path, "does not hold 8-bit or 16-bit values, or floats from 0 to 1. Save it so.")
    return picture.clip(0, 1)
