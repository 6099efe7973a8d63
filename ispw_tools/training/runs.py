"""A run: the folder that `train` writes, and the trained model in it.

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

import numpy as np
import torch
from filelock import FileLock, Timeout
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from ispw_tools.dataset.files import PARTIAL_SUFFIX, atomic_path, write_json
from ispw_tools.errors import IspwError, UsageError
from ispw_tools.models.base import Batch, IspModel, count_parameters
from ispw_tools.models.cbunet import Cbunet, ToneStage
from ispw_tools.training.data import CropDataset, NightDataset, Sample, Samples
from ispw_tools.training.inputs import Floats, shrunk
from ispw_tools.training.machine import Machine, choose_machine
from ispw_tools.training.recipes import Design, design_of
from ispw_tools.training.tiles import render_bands, to_picture

FORMAT = "ispw-tools run"
FORMAT_VERSION = 1
WEIGHTS = "weights.safetensors"
_LARGEST_CROP = 256
"""In packed pixels. Up to this a picture goes through a model in one piece, as in the papers' tables."""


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


@dataclass
class Run:
    """A model, ready to predict. `load_run` and `train` give one."""

    path: Path
    design: Design
    model: IspModel
    history: History
    machine: Machine

    @property
    def parameters(self) -> int:
        """The model's number of trainable weights."""
        return count_parameters(self.model)

    @property
    def renders(self) -> bool:
        """False for a CBUnet that has learned illuminants alone."""
        return bool(set(self.history.trained) - {"illuminant"})

    @property
    def finds_illuminants(self) -> bool:
        return isinstance(self.model, Cbunet) and self.model.settings.two_stage

    def samples(self, dataset: str | Path, split: str | None = "test", **options: Any) -> Samples:
        """A dataset's samples, prepared as this model's training samples were, for one pass over them."""
        return open_samples(self.design, dataset, split, **{"cache": False} | options)

    def predict(self, sample: Sample) -> Floats:
        """The (H, W, 3) sRGB picture, from 0 to 1, of a Dataset's sample. Its labels are not read."""
        if self.design.kind == "night" or max(sample["raw"].shape) > _LARGEST_CROP:
            return np.concatenate(list(self.bands(sample)))
        with torch.inference_mode(), self.machine.autocast():
            return to_picture(self.model(self.machine.moved(self._inputs(sample))))

    def bands(self, sample: Sample) -> Iterator[Floats]:
        """The picture of a frame of any size, in bands from the top."""
        self.require_rendering()
        return render_bands(self.model, self._inputs(sample), self.machine, self.design.recipe.overview)

    def require_rendering(self) -> None:
        if not self.renders:
            raise UsageError(
                f"{self.path} has learned illuminants alone, so it cannot render. Train on a dataset with "
                f"targets, with --init {self.path}."
            )

    def illuminant(self, camera_rgb: Tensor | Floats) -> Floats:
        """A CBUnet's estimate for a 3×H×W frame, such as a night sample's `raw`: R, G, B with green 1."""
        if not (self.finds_illuminants and isinstance(self.model, Cbunet)):
            raise UsageError(f"{self.path} does not estimate illuminants. Name a run of a two-stage cbunet.")
        overview = self.machine.moved(self._inputs({"raw": camera_rgb}))["overview"]
        with torch.inference_mode(), self.machine.autocast():
            return self.model.illuminant(overview)[0].cpu().numpy()

    def tone(self, srgb_linear: Floats) -> Floats:
        """A CBUnet's second stage on an (H, W, 3) frame that is already balanced: encoded sRGB, 0 to 1."""
        if not (self.renders and isinstance(self.model, Cbunet) and self.model.brightness):
            raise UsageError(
                f"{self.path} has no tone stage. Name a two-stage cbunet that has learned targets."
            )
        frame = self._inputs({"raw": srgb_linear.transpose(2, 0, 1)})
        stage = ToneStage(self.model.brightness)
        return np.concatenate(list(render_bands(stage, frame, self.machine, self.design.recipe.overview)))

    def _inputs(self, sample: Sample) -> Batch:
        names = ("raw", "coords", "srgb_from_camera")
        inputs = {name: torch.as_tensor(sample[name])[None] for name in names if name in sample}
        if self.design.kind == "crops" and self.design.recipe.as_shot:
            inputs["raw"] = inputs["raw"] * torch.as_tensor(sample["as_shot"])
        if self.design.kind == "night":
            side = self.design.recipe.overview
            inputs["overview"] = torch.from_numpy(shrunk(inputs["raw"][0].numpy(), (side, side)))[None]
        return inputs


