"""Decoded pictures kept on disk, so that each is decoded once however many epochs and workers read it."""

import json
import mmap
import os
import shutil
import tempfile
import weakref
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ispw_tools.dataset.files import atomic_path, checksum

_HEADER_BYTES = 64
"""Of JSON: the type and the shape. Opening a .npy file takes longer than reading a crop from it."""


class PictureCache:
    """Arrays in a folder, mapped into memory. Copies in other processes share it.

    It takes at most half of the disk space that was free when it was made; past that, pictures are
    decoded each time. Without a `folder` it makes a temporary one, which ends with it.
    """

    def __init__(self, folder: Path | None = None) -> None:
        if folder is None:
            folder = Path(tempfile.mkdtemp(prefix="ispw-tools-"))
            weakref.finalize(self, _remove, folder, os.getpid())
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self._reserve = shutil.disk_usage(folder).free // 2

    def derived(self, path: Path, recipe: object, make: Callable[[], NDArray]) -> NDArray:
        """What `make` computes from a file, read-only. The `repr` of `recipe` names all else that it uses."""
        try:
            status = path.stat()
        except OSError:
            return make()  # which says what is wrong with the file
        stored = self.folder / checksum(
            repr((str(path), status.st_size, status.st_mtime_ns, recipe)).encode()
        )
        with suppress(OSError, ValueError):  # not there yet, or cut short by a power failure
            return _mapped(stored)
        array = np.ascontiguousarray(make())
        with suppress(OSError):  # a cache in trouble costs only time
            if shutil.disk_usage(self.folder).free - array.nbytes > self._reserve:
                with atomic_path(stored) as partial, partial.open("wb") as file:
                    file.write(json.dumps([array.dtype.str, array.shape]).encode().ljust(_HEADER_BYTES))
                    file.write(array.data)
        return array


def _mapped(path: Path) -> NDArray:
    with path.open("rb", buffering=0) as file:
        content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    dtype, shape = json.loads(content[:_HEADER_BYTES])
    return np.frombuffer(content, dtype, offset=_HEADER_BYTES).reshape(shape)


def _remove(folder: Path, owner: int) -> None:
    if os.getpid() == owner:  # a forked worker inherits this finaliser
        shutil.rmtree(folder, ignore_errors=True)
