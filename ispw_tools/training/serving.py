"""A CBUnet run as the night flow's tone model, or as its estimator of illuminants.

The functions hold only the run's path, so they travel to worker processes, which each load it once.
"""

from collections.abc import Callable
from functools import lru_cache, partial
from pathlib import Path

import numpy as np

from ispw_tools.dataset.files import file_checksum, fingerprint, write_atomic
from ispw_tools.training.checkpoints import WEIGHTS
from ispw_tools.training.inputs import Floats
from ispw_tools.training.runs import Run, load_run

_TRIAL = np.full((8, 8, 3), 0.1, np.float32)


def copy_tone_model(run: Path, folder: Path) -> Path:
    """Copy a run into `folder`, under a name that changes with its weights. An unfit run is refused."""
    tone_with(run, _TRIAL)
    copy = folder / f"cbunet-{fingerprint(file_checksum(run / WEIGHTS), _loaded(run).design.settings)}"
    for name in (WEIGHTS, "run.json"):
        write_atomic(copy / name, (run / name).read_bytes())
    return copy


def illuminant_estimator(run: str | Path) -> Callable[[Floats], Floats]:
    """A function from (H, W, 3) camera RGB to its light's colour. An unfit run is refused now."""
    estimator = partial(_estimate, Path(run).resolve())
    estimator(_TRIAL)
    return estimator


def tone_with(run: Path, srgb_linear: Floats) -> Floats:
    """Stage 2 of a run: (H, W, 3) balanced linear sRGB in, encoded sRGB from 0 to 1 out."""
    return _loaded(run).tone(srgb_linear)


def _estimate(run: Path, camera_rgb: Floats) -> Floats:
    return _loaded(run).illuminant(camera_rgb.transpose(2, 0, 1))


def _loaded(path: Path) -> Run:
    weights = path / WEIGHTS
    return _load(path, weights.stat().st_mtime_ns if weights.is_file() else None)


@lru_cache(maxsize=2)
def _load(path: Path, _modified_ns: int | None) -> Run:
    return load_run(path)
