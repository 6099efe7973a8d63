"""Running a model over a frame of any size, in tiles that leave no seams.

Three things could differ between tiles. What a model computes from the whole picture comes from one
survey of a small copy. So do the results of its global pooling layers, which each tile replays. What
is left, the effect of a tile's own border, is cut off and blended away.
"""

import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from itertools import chain, cycle, pairwise, product

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from ispw_tools.models.base import Batch, IspModel
from ispw_tools.training.inputs import Floats, coordinates, shrunk
from ispw_tools.training.machine import Machine

_Span = tuple[int, int]
_OVERLAPS_A_STEP, _LONGEST_STEP = 6, 384
_POOLING = (nn.AdaptiveAvgPool2d, nn.AdaptiveMaxPool2d)


def render_bands(
    model: IspModel, frame: Batch, machine: Machine, overview_side: int, tile: int | None = None
) -> Iterator[Floats]:
    """The model's picture of a batch of one, as (rows, width, 3) bands from the top, clipped to 0..1.

    `tile` is the step between tiles in input pixels. A multiple of 32 keeps every pooling grid in step.
    """
    (height, width), zoom, overlap = frame["raw"].shape[2:], model.zoom, model.overlap
    weighted_tile = _surveyed(model, frame, machine, overview_side)
    rows, columns = _spans(height, overlap, tile), _spans(width, overlap, tile)
    tiles: Iterable[Floats]
    carried = np.zeros((0, zoom * width, 3), np.float32)
    alone = len(rows) == len(columns) == 1
    with (replace(machine, lanes=1) if alone else machine).side_by_side() as each:
        # In pairs, so that the next row has been started and no lane waits at the end of this one.
        started = pairwise(chain((each(partial(weighted_tile, row), columns) for row in rows), [[]]))
        for (top, bottom), (tiles, _) in zip(rows, started, strict=True):
            band = np.zeros((zoom * (bottom - top), zoom * width, 3), np.float32)
            band[: len(carried)] = carried
            for (left, right), picture in zip(columns, tiles, strict=True):
                band[:, zoom * left : zoom * right] += picture
            done = len(band) - zoom * overlap * (bottom < height)
            carried = band[done:]
            yield band[:done].clip(0, 1)


def count_flops(model: IspModel, frame: Batch, machine: Machine, overview_side: int) -> int:
    """Those of `render_bands`. Counting is slow, so one tile of each size stands for all like it."""
    with FlopCounterMode(display=False) as counter:
        weighted_tile = _surveyed(model, frame, machine, overview_side)
    flops = counter.get_total_flops()
    sides = ([stop - start for start, stop in _spans(side, model.overlap)] for side in frame["raw"].shape[2:])
    for (height, width), count in Counter(product(*sides)).items():
        with counter:
            weighted_tile((0, height), (0, width))
        flops += count * counter.get_total_flops()
    return flops


def _surveyed(
    model: IspModel, frame: Batch, machine: Machine, overview_side: int
) -> Callable[[_Span, _Span], Floats]:
    """A function from a tile's rows and columns to its picture, weighted for blending."""
    height, width = frame["raw"].shape[2:]
    pictures: Batch = {name: frame[name] for name in ("raw", "coords") if name in frame}
    shrink = max(height / overview_side, width / overview_side, 1)
    size = (max(round(width / shrink), 1), max(round(height / shrink), 1))
    overview = frame | {
        name: torch.from_numpy(shrunk(one[0].numpy(), size))[None] for name, one in pictures.items()
    }
    overview = machine.moved(overview | {"place": _place((0, 0, *size), size)})
    pooled: dict[nn.Module, list[Tensor]] = {
        layer: []
        for layer in model.modules()
        if isinstance(layer, _POOLING) and layer.output_size in (1, (1, 1))
    }
    with torch.inference_mode(), machine.autocast():
        survey = model.survey(overview, shrink)
        if pooled:
            with _pooling(pooled, replay=False):
                model.render_tile(overview, survey)

    zoom, overlap = model.zoom, model.overlap

    def weighted_tile(row: _Span, column: _Span) -> Floats:
        (top, bottom), (left, right) = row, column
        piece = {name: one[..., top:bottom, left:right] for name, one in pictures.items()}
        piece["place"] = _place((left, top, right - left, bottom - top), (width, height))
        with torch.inference_mode(), machine.autocast(), _pooling(pooled, replay=True):
            picture = to_picture(model.render_tile(overview | machine.moved(piece), survey))
        picture *= _ramps(row, height, zoom, overlap)[:, None, None]
        picture *= _ramps(column, width, zoom, overlap)[:, None].repeat(3, 1)
        return picture

    return weighted_tile


def to_picture(srgb: Tensor) -> Floats:
    """The first picture of a batch as (H, W, 3), clipped to 0..1."""
    return srgb[0].float().clamp(0, 1).permute(1, 2, 0).contiguous().cpu().numpy()


def to_8_bits(picture: Floats) -> NDArray[np.uint8]:
    return (picture * 255 + 0.5).astype(np.uint8)


def _place(box: tuple[int, int, int, int], size: tuple[int, int]) -> Tensor:
    return torch.from_numpy(coordinates(box, size, step=1))[None]


def _spans(length: int, overlap: int, step: int | None = None) -> list[_Span]:
    step = step or min(_OVERLAPS_A_STEP * overlap, _LONGEST_STEP)
    return [
        (start, min(start + step + overlap, length)) for start in range(0, max(length - overlap, 1), step)
    ]


def _ramps(span: _Span, length: int, zoom: int, overlap: int) -> Floats:
    """A tile's weights along one axis. With its neighbours' they sum to 1; its outer pixels get none."""
    start, stop = span
    rise = np.clip(2 * (np.arange(zoom * overlap) + 0.5) / (zoom * overlap) - 0.5, 0, 1)
    weights = np.ones(zoom * (stop - start), np.float32)
    if start > 0:
        weights[: len(rise)] *= rise
    if stop < length:
        weights[-len(rise) :] *= 1 - rise
    return weights


@contextmanager
def _pooling(pooled: dict[nn.Module, list[Tensor]], replay: bool) -> Iterator[None]:
    """Record, or replay, what these layers give in this thread. Others may be rendering with them too."""
    owner, recorded = threading.get_ident(), {layer: cycle(results) for layer, results in pooled.items()}

    def hook(layer: nn.Module, inputs: object, result: Tensor) -> Tensor:
        if threading.get_ident() != owner:
            return result
        if replay:
            return next(recorded[layer])
        pooled[layer].append(result)
        return result

    with ExitStack() as hooks:
        for layer in pooled:
            hooks.enter_context(layer.register_forward_hook(hook))
        yield