def load_run(path: str | Path, device: str | None = None) -> Run:
    """Load what `train` wrote, onto a GPU if there is one. An unfinished run gives its last checkpoint.

    A run of `package.module:Class` imports that module, which must be installed. Nothing is unpickled.
    """
    path = Path(path)
    description = read_description(path)
    design = design_of(description["model"], description["size"], description["settings"])
    model, machine = design.build(), choose_machine(device)
    history = load_weights(path, model)
    machine.place(model)
    return Run(path, design, model.eval(), history, machine)


def open_samples(design: Design, dataset: str | Path, split: str | None, **options: Any) -> Samples:
    """The Dataset that a model reads."""
    if design.kind == "night":
        return NightDataset(dataset, split, **options)
    return CropDataset(dataset, split, shading=design.recipe.shading, **options)


def read_description(path: Path) -> dict[str, Any]:
    """The content of run.json."""
    file = path / "run.json"
    if not file.is_file():
        raise UsageError(f"{path} is not a run: it has no run.json. Name a folder that `train` wrote.")
    try:
        description = json.loads(file.read_bytes())
    except ValueError as error:
        raise IspwError(f"{file} is damaged ({error}). Restore it from a copy.") from None
    if not isinstance(description, dict) or description.get("format") != FORMAT:
        raise UsageError(f"{path} was not made by ispw-tools, so it is left alone. Name another folder.")
    if missing := {"format_version", "model", "size", "settings"} - description.keys():
        raise IspwError(f"{file} is damaged (it lacks {', '.join(sorted(missing))}). Restore it from a copy.")
    if description["format_version"] > FORMAT_VERSION:
        raise IspwError(
            f"{path} has format version {description['format_version']}, newer than the {FORMAT_VERSION} "
            "that this ispw-tools reads. Upgrade ispw-tools."
        )
    return description


def check_folder(path: Path, description: dict[str, Any]) -> None:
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
        name = "model" if "model" in changed else "size" if "size" in changed else changed[0]
        change = "other samples" if name == "samples" else f"{name} {was.get(name)}, not {now[name]}"
        raise UsageError(
            f"{path} holds a run with {change}. Repeat its command to resume it, or choose a new folder "
            f"with -o; --init {path} starts from its weights."
        )


@contextmanager
def writing_run(path: Path, description: dict[str, Any]) -> Iterator[None]:
    """Hold a run's folder as its only writer. The lock ends with its process, however that ends."""
    check_folder(path, description)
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


def save_weights(path: Path, model: IspModel, history: History, optimiser_state: dict[str, Tensor]) -> None:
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
            tensors = {name.removeprefix(f"{part}."): file.get_tensor(name) for name in names}
            return tensors, History(**json.loads(file.metadata()["history"]))
    except (SafetensorError, ValueError, KeyError, TypeError) as error:
        raise IspwError(
            f"{path / WEIGHTS} is damaged ({error}). Restore it, or delete it to train anew."
        ) from None


def load_weights(path: Path, model: IspModel) -> History:
    """Give a model the weights of a run of the same design."""
    tensors, history = read_tensors(path, "model")
    try:
        model.load_state_dict(tensors)
    except RuntimeError:
        raise UsageError(
            f"The weights in {path} are of another network. Use the model, size and settings in its run.json."
        ) from None
    return history
