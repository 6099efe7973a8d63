"""What an export tells of each sample. Only the columns named here leave the dataset."""

import json
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ispw_tools.curate.pictures import ID_COLUMNS, StoredPicture, pictures_of
from ispw_tools.dataset.files import fingerprint
from ispw_tools.dataset.folder import DatasetFolder, Row
from ispw_tools.dataset.png import encode_png
from ispw_tools.dataset.schemas import schema_of
from ispw_tools.dataset.usable import sample_manifest, usable_batches

_IDS = ("id", "capture_id", "scene")
_OF_CAPTURE = ("raw_camera", "raw_iso", "raw_exposure_s", "raw_f_number")
_OF_PAIRED_CAPTURE = (
    *_OF_CAPTURE,
    *("target_camera", "target_iso", "target_exposure_s", "target_f_number"),
    *("black_dn", "white_dn", "clip_dn", "neutral", "srgb_from_camera", "orientation", "brightness"),
)
_OF_SAMPLE = {
    "crops": ("x", "y", "size", "ev", "ncc", "misalignment_px", "clipped_share", "sharpness"),
    "wholes": ("x", "y", "width", "height", "ev"),
    "labels": (
        *("width", "height", "cfa", "black_dn", "white_dn", "clip_dn", "shading", "orientation"),
        *("illuminant", "illuminant_by", "spread_deg", "disagreement_deg", "srgb_from_camera"),
        *("toned_by", "target_by", "exposure", "highlights", "shadows", "contrast"),
    ),
}
_SHUFFLED_ROWS = 50_000


@dataclass(frozen=True)
class Sample:
    split: str
    facts: Row
    """The columns of `Publication.schema`. `id` is safe as a file name and has no dot."""
    pictures: dict[str, StoredPicture]


class Publication:
    """A dataset's kept samples as the world may see them.

    File and folder names can tell a place, and an import's ids are made of them. So these, and the
    annotators' names, are left out or hashed, unless `names` is set.
    """

    def __init__(self, dataset: DatasetFolder, whole: bool, names: bool) -> None:
        self.dataset, self.names = dataset, names
        self.imported = dataset.imported
        self.manifest = sample_manifest(dataset, whole)
        self.captures = {row["capture_id"]: row for row in dataset.rows("captures")}
        self._own = (*_OF_SAMPLE[self.manifest], *["annotators"] * (names and dataset.kind == "night"))
        shared = _OF_CAPTURE if dataset.kind == "night" else _OF_PAIRED_CAPTURE
        self._shared = (*shared, *["raw_source", "target_source"] * names)

    @property
    def schema(self) -> pa.Schema:
        fields = [pa.field(name, pa.string()) for name in _IDS]
        fields += [schema_of(self.manifest).field(name) for name in self._own]
        fields += [schema_of("captures").field(name) for name in self._shared]
        if self.manifest == "labels":
            fields.append(pa.field("marks", pa.list_(pa.list_(pa.list_(pa.int32())))))
        return pa.schema(fields)

    def count(self) -> int:
        return sum(map(len, usable_batches(self.dataset, self.manifest)))

    def samples(self, shuffled: bool) -> Iterator[Sample]:
        """Neighbours in the manifest overlap, and a reader of shards mixes too few. `shuffled` parts them."""
        rng, waiting = np.random.default_rng(0), []
        batches = usable_batches(self.dataset, self.manifest)
        for row in (row for batch in batches for row in batch.to_pylist()):
            waiting.append(self._sample(row))
            if len(waiting) > _SHUFFLED_ROWS * shuffled:
                drawn = rng.integers(len(waiting))
                waiting[drawn], waiting[-1] = waiting[-1], waiting[drawn]
                yield waiting.pop()
        yield from (waiting[number] for number in rng.permutation(len(waiting)))

    def png(self, name: str, picture: StoredPicture) -> bytes:
        """An import's files are encoded anew, since their tags may tell a place or a person."""
        return encode_png(self.pixels(name, picture)) if self.imported else picture.content(self.dataset)

    def pixels(self, name: str, picture: StoredPicture) -> NDArray:
        pixels = picture.pixels(self.dataset)
        if name == "raw" and (corner := self.dataset.info.get("imported", {}).get("hidden_from_xy")):
            pixels[corner[1] :, corner[0] :] = 0  # a calibration target gives the answer away
        return pixels

    def _sample(self, row: Row) -> Sample:
        capture = self.captures.get(row["capture_id"]) or self.dataset.info["imported"]
        ids = [row[ID_COLUMNS[self.manifest]], row["capture_id"], capture.get("scene")]
        if self.imported:
            ids = [key and (key.replace(".", "%2E") if self.names else fingerprint(key)) for key in ids]
        facts = dict(zip(_IDS, ids, strict=True)) | {name: row[name] for name in self._own}
        facts |= {name: capture.get(name) for name in self._shared}
        if self.names and row.get("target_source"):
            facts["target_source"] = row["target_source"]  # with several exposures, its own
        if self.manifest == "labels":
            marks = json.loads(row["marks"] or "{}")
            facts["marks"] = [marks[annotator]["boxes"] for annotator in row["annotators"] or []]
        return Sample(row["split"], facts, pictures_of(self.manifest, row))
