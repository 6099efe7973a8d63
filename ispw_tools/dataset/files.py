"""Files that are whole or absent, and the keys that name them."""

import hashlib
import json
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

PARTIAL_SUFFIX = ".partial"


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """A temporary name to write to. It becomes `path` when the block ends without an error."""
    if not path.parent.is_dir():  # asking is cheaper than trying, and there are thousands of crops
        path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}-{threading.get_ident()}{PARTIAL_SUFFIX}")
    try:
        yield partial
        _replace(partial, path)
    except BaseException:
        partial.unlink(missing_ok=True)
        raise


def _replace(partial: Path, path: Path) -> None:
    # Windows refuses while either file is open, as it is for a moment in a page's server or a virus scanner.
    for pause_s in (0.02, 0.1, 0.5, 2):
        with suppress(PermissionError):
            partial.replace(path)
            return
        time.sleep(pause_s)
    partial.replace(path)


def write_atomic(path: Path, content: bytes) -> str:
    """Write a whole file, and return its checksum."""
    with atomic_path(path) as partial:
        partial.write_bytes(content)
    return checksum(content)


def write_json(path: Path, value: object, indent: int | None = None) -> None:
    write_atomic(path, json.dumps(value, indent=indent).encode())


def is_written(path: Path) -> bool:
    """A power cut or a broken copy can leave an empty file in place of a whole one."""
    return path.is_file() and path.stat().st_size > 0


def checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def file_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def fingerprint(*values: object) -> str:
    """A short key for plain values and dataclasses of them, the same on every machine."""
    return checksum(json.dumps(values, sort_keys=True, default=vars).encode())[:16]
