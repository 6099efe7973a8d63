"""What the two torch Datasets share: choosing rows, and reading their pictures."""

from collections import Counter
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import Dataset

from ispw_tools.dataset.files import fingerprint
from ispw_tools.dataset.folder import Kind, Row, open_dataset
from ispw_tools.dataset.pictures import read_picture
from ispw_tools.errors import SourceError, UsageError
from ispw_tools.training.cache import PictureCache
from ispw_tools.training.inputs import Floats

Sample = dict[str, Any]
Arrays = dict[str, Floats]

_MOST_THREADS = 4  # more would only wait for the interpreter's lock


class Samples(Dataset[Sample]):
    """`rows` holds each sample's manifest row, and `folder` the dataset."""

    kind: ClassVar[Kind]
    rows: list[Row]

    def __init__(self, dataset: str | Path, split: str | None, cache: bool | str | Path) -> None:
        self.folder, self.split = open_dataset(dataset, self.kind), split
        self.cache = PictureCache(None if cache is True else Path(cache)) if cache else None

    def __len__(self) -> int:
        return len(self.rows)

    def __getitems__(self, indices: Sequence[int]) -> list[Sample]:
        """A `DataLoader`'s batch, read on torch's threads. Each of its worker processes has one."""
        threads = min(torch.get_num_threads(), len(indices), _MOST_THREADS)
        if threads < 2:
            return [self[index] for index in indices]
        with ThreadPoolExecutor(threads) as pool:
            return list(pool.map(self.__getitem__, indices))

    def size(self, index: int) -> tuple[int, int]:
        """A sample's (width, height) in target pixels."""
        raise NotImplementedError

    def fingerprint(self) -> str:
        """Changes when the samples do, but not when the dataset is moved."""
        return fingerprint([[row[name] for name in sorted(row)] for row in self.rows])

    def _choose(self, rows: list[Row], captures: Collection[str] | None, what: str) -> None:
        self.splits = Counter(row["split"] for row in rows)
        self.rows = [
            row
            for row in rows
            if self.split in (None, row["split"]) and (captures is None or row["capture_id"] in captures)
        ]
        if self.rows:
            return
        root = self.folder.root
        if not rows:
            raise UsageError(f"{root} has no {what}. Its report says why; add to it, then try again.")
        if captures is not None:
            raise UsageError(f"{root} has no {what} of the captures asked for. Name others.")
        found = ", ".join(f"{count} in {split or 'no split'}" for split, count in self.splits.items())
        raise UsageError(
            f"The {self.split} split of {root} is empty: its {what} are {found}. Name another split, or "
            "deal them again with `ispw-tools split`."
        )

    def _picture(self, relative: str, channels: int, size: tuple[int, int] | None = None) -> NDArray:
        """(C, H, W), read-only, checked against the (width, height) if given."""
        path = self.folder.file(relative)

        def decode() -> NDArray:
            return np.atleast_3d(read_picture(path)).transpose(2, 0, 1)

        picture = self.cache.derived(path, None, decode) if self.cache else decode()
        found, height, width = picture.shape
        if found != channels:
            raise SourceError(
                path, f"has {found} channels and should have {channels}. Restore or rebuild it."
            )
        if size and (width, height) != size:
            raise SourceError(
                path, f"is {width}×{height} and should be {size[0]}×{size[1]}. Restore or rebuild it."
            )
        return picture


def as_tensors(arrays: Arrays) -> Sample:
    return {name: torch.from_numpy(array) for name, array in arrays.items()}
