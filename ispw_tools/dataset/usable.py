"""Which of a dataset's samples may be scored, checked or published."""

from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from ispw_tools.dataset.columns import coded, flags, take
from ispw_tools.dataset.decisions import REVIEW
from ispw_tools.dataset.folder import LINKED, DatasetFolder
from ispw_tools.dataset.schemas import schema_of
from ispw_tools.dataset.summary import SPLITS
from ispw_tools.errors import DatasetError, UsageError


def sample_manifest(dataset: DatasetFolder, whole: bool) -> str:
    """The manifest that holds a dataset's samples, or with `whole` its whole frames, if they can be read."""
    if whole and not dataset.has("wholes"):
        raise UsageError(f"{dataset.root} has no whole frames. Drop --whole, or run build-crops --whole.")
    if dataset.kind == "night" and not dataset.has("labels"):
        raise UsageError(f"{dataset.root} has no labels yet. Mark it, then run `ispw-tools night render`.")
    if (linked := dataset.info["sources"].get(LINKED)) and not Path(linked).is_dir():
        raise DatasetError(
            f"{dataset.root} reads its pictures from {linked}, which is gone. Run `ispw-tools relink`."
        )
    return "wholes" if whole else "crops" if dataset.kind == "crops" else "labels"


def usable_batches(dataset: DatasetFolder, manifest: str) -> Iterator[pa.RecordBatch]:
    """The rows of crops, wholes or labels that may be used.

    Only crops have the column `kept`, so for the others the reviews of whole captures are looked up.
    """
    reviews = {} if manifest == "crops" else dataset.decisions.values(REVIEW)
    rejected = [key for key, kept in reviews.items() if not kept]
    for batch in dataset.batches(
        manifest, [name for name in schema_of(manifest).names if name != "homography"]
    ):
        usable = coded(batch["split"]).equals(*SPLITS)
        usable &= (
            flags(batch["kept"]) if manifest == "crops" else ~coded(batch["capture_id"]).equals(*rejected)
        )
        if manifest == "labels":
            usable &= ~flags(batch["target_stale"])
        yield take(batch, np.flatnonzero(usable))


def stale_frames(dataset: DatasetFolder, splits: Collection[str] = SPLITS) -> int:
    """How many night frames are not usable because their edited target was made under another light."""
    labels = dataset.rows("labels", ["split", "target_stale"]) if dataset.kind == "night" else []
    return sum(bool(row["target_stale"]) for row in labels if row["split"] in splits)
