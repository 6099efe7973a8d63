"""Tell whether a source file may have changed, without opening it."""

from pathlib import Path

from ispw_tools.camera.folders import is_camera_raw, sidecar
from ispw_tools.camera.records import MosaicDefaults
from ispw_tools.dataset.files import fingerprint


def stamp(path: Path, defaults: MosaicDefaults | None) -> str:
    """Changes when the file, or what is read with it, may have changed. `defaults` is None for photos."""
    files = [path, *filter(None, [sidecar(path)] if defaults and not is_camera_raw(path) else [])]
    states = [file.stat() for file in files if file.exists()]
    changes = [(state.st_size, state.st_mtime_ns, state.st_ctime_ns) for state in states]
    return fingerprint(str(path.absolute()), changes, defaults)
