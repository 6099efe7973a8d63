"""A manifest's Parquet file."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ispw_tools.dataset.columns import table_of, take
from ispw_tools.dataset.files import atomic_path
from ispw_tools.dataset.schemas import schema_of
from ispw_tools.errors import DatasetError
from ispw_tools.progress import progress_bar

_GROUP_ROWS, _GROUPS_A_CHUNK = 8192, 6
_REPEATING = ["capture_id", "reason", "split", "target_source", "flow_path"]
"""Dictionaries of the other columns, whose values hardly repeat, only cost time."""


@dataclass(frozen=True)
class Manifest:
    path: Path

    @property
    def schema(self) -> pa.Schema:
        return schema_of(self.path.stem)

    def __len__(self) -> int:
        with self.opened() as file:
            return file.metadata.num_rows

    @contextmanager
    def opened(
        self, needed: Sequence[str] | None = None, coded: Sequence[str] = ()
    ) -> Iterator[pq.ParquetFile]:
        """The file, if it has the `needed` columns. The `coded` ones are read as dictionaries."""
        if not self.path.is_file():
            raise DatasetError(
                f"{self.path} is missing. Run the command that builds this dataset to its end."
            )
        try:
            metadata = pq.read_metadata(self.path)
            absent = set(self.schema.names) - set(metadata.schema.to_arrow_schema().names)
            if lacking := absent.intersection(needed or ()):
                raise DatasetError(f"{self.path} lacks the column {min(lacking)}. Build the dataset again.")
            with pq.ParquetFile(
                self.path, metadata=metadata, pre_buffer=False, read_dictionary=coded
            ) as file:
                yield file
        except (pa.ArrowInvalid, OSError) as error:
            raise DatasetError(f"{self.path} is damaged ({error}). Build the dataset again.") from None

    def batches(
        self,
        columns: Sequence[str] | None = None,
        label: str = "",
        progress: bool = False,
        coded: Sequence[str] = (),
    ) -> Iterator[pa.RecordBatch]:
        """With `progress`, a pass that takes over a second shows a bar."""
        with (
            self.opened(columns, coded) as file,
            progress_bar(label, progress, total=file.metadata.num_rows, delay=1, leave=False) as bar,
        ):
            for batch in file.iter_batches(_GROUP_ROWS, columns=columns, use_threads=False):
                yield batch
                bar.update(len(batch))

    def coded_batches(
        self, columns: Sequence[str], label: str = "", progress: bool = False
    ) -> Iterator[pa.RecordBatch]:
        """Text that repeats comes as dictionaries, which `columns.coded` takes at no cost."""
        return self.batches(columns, label, progress, [name for name in columns if name in _REPEATING])

    def chunks(
        self, columns: Sequence[str] | None = None, label: str = "", progress: bool = False
    ) -> Iterator[pa.Table]:
        """Several batches at once, for array code. They are coded if `columns` are named."""
        batches = (
            self.coded_batches(columns, label, progress) if columns else self.batches(None, label, progress)
        )
        while chunk := list(islice(batches, _GROUPS_A_CHUNK)):
            yield pa.Table.from_batches(chunk)

    def rows_at(
        self, numbers: Iterable[int], columns: Sequence[str] | None = None
    ) -> dict[int, dict[str, Any]]:
        """These rows by number, in order. Only the parts of the file that hold them are read."""
        wanted, rows = np.array(sorted(set(numbers)), int), []
        with self.opened(columns) as file:
            starts = np.cumsum(
                [0, *(file.metadata.row_group(n).num_rows for n in range(file.num_row_groups))]
            )
            groups = starts.searchsorted(wanted, "right") - 1
            for group in dict.fromkeys(groups.tolist()):
                table = file.read_row_group(group, columns, use_threads=False)
                rows += take(table, wanted[groups == group] - starts[group]).to_pylist()
        return dict(zip(wanted.tolist(), rows, strict=True))

    def write(self, tables: Iterable[pa.Table | pa.RecordBatch]) -> None:
        # Measures and checksums hardly shrink, and no reader skips rows by their statistics.
        texts = {f.name: "snappy" for f in self.schema if f.type == pa.string() and "sha256" not in f.name}
        options = {"use_dictionary": _REPEATING, "compression": texts, "write_statistics": False}
        with (
            atomic_path(self.path) as partial,
            pq.ParquetWriter(partial, self.schema, **options) as writer,
            ThreadPoolExecutor(1) as thread,  # writes one piece while the caller makes the next
        ):
            written = thread.submit(int)
            for table in tables:
                written.result()
                written = thread.submit(writer.write, table, _GROUP_ROWS)
            written.result()

    def write_rows(self, rows: Iterable[dict[str, Any]]) -> None:
        remaining = iter(rows)
        groups = iter(lambda: list(islice(remaining, _GROUP_ROWS)), [])
        self.write(table_of(group, self.schema) for group in groups)
