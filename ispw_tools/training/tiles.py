"""Running a model over a frame of any size, in tiles that leave no seams.

Three things could differ between tiles. What a model computes from the whole picture comes from one
survey of a small copy. So do the results of its global pooling layers, which each tile replays. What
is left, the effect of a tile's own border, is cut off and blended away.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import cycle

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from ispw_tools.models.base import Batch, IspModel
from ispw_tools.training.inputs import Floats, coordinates, shrunk
from ispw_tools.training.machine import Machine

TILE = 384
"""The step between tiles in input pixels. A multiple of 32 keeps every network's pooling grids in step."""
_OVERLAP = 64


def render_bands(
    model: IspModel, frame: Batch, machine: Machine, overview_side: int, tile: int = TILE
) -> Iterator[Floats]:
    """The model's picture of a batch of one, as (rows, width, 3) bands from the top, clipped to 0..1."""
    height, width = frame["raw"].shape[2:]
    pictures: Batch = {name: frame[name] for name in ("raw", "coords") if name in frame}
    shrink = max(height / overview_side, width / overview_side, 1)
    size = (max(round(width / shrink), 1), max(round(height / shrink), 1))
    overview = frame | {
        name: torch.from_numpy(shrunk(one[0].numpy(), size))[None] for name, one in pictures.items()
    }
    overview = machine.moved(overview | {"place": _place((0, 0, *size), size)})
    pooled: dict[nn.Module, list[Tensor]] = defaultdict(list)
    with torch.inference_mode(), machine.autocast():
        survey = model.survey(overview, shrink)
        with _pooling(model, pooled, replay=False) as any_pooling:
            if any_pooling:
                model.render_tile(overview, survey)

    zoom, carried = model.zoom, np.zeros((0, model.zoom * width, 3), np.float32)
    for top, bottom in _spans(height, tile):
        band = np.zeros((zoom * (bottom - top), zoom * width, 3), np.float32)
        band[: len(carried)] = carried
        for left, right in _spans(width, tile):
            piece = {name: one[..., top:bottom, left:right] for name, one in pictures.items()}
            piece["place"] = _place((left, top, right - left, bottom - top), (width, height))
            with torch.inference_mode(), machine.autocast(), _pooling(model, pooled, replay=True):
                srgb = model.render_tile(overview | machine.moved(piece), survey)
            weights = np.outer(_ramps(top, bottom, height, zoom), _ramps(left, right, width, zoom))
            band[:, zoom * left : zoom * right] += weights[..., None] * to_picture(srgb)
        done = len(band) - zoom * _OVERLAP * (bottom < height)
        carried = band[done:]
        yield band[:done].clip(0, 1)


def to_picture(srgb: Tensor) -> Floats:
    """The first picture of a batch as (H, W, 3), clipped to 0..1."""
    return srgb[0].float().clamp(0, 1).permute(1, 2, 0).contiguous().cpu().numpy()


def to_8_bits(picture: Floats) -> NDArray[np.uint8]:
    return (picture * 255 + 0.5).astype(np.uint8)


def _place(box: tuple[int, int, int, int], size: tuple[int, int]) -> Tensor:
    return torch.from_numpy(coordinates(box, size, step=1))[None]


def _spans(length: int, tile: int) -> list[tuple[int, int]]:
    return [
        (start, min(start + tile + _OVERLAP, length)) for start in range(0, max(length - _OVERLAP, 1), tile)
    ]


def _ramps(start: int, stop: int, length: int, zoom: int) -> Floats:
    """A tile's weights along one axis. With its neighbours' they sum to 1; its outer pixels get none."""
    rise = np.clip(2 * (np.arange(zoom * _OVERLAP) + 0.5) / (zoom * _OVERLAP) - 0.5, 0, 1)
    weights = np.ones(zoom * (stop - start), np.float32)
    if start > 0:
        weights[: len(rise)] *= rise
    if stop < length:
        weights[-len(rise) :] *= 1 - rise
    return weights


@contextmanager
def _pooling(model: IspModel, pooled: dict[nn.Module, list[Tensor]], replay: bool) -> Iterator[bool]:
    """Record, or replay, what each global pooling layer gives. Yields whether the model has any."""
    recorded = {layer: cycle(results) for layer, results in pooled.items()}

    def hook(layer: nn.Module, inputs: object, result: Tensor) -> Tensor:
        if replay:
            return next(recorded[layer])
        pooled[layer].append(result)
        return result

    kinds = (nn.AdaptiveAvgPool2d, nn.AdaptiveMaxPool2d)
    layers = [one for one in model.modules() if isinstance(one, kinds) and one.output_size in (1, (1, 1))]
    with ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(layer.register_forward_hook(hook))
        yield bool(layers)
