"""Batches of random windows, with flips and optical flow. Each depends on the seed and its step alone."""

from collections.abc import Generator, Iterable
from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import DataLoader, Dataset

from ispw_tools.errors import IspwError, UsageError
from ispw_tools.isp.mosaic import pack, unpack
from ispw_tools.models.base import Batch
from ispw_tools.training.crops import CropDataset
from ispw_tools.training.flow import raw_flow
from ispw_tools.training.frames import NightDataset
from ispw_tools.training.machine import Machine
from ispw_tools.training.recipes import Design
from ispw_tools.training.samples import Arrays, Samples


@dataclass(frozen=True)
class Turn:
    """One of the eight flips and quarter turns, on an array's last two axes."""

    flip_x: bool
    flip_y: bool
    swap: bool

    def __call__(self, array: NDArray) -> NDArray:
        array = array[..., :: -1 if self.flip_y else 1, :: -1 if self.flip_x else 1]
        return np.ascontiguousarray(array.swapaxes(-1, -2) if self.swap else array)


@dataclass(frozen=True)
class Batches(Dataset[Batch | IspwError]):
    """One phase's batches, by step. Of each, a process gets its own part: its `rank` among `processes`.

    A fault is returned instead of raised, because `DataLoader` would bury it in a worker's traceback.
    """

    samples: Samples
    design: Design
    phase: str
    seed: int
    rank: int = 0
    processes: int = 1

    def load(self, steps: range, machine: Machine) -> Generator[Batch]:
        """These steps' batches in order, made ahead by the machine's loader processes if it has any."""
        # Whole frames take seconds to decode. On a crop's many short calls, threads would only collide.
        if isinstance(self.samples, NightDataset) and machine.lanes > 1 and not machine.jobs:
            with machine.side_by_side() as each:
                yield from (_stacked(each(self._draw, self._places(step))) for step in steps)
            return
        for batch in DataLoader(
            self,
            batch_size=None,
            sampler=steps,
            num_workers=machine.jobs,
            pin_memory=machine.device.type == "cuda",
            multiprocessing_context="spawn" if machine.jobs else None,
            worker_init_fn=_start_loader,
        ):
            if isinstance(batch, IspwError):
                raise batch
            yield batch

    def __getitem__(self, step: int) -> Batch | IspwError:
        try:
            return _stacked(map(self._draw, self._places(step)))
        except IspwError as error:
            return error

    def _places(self, step: int) -> range:
        size = self.design.recipe.batch_of(self.phase)
        return range(step * size, (step + 1) * size)[self.rank :: self.processes]

    def _draw(self, place: int) -> Arrays:
        """The sample at this place in the phase's endless run of shuffled epochs."""
        seed = (self.seed, list(self.design.recipe.phases).index(self.phase))
        epoch, position = divmod(place, len(self.samples))
        index = int(_order(len(self.samples), (*seed, epoch))[position])
        rng = np.random.default_rng([*seed, epoch, position, 1])
        turn = Turn(*(rng.random(3) < 0.5 * (self.design.recipe.flips != "none")))
        if isinstance(self.samples, NightDataset):
            return self._night(self.samples, index, turn, rng)
        assert isinstance(self.samples, CropDataset)
        return self._crop(self.samples, index, turn, rng)

    def _crop(self, crops: CropDataset, index: int, turn: Turn, rng: np.random.Generator) -> Arrays:
        side = self.design.recipe.window
        spare = 2 * (self.design.recipe.flips == "mosaic")
        x, y = self._corner(index, side + spare, rng)
        arrays = crops.window(index, (x & ~1, y & ~1, side + spare, side + spare))
        gains = arrays.pop("as_shot")
        if self.design.recipe.as_shot:
            arrays["raw"] *= gains
        if spare:
            # A flipped RGGB mosaic starts on green. One pixel further in, it starts on red again.
            top, left = int(turn.flip_y), int(turn.flip_x)
            part = np.s_[..., top : top + side, left : left + side]
            arrays = {
                "raw": pack(turn(unpack(arrays["raw"], "RGGB")[part]), "RGGB"),
                "target": turn(arrays["target"][part]),
                "mask": turn(arrays["mask"][part]),
                "coords": turn(arrays["coords"][:, :-1, :-1]),
            }
        else:
            arrays = {name: turn(array) for name, array in arrays.items()}
        if self.design.network.align != "none":
            arrays |= raw_flow(arrays["raw"], arrays["target"])
        return arrays | {"jitter": rng.uniform(-1, 1, 4).astype(np.float32)}

    def _night(self, frames: NightDataset, index: int, turn: Turn, rng: np.random.Generator) -> Arrays:
        recipe = self.design.recipe
        arrays = frames.reduced(index, recipe.overview)
        overview = arrays["raw"]
        # Stage 2 must know both the whole frame's tones and the fine detail of its windows.
        if self.phase != "illuminant" and rng.random() < 0.5 and min(frames.size(index)) >= recipe.window:
            arrays = frames.window(
                index, (*self._corner(index, recipe.window, rng), recipe.window, recipe.window)
            )
        elif self.phase != "illuminant":
            arrays = frames.reduced(index, recipe.window)
        arrays["overview"] = overview
        return {name: turn(array) if array.ndim == 3 else array for name, array in arrays.items()}

    def _corner(self, index: int, side: int, rng: np.random.Generator) -> tuple[int, int]:
        width, height = self.samples.size(index)
        if side > min(width, height):
            fitting = self.design.recipe.window - side + min(width, height)
            raise UsageError(
                f"{self.samples.rows[index]['raw_path']} is {width}×{height}, too small for the training "
                f"window. Add --set window={fitting}, or less."
            )
        return int(rng.integers(width - side + 1)), int(rng.integers(height - side + 1))


def _stacked(samples: Iterable[Arrays]) -> Batch:
    drawn = list(samples)
    return {name: torch.from_numpy(np.stack([one[name] for one in drawn])) for name in drawn[0]}


def _start_loader(worker: int) -> None:
    cv2.setNumThreads(1)


@lru_cache(maxsize=2)
def _order(count: int, seed: tuple[int, ...]) -> NDArray[np.int64]:
    return np.random.default_rng(seed).permutation(count)
