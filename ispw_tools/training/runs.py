"""A trained model, loaded from its run's folder and ready to predict."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode

from ispw_tools.errors import UsageError
from ispw_tools.models.base import Batch, IspModel, count_parameters
from ispw_tools.models.cbunet import Cbunet, ToneStage
from ispw_tools.models.rivals import UserModel
from ispw_tools.training.checkpoints import History, load_weights, read_description
from ispw_tools.training.crops import CropDataset
from ispw_tools.training.frames import NightDataset
from ispw_tools.training.inputs import Floats, shrunk
from ispw_tools.training.machine import Machine, choose_machine
from ispw_tools.training.recipes import Design, design_of
from ispw_tools.training.samples import Sample, Samples
from ispw_tools.training.tiles import count_flops, render_bands, to_picture

Advance = Callable[[float], object] | None
"""Called with the share of a frame that each band of tiles has added."""

_LARGEST_CROP = 256
"""In packed pixels. Up to this a picture goes through a model in one piece, as in the papers' tables."""


@dataclass
class Run:
    """What `load_run` and `train` give."""

    path: Path
    design: Design
    model: IspModel
    history: History
    machine: Machine

    def __post_init__(self) -> None:
        # A user's network may have batch statistics or dropout, or keep its features in attributes.
        if isinstance(self.model, UserModel):
            self.machine = replace(self.machine, lanes=1)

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

    def predict(self, sample: Sample, advance: Advance = None) -> Floats:
        """The (H, W, 3) sRGB picture, from 0 to 1, of a Dataset's sample. Its labels are not read."""
        if self._in_tiles(sample):
            return np.concatenate(list(self.bands(sample, advance)))
        with torch.inference_mode(), self.machine.autocast():
            return to_picture(self.model(self.machine.moved(self._inputs(sample))))

    def bands(self, sample: Sample, advance: Advance = None) -> Iterator[Floats]:
        """The picture of a frame of any size, in bands from the top."""
        self.require_rendering()
        height = self.model.zoom * sample["raw"].shape[1]
        for band in render_bands(self.model, self._inputs(sample), self.machine, self.design.recipe.overview):
            if advance:
                advance(len(band) / (height + 1))  # rounding must not take the sum past 1
            yield band

    def flops(self, sample: Sample, picture: bool = True) -> int:
        """Those of `predict`, which include a CBUnet's first stage, or else of `illuminant` alone."""
        if picture and self._in_tiles(sample):
            return count_flops(self.model, self._inputs(sample), self.machine, self.design.recipe.overview)
        with FlopCounterMode(display=False) as counter:
            self.predict(sample) if picture else self.illuminant(sample["raw"])
        return counter.get_total_flops()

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
        stage = ToneStage(self.model.brightness, self.model.overlap)
        return np.concatenate(list(render_bands(stage, frame, self.machine, self.design.recipe.overview)))

    def _in_tiles(self, sample: Sample) -> bool:
        return self.design.kind == "night" or max(sample["raw"].shape) > _LARGEST_CROP

    def _inputs(self, sample: Sample) -> Batch:
        names = ("raw", "coords", "srgb_from_camera")
        inputs = {name: torch.as_tensor(sample[name])[None] for name in names if name in sample}
        if self.design.kind == "crops" and self.design.recipe.as_shot:
            inputs["raw"] = inputs["raw"] * torch.as_tensor(sample["as_shot"])
        if self.design.kind == "night":
            side = self.design.recipe.overview
            inputs["overview"] = torch.from_numpy(shrunk(inputs["raw"][0].numpy(), (side, side)))[None]
        return inputs


def load_run(run: str | Path, device: str | None = None) -> Run:
    """Load what `train` wrote, onto a GPU if there is one. An unfinished run gives its last checkpoint.

    A run of `package.module:Class` imports that module, which must be installed. Nothing is unpickled.
    """
    path = Path(run)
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
