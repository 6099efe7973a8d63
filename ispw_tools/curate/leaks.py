"""What lies in more than one split."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from ispw_tools.curate.pictures import pictures_of
from ispw_tools.dataset.columns import coded
from ispw_tools.dataset.folder import DatasetFolder, Row
from ispw_tools.dataset.summary import SPLITS
from ispw_tools.isp.mosaic import pack


def shared_sources(captures: Iterable[Row]) -> Iterator[str]:
    """The scenes and the source files that these rows of `captures` put in more than one split."""
    seen: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for row in captures:
        shared = {"scene": row["scene"], "RAW file": row["raw_sha256"], "photo": row["target_sha256"]}
        for what, key in shared.items():
            if key and row["split"] in SPLITS:
                seen[what, key].setdefault(row["split"], row["raw_source"] or row["capture_id"])
    for (what, _), names in seen.items():
        if len(names) > 1:
            yield f"{_each(names)} share one {what}. Put them in one split with `ispw-tools split`."


def twins(dataset: DatasetFolder, manifest: str, digests: NDArray[np.uint64]) -> Iterator[str]:
    """RAW pictures that are in two splits, given a digest of each row's, or 0.

    Blank ones, such as a burnt-out sky, are alike by nature.
    """
    texts, splits = split_column = coded(dataset.table(manifest, ["split"])["split"])
    numbers = np.flatnonzero((digests > 0) & split_column.equals(*SPLITS))
    numbers = numbers[np.lexsort((splits[numbers], digests[numbers]))]
    pairs = np.stack([numbers[:-1], numbers[1:]], axis=1)
    pairs = pairs[(np.diff(digests[pairs]) == 0)[:, 0] & (np.diff(splits[pairs]) != 0)[:, 0]]
    rows = dataset.manifest(manifest).rows_at(pairs.ravel().tolist())
    for pair in pairs.tolist():
        raws = {texts[splits[number]]: pictures_of(manifest, rows[number])["raw"] for number in sorted(pair)}
        picture = next(iter(raws.values())).pixels(dataset)
        if np.ptp(pack(picture, "RGGB") if picture.ndim == 2 else picture.T, axis=(1, 2)).any():
            paths = {split: raw.path for split, raw in raws.items()}
            yield f"{_each(paths)} are the same picture. Reject one, or put them in one split."


def _each(names: dict[str, str]) -> str:
    return " and ".join(f"{names[split]} ({split})" for split in SPLITS if split in names)
