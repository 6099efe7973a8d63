"""A dataset's folder: opening it, writing to it alone, and finding what it names."""

import os
import re
import socket
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from ispw_tools.dataset.decisions import Decisions
from ispw_tools.dataset.descriptions import checked_description
from ispw_tools.dataset.files import PARTIAL_SUFFIX, write_json
from ispw_tools.errors import DatasetError, UsageError

if TYPE_CHECKING:
    import pyarrow as pa

    from ispw_tools.dataset.manifest import Manifest

FORMAT = "ispw-tools dataset"
FORMAT_VERSION = 1
LINKED = "linked"
"""The source folder that holds an imported dataset's pictures."""

Kind = Literal["crops", "night"]
Row = dict[str, Any]
_ANCHORED = re.compile(r"[/\\]|.:" if os.name == "nt" else r"[/\\]|.:[/\\]")
"""Elsewhere than on Windows, `a:1.png` is a plain name."""


@dataclass
class DatasetFolder:
    root: Path
    info: dict[str, Any]
    """dataset.json: `kind`, `settings`, `sources` (folders by role), and whatever a flow adds."""

    @property
    def kind(self) -> Kind:
        return self.info["kind"]

    @property
    def imported(self) -> bool:
        """Whether its pictures lie in a download."""
        return LINKED in self.info["sources"]

    @property
    def cache(self) -> Path:
        """For what only saves time. Deleting it loses nothing."""
        return self.root / "cache"

    @property
    def decisions(self) -> Decisions:
        """Open to any number of readers and writers, with or without the folder's lock."""
        return Decisions(self.root / "decisions.sqlite")

    def update(self, **entries: object) -> None:
        """Change entries of dataset.json."""
        self.info |= entries
        write_json(self.root / "dataset.json", self.info, indent=2)

    def file(self, relative: str) -> Path:
        """A picture that a manifest names: in this folder or, if imported, in the linked one."""
        linked = self.info["sources"].get(LINKED)
        return self._under(Path(linked) if linked else self.root, relative)

    def source(self, role: str, relative: str) -> Path:
        """A camera file that a manifest names, in the source folder of that role."""
        return self._under(Path(self.info["sources"][role]), relative)

    def _under(self, folder: Path, relative: str) -> Path:
        parts = relative.replace("\\", "/").split("/")
        if ".." in parts or _ANCHORED.match(relative):
            raise DatasetError(
                f"{self.root}: a manifest points outside its folder, to {relative}. Rebuild it."
            )
        return folder / relative

    def manifest_path(self, manifest: str) -> Path:
        return self.root / "manifests" / f"{manifest}.parquet"

    def has(self, manifest: str) -> bool:
        return self.manifest_path(manifest).is_file()

    def table(self, manifest: str, columns: Sequence[str] | None = None) -> "pa.Table":
        with self.manifest(manifest).opened(columns) as file:
            return file.read(columns)

    def batches(self, manifest: str, columns: Sequence[str] | None = None) -> "Iterator[pa.RecordBatch]":
        """A manifest of any length, in bounded memory."""
        return self.manifest(manifest).batches(columns)

    def rows(self, manifest: str, columns: Sequence[str] | None = None) -> list[Row]:
        return self.table(manifest, columns).to_pylist()

    def write_rows(self, manifest: str, rows: Iterable[Row]) -> None:
        """Replace a manifest, in bounded memory. A column that a row lacks is null."""
        self.manifest(manifest).write_rows(rows)

    def write_tables(self, manifest: str, tables: "Iterable[pa.Table | pa.RecordBatch]") -> None:
        """Replace a manifest by these pieces, which have its schema."""
        self.manifest(manifest).write(tables)

    def manifest(self, name: str) -> "Manifest":
        from ispw_tools.dataset.manifest import Manifest  # workers that only find files never load Arrow

        return Manifest(self.manifest_path(name))


def open_dataset(dataset: str | Path, kind: Kind | None = None) -> DatasetFolder:
    """Open a dataset for reading, and check that it is of the `kind` needed."""
    root = Path(dataset).absolute()
    description = root / "dataset.json"
    if not description.is_file():
        raise UsageError(
            f"{dataset} is not a dataset: it has no dataset.json. Name a folder that ispw-tools made."
        )
    info = checked_description(description, dataset, FORMAT, FORMAT_VERSION, {"kind", "settings", "sources"})
    if kind and info["kind"] != kind:
        raise UsageError(f"{dataset} is a {info['kind']} dataset, and this needs a {kind} one. Name another.")
    return DatasetFolder(root, info)


@contextmanager
def writing(path: str | Path, kind: Kind | None = None) -> Iterator[DatasetFolder]:
    """Open a dataset as its only writer. The lock ends with its process, however that ends."""
    from filelock import FileLock, Timeout  # slow to import, and no worker or reader needs it

    root = open_dataset(path, kind).root
    holder = root / ".writer"
    lock = FileLock(root / ".lock", blocking=False)
    try:
        lock.acquire()
    except Timeout:
        who = holder.read_text("utf-8") if holder.exists() else "another process"
        raise DatasetError(f"{path} is being written by {who}. Wait for it to finish, or stop it.") from None
    try:
        holder.write_text(f"process {os.getpid()} on {socket.gethostname()}", "utf-8")
        for leftover in [*root.glob(f".*{PARTIAL_SUFFIX}"), *root.glob(f"manifests/.*{PARTIAL_SUFFIX}")]:
            leftover.unlink()
        yield open_dataset(root)
    finally:
        holder.unlink(missing_ok=True)
        lock.release()


@contextmanager
def building(path: str | Path, kind: Kind, sources: Mapping[str, Path]) -> Iterator[DatasetFolder]:
    """As `writing`, but a new or empty folder becomes a dataset of these `sources`.

    An existing dataset keeps its own `sources` until the caller, having checked them, updates it.
    """
    root = Path(path).resolve()
    for source in map(Path.resolve, sources.values()):
        if root.is_relative_to(source) or source.is_relative_to(root):
            raise UsageError(
                f"{path} and the source folder {source} lie one inside the other, and sources are never "
                "written to. Choose another folder with -o."
            )
    if not (root / "dataset.json").exists():
        if root.is_file() or any(not entry.name.startswith(".") for entry in root.glob("*")):
            raise UsageError(f"{path} is not empty and is not a dataset. Choose a new folder with -o.")
        DatasetFolder(root, {}).update(
            format=FORMAT, format_version=FORMAT_VERSION, kind=kind, settings={}, sources=located(sources)
        )
    with writing(path, kind) as dataset:
        if (LINKED in sources) != dataset.imported:
            raise UsageError(f"{path} holds a dataset of another origin. Choose a new folder with -o.")
        yield dataset


def located(sources: Mapping[str, Path]) -> dict[str, str]:
    """Source folders as dataset.json holds them."""
    return {role: str(folder.resolve()) for role, folder in sources.items()}
