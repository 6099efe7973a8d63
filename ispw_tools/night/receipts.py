"""Notes of finished work, so that a rerun redoes only what changed or went missing."""

import json
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from ispw_tools.dataset.files import PARTIAL_SUFFIX, file_checksum, fingerprint, write_json
from ispw_tools.dataset.folder import DatasetFolder


class Receipt:
    """The note at `relative` in a dataset, which says that some files were made from these `inputs`."""

    def __init__(self, dataset: DatasetFolder, relative: str, *inputs: object) -> None:
        self._root, self._path, self._key = dataset.root, dataset.root / relative, fingerprint(*inputs)

    def result(self) -> Any:
        """What was signed for, or None if the inputs or the files have changed since."""
        with suppress(OSError, ValueError):
            note = json.loads(self._path.read_bytes())
            if note["key"] != self._key:
                return None
            files = [(self._root / relative, sha256) for relative, sha256, _ in note["files"]]
            if self._entries(files) == note["files"]:
                return note["result"]
            # Copying a dataset changes its files' times. The content decides, and is read only once.
            if all(file_checksum(path) == sha256 for path, sha256 in files):
                return self.sign(note["result"], files)
        return None

    def sign(self, result: Any, files: Iterable[tuple[Path, str]] = ()) -> Any:
        """Note a result that JSON holds, once its files, given with their checksums, are written."""
        write_json(self._path, {"key": self._key, "files": self._entries(files), "result": result})
        return result

    def _entries(self, files: Iterable[tuple[Path, str]]) -> list[list[object]]:
        return [[path.relative_to(self._root).as_posix(), sha256, _stamp(path)] for path, sha256 in files]


def sweep(dataset: DatasetFolder) -> None:
    """Remove the halves of files that a killed run left. Needs the dataset's lock."""
    for folder in ("denoised", "previews", "receipts", "toned", "targets"):
        for leftover in dataset.file(folder).glob(f".*{PARTIAL_SUFFIX}"):
            leftover.unlink()


def _stamp(path: Path) -> list[int]:
    state = path.stat()
    return [state.st_size, state.st_mtime_ns]
