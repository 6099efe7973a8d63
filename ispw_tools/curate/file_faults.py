"""Faults in the files that a manifest names."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ispw_tools.curate.pictures import pictures_of
from ispw_tools.dataset.folder import DatasetFolder
from ispw_tools.errors import DatasetError, IspwError

_SHAPE_COLUMNS = ("kept", "size", "width", "height", "orientation")


class Checked(NamedTuple):
    files: int
    faults: list[str]


def check_pictures(
    dataset: DatasetFolder, manifest: str, numbers: Sequence[int]
) -> tuple[Checked, NDArray[np.uint64]]:
    """Of the kept ones among these rows, with a digest of each row's RAW, or 0."""
    stored = dataset.manifest(manifest)
    columns = [n for n in stored.schema.names if n in _SHAPE_COLUMNS or n.endswith(("_path", "_sha256"))]
    files, faults, digests = 0, [], np.zeros(len(numbers), np.uint64)
    for place, row in enumerate(stored.rows_at(numbers, columns).values()):
        for name, picture in pictures_of(manifest, row).items() if row.get("kept", True) else ():
            files += 1
            try:
                sha256 = picture.check(dataset)
            except IspwError as error:
                faults.append(str(error))
            else:
                digests[place] |= int(sha256[:16], 16) if name == "raw" else 0
    return Checked(files, faults), digests


def check_side_files(dataset: DatasetFolder, manifest: str) -> Checked:
    """Flows and previews have no checksums, and need only be there."""
    named: dict[str, None] = {}
    for column in {"flow_path", "preview_path"} & set(dataset.manifest(manifest).schema.names):
        for batch in dataset.batches(manifest, [column]):
            named |= dict.fromkeys(filter(None, batch[0].unique().to_pylist()))
    faults = []
    for relative in named:
        try:
            if not dataset.file(relative).is_file():
                faults.append(f"{dataset.file(relative)}: is missing. Build the dataset again.")
        except DatasetError as error:
            faults.append(str(error))
    return Checked(len(named), faults)
