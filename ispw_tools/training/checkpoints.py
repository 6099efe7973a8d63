"""A run's folder.

RUN/run.json             the format's version, the model, every setting, the seed and the data
RUN/weights.safetensors  the weights and the history; until the run ends, the optimiser's state too
RUN/report.html
"""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from ispw_tools.dataset.descriptions import checked_description
from ispw_tools.dataset.files import PARTIAL_SUFFIX, atomic_path, write_json
from ispw_tools.errors import IspwError, UsageError

FORMAT = "ispw-tools run"
FORMAT_VERSION = 1
WEIGHTS = "weights.safetensors"


@dataclass
class History:
    """How far a run has come. `step` counts through all phases; each entry has its `step` and `phase`."""

    step: int = 0
    finished: bool = False
    trained: list[str] = field(default_factory=list)
    """The phases that these weights have been through, those of the run that they started from included."""
    losses: list[dict[str, Any]] = field(default_factory=list)
    scores: list[dict[str, Any]] = field(default_factory=list)
    scored_on: str = "validation"
    """Or "training", where there were no validation samples."""


def read_description(path: Path) -> dict[str, Any]:
    """The content of run.json."""
    file = path / "run.json"
    if not file.is_file():
        raise UsageError(f"{path} is not a run: it has no run.json. Name a folder that `train` wrote.")
    return checked_description(file, path, FORMAT, FORMAT_VERSION, {"model", "size", "settings"})


def _check_folder(path: Path, description: dict[str, Any]) -> None:
    """Refuse a folder unless it is new, empty, or holds this very training, which can then go on."""
    if not (path / "run.json").exists():
        if path.is_file() or any(not entry.name.startswith(".") for entry in path.glob("*")):
            raise UsageError(f"{path} is not empty and is not a run. Choose a new folder with -o.")
        return
    stored = read_description(path)
    if not (path / WEIGHTS).exists():
        return
    was, now = (one["settings"] | one | {"settings": None, "dataset": None} for one in (stored, description))
    if changed := [name for name in now if was.get(name) != now[name]]:
        name = next(name for name in ("model", "size", *changed) if name in changed)
        change = f"{name} {was.get(name)}, not {now[name]}"
        if name == "samples":
            change = "other samples"
        elif name == "plan":
            change = f"{sum(was[name].values()):,} steps, not {sum(now[name].values()):,}"
        raise UsageError(
            f"{path} holds a run with {change}. Repeat its command to resume it, or choose a new folder "
            f"with -o; --init {path} starts from its weights."
        )


@contextmanager
def writing_run(path: Path, description: dict[str, Any]) -> Iterator[None]:
    """Hold a run's folder as its only writer. The lock ends with its process, however that ends."""
    _check_folder(path, description)
    path.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path / ".lock", blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise IspwError(f"Another process is training {path}. Wait for it to finish, or stop it.") from None
    try:
        for leftover in path.glob(f".*{PARTIAL_SUFFIX}"):
            leftover.unlink()
        write_json(path / "run.json", {"format": FORMAT, "format_version": FORMAT_VERSION} | description, 2)
        yield
    finally:
        lock.release()


def save_weights(path: Path, model: nn.Module, history: History, optimiser_state: dict[str, Tensor]) -> None:
    """Write a checkpoint. It is one file, so a kill leaves either the old one or the new."""
    tensors = {f"model.{name}": value for name, value in model.state_dict().items()}
    tensors |= {f"optimiser.{name}": value for name, value in optimiser_state.items()}
    # Copies, because safetensors refuses channels-last tensors and those that share their memory.
    plain = {
        name: one.to("cpu", memory_format=torch.contiguous_format, copy=True) for name, one in tensors.items()
    }
    with atomic_path(path / WEIGHTS) as partial, partial.open("wb") as file:
        file.write(save(plain, {"history": json.dumps(asdict(history))}))
        file.flush()
        os.fsync(file.fileno())


def read_tensors(path: Path, part: str) -> tuple[dict[str, Tensor], History]:
    """The "model" or "optimiser" tensors of a run's checkpoint, and its history."""
    if not (path / WEIGHTS).is_file():
        raise UsageError(
            f"{path} has no weights yet. Repeat its `train` command and let it reach a checkpoint."
        )
    try:
        with safe_open(path / WEIGHTS, "pt") as file:
            names = [name for name in file.keys() if name.startswith(f"{part}.")]  # noqa: SIM118
            # Copies, or Adam would keep the file mapped, and Windows would not let a checkpoint replace it.
            tensors = {name.removeprefix(f"{part}."): file.get_tensor(name).clone() for name in names}
            return tensors, History(**json.loads(file.metadata()["history"]))
    except (SafetensorError, ValueError, KeyError, TypeError) as error:
        raise IspwError(
            f"{path / WEIGHTS} is damaged ({error}). Restore it, or delete it to train anew."
        ) from None


def load_weights(path: Path, model: nn.Module) -> History:
    """Give a model the weights of a run of the same design."""
    tensors, history = read_tensors(path, "model")
    try:
        model.load_state_dict(tensors)
    except RuntimeError:
        raise UsageError(
            f"The weights in {path} are of another network. Use the model, size and settings in its run.json."
        ) from None
    return history
