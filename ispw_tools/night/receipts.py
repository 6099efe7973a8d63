"""Notes of finished work, so that a rerun redoes only what changed or went missing."""

import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ispw_tools.dataset.files import file_checksum, write_json


@dataclass(frozen=True)
class Receipt:
    """Says that some files were made from the inputs of which `key` is the fingerprint."""

    path: Path
    key: str
    root: Path

    def result(self) -> Any:
        """What was signed for, or None if the inputs or the files have changed since."""
        with suppress(OSError, ValueError):
            note = json.loads(self.path.read_bytes())
            if note["key"] == self.key and all(self._intact(*entry) for entry in note["files"]):
                return note["result"]
        return None

    def sign(self, result: Any, files: Iterable[tuple[Path, str]] = ()) -> Any:
        """Note a result that JSON holds, once its files, given with their checksums, are written."""
        entries = [(path.relative_to(self.root).as_posix(), sha256, _stamp(path)) for path, sha256 in files]
        write_json(self.path, {"key": self.key, "files": entries, "result": result})
        return result

    def _intact(self, relative: str, sha256: str, stamp: list[int]) -> bool:
        """Copying a dataset changes its files' times, so the content has the last word."""
        path = self.root / relative
        return _stamp(path) == stamp or file_checksum(path) == sha256


def _stamp(path: Path) -> list[int]:
    state = path.stat()
    return [state.st_size, state.st_mtime_ns]
