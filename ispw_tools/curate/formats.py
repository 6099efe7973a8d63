"""The export formats. Each encodes samples, on any thread, and writes those of one split, in order."""

import io
import json
import tarfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ispw_tools.align.warp import eight_bit
from ispw_tools.curate.publishing import Publication, Sample
from ispw_tools.dataset.columns import table_of
from ispw_tools.dataset.folder import Row
from ispw_tools.dataset.png import encode_png
from ispw_tools.isp.mosaic import normalise, pack, unpack

Files = dict[str, bytes]
ZRR_BLACK_DN, ZRR_WHITE_DN, ZRR_MAX_DN = 63, 1020, 1023
_ROW_GROUP_BYTES = 16 * 2**20
_DEPTH, _COLOUR_TYPE = 24, 25
"""Places in a PNG file. The colour type of RGB is 2."""


def hub_split(split: str) -> str:
    """The name that `datasets` knows a split by."""
    return "validation" if split == "val" else split


class Writer:
    """Writes one split into `folder`, until it is closed."""

    shuffled = False

    def __init__(self, publication: Publication, folder: Path, split: str, shard_bytes: int) -> None:
        self.publication, self.folder, self.split, self.shard_bytes = publication, folder, split, shard_bytes
        self.count = 0
        self._open = ExitStack()

    @staticmethod
    def encode(publication: Publication, sample: Sample) -> tuple[Row, Files]:
        """A sample's facts and files as they will be stored. Raises `SourceError` if one is damaged."""
        return sample.facts, {name: publication.png(name, one) for name, one in sample.pictures.items()}

    def add(self, facts: Row, files: Files) -> None:
        raise NotImplementedError

    def close(self) -> None:
        self._open.close()


class ZrrWriter(Writer):
    """The Zurich RAW to RGB layout. Its loaders have levels and the suffix .jpg written into them."""

    _PLACES = (("raw", "huawei_raw/{}.png"), ("target", "canon/{}.jpg"), ("mask", "mask/{}.png"))

    @staticmethod
    def encode(publication: Publication, sample: Sample) -> tuple[Row, Files]:
        facts, pictures = sample.facts, sample.pictures
        mosaic = publication.pixels("raw", pictures["raw"])
        scale = ZRR_WHITE_DN - ZRR_BLACK_DN
        planes = normalise(pack(mosaic, "RGGB"), facts["black_dn"], facts["white_dn"]) * scale + ZRR_BLACK_DN
        files = {"raw": encode_png(unpack(planes.round().clip(0, ZRR_MAX_DN).astype(np.uint16), "RGGB"))}
        for name in pictures.keys() - {"raw"}:
            if publication.imported:  # these alone may have 16 bits
                files[name] = encode_png(eight_bit(publication.pixels(name, pictures[name])))
            else:
                files[name] = publication.png(name, pictures[name])
        clip_dn = ZRR_BLACK_DN + scale * normalise(
            np.array(facts["clip_dn"]), facts["black_dn"], facts["white_dn"]
        )
        levels = {
            "black_dn": [ZRR_BLACK_DN] * 4,
            "white_dn": ZRR_WHITE_DN,
            "clip_dn": round(float(clip_dn.min())),
        }
        return facts | levels, files

    def add(self, facts: Row, files: Files) -> None:
        folder = self.folder / self.split
        if not self.count:
            folder.mkdir()
            self._index = self._open.enter_context((folder / "samples.jsonl").open("wb"))
        for name, pattern in self._PLACES:
            if name in files:
                path = folder / pattern.format(self.count)
                path.parent.mkdir(exist_ok=True)
                path.write_bytes(files[name])
        self._index.write(json.dumps({"number": self.count} | facts).encode() + b"\n")
        self.count += 1


class _ShardWriter(Writer):
    shuffled = True
    suffix: str
    _shards = 0
    _bytes = 0

    def add(self, facts: Row, files: Files) -> None:
        size = sum(map(len, files.values()))
        if not self.count or self._bytes + size > self.shard_bytes:
            self.close()
            path = self.folder / "data" / f"{hub_split(self.split)}-{self._shards:05d}{self.suffix}"
            path.parent.mkdir(exist_ok=True)
            self._start(path, files)
            self._shards, self._bytes = self._shards + 1, 0
        self._append(facts, files)
        self._bytes += size
        self.count += 1

    def _start(self, path: Path, first: Files) -> None:
        raise NotImplementedError

    def _append(self, facts: Row, files: Files) -> None:
        raise NotImplementedError


class TarWriter(_ShardWriter):
    """WebDataset. Its picture decoders cut 16 bits down to 8 without a word, so those are NumPy files."""

    suffix = ".tar"

    @staticmethod
    def encode(publication: Publication, sample: Sample) -> tuple[Row, Files]:
        files = {}
        for name, picture in sample.pictures.items():
            png = None if name in ("raw", "toned") else publication.png(name, picture)
            if png is None or png[_DEPTH] == 16:  # an import's target may have 16 bits too
                np.save(buffer := io.BytesIO(), publication.pixels(name, picture))
                files[f"{name}.npy"] = buffer.getvalue()
            else:
                files[f"{name}.png"] = png
        return sample.facts, files | {"json": json.dumps(sample.facts).encode()}

    def _start(self, path: Path, first: Files) -> None:
        self._tar = self._open.enter_context(tarfile.TarFile(path, "w", copybufsize=2**20))

    def _append(self, facts: Row, files: Files) -> None:
        for suffix, content in files.items():
            member = tarfile.TarInfo(f"{facts['id']}.{suffix}")  # with no owner and no time
            member.size = len(content)
            self._tar.addfile(member, io.BytesIO(content))


class ParquetWriter(_ShardWriter):
    """For `datasets`. Pillow reads 16-bit RGB as 8-bit, so such a picture is a column of plain bytes."""

    suffix = ".parquet"
    _IMAGE = pa.struct({"bytes": pa.binary(), "path": pa.string()})

    def _start(self, path: Path, first: Files) -> None:
        self._images = [name for name, png in first.items() if (png[_DEPTH], png[_COLOUR_TYPE]) != (16, 2)]
        pictures = [
            (name, self._IMAGE) if name in self._images else (f"{name}_png", pa.binary()) for name in first
        ]
        features = {"info": {"features": {name: {"_type": "Image"} for name in self._images}}}
        schema = pa.schema([*pictures, *self.publication.schema], {"huggingface": json.dumps(features)})
        plain: dict[str, Any] = {"compression": "none", "use_dictionary": False, "write_statistics": False}
        self._file = self._open.enter_context(pq.ParquetWriter(path, schema, **plain))
        self._rows: list[Row] = []
        self._waiting_bytes = 0
        self._open.callback(self._flush)

    def _append(self, facts: Row, files: Files) -> None:
        images = {name: {"bytes": files[name]} for name in self._images}
        self._rows.append(facts | images | {f"{name}_png": content for name, content in files.items()})
        self._waiting_bytes += sum(map(len, files.values()))
        if self._waiting_bytes > _ROW_GROUP_BYTES:
            self._flush()

    def _flush(self) -> None:
        if self._rows:
            self._file.write(table_of(self._rows, self._file.schema))
        self._rows, self._waiting_bytes = [], 0


WRITERS: dict[str, type[Writer]] = {"zrr": ZrrWriter, "webdataset": TarWriter, "hf": ParquetWriter}
