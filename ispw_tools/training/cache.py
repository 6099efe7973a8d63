"""Decoded pictures kept on disk, so that each is decoded once however many epochs and workers read it."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ispw_tools.dataset.files import atomic_path, fingerprint
from ispw_tools.dataset.pictures import read_picture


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
        self._layouts: dict[tuple, tuple[str, np.dtype, tuple[int, ...], int]] = {}

    def picture(self, path: Path) -> NDArray:
        """A picture file, read-only, with its channels first if it has any."""
        return self.derived(path, None, lambda: channels_first(read_picture(path)))

    def derived(self, path: Path, recipe: object, make: Callable[[], NDArray]) -> NDArray:
        """What `make` computes from a file. `recipe` is hashable and names everything else that it uses."""
        with suppress(OSError):  # `make` reports a missing file, and a cache in trouble costs only time
            status = path.stat()
            key = (str(path), status.st_size, status.st_mtime_ns, recipe)
            if key in self._layouts:  # parsing the header again would take longer than reading a crop
                name, dtype, shape, offset = self._layouts[key]
                return np.asarray(np.memmap(name, dtype, "r", offset, shape))
            stored = self.folder / f"{fingerprint(key)}.npy"
            if not stored.exists():
                return self._store(stored, np.ascontiguousarray(make()))
            with suppress(ValueError, EOFError):  # cut short by a power failure
                found = np.load(stored, mmap_mode="r")
                self._layouts[key] = (str(stored), found.dtype, found.shape, found.offset)
                return np.asarray(found)
        return make()

    def _store(self, path: Path, array: NDArray) -> NDArray:
        with suppress(OSError):
            if shutil.disk_usage(self.folder).free > self._reserve:
                with atomic_path(path) as partial, partial.open("wb") as file:
                    np.save(file, array)
        return array


def channels_first(picture: NDArray) -> NDArray:
    """An (H, W, C) picture as contiguous (C, H, W); an (H, W) one as it is."""
    return np.ascontiguousarray(picture.transpose(2, 0, 1)) if picture.ndim == 3 else picture


def _remove(folder: Path, owner: int) -> None:
    if os.getpid() == owner:  # a forked worker inherits this finaliser
        shutil.rmtree(folder, ignore_errors=True)
