"""Denoise a whole mosaic in tiles, with the shipped network or any other. Only the former imports torch."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import product
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from ispw_tools.camera.records import Raw
from ispw_tools.errors import UsageError
from ispw_tools.isp.hot_pixels import remove_hot_pixels
from ispw_tools.isp.mosaic import clip_level, mirrored_to_rggb, normalise, pack, red_xy, sites_yx
from ispw_tools.isp.noise import Noise, frame_noise

if TYPE_CHECKING:
    from ispw_tools.models.denoiser import Denoiser

Floats = NDArray[np.float32]

#: Takes (4, h, w) planes of an RGGB mosaic, black at 0 and white at 1, with sides that divide by 32, and
#: their noise. Returns the same planes, denoised.
DenoiseTile = Callable[[Floats, Noise], Floats]

TILE_CELLS = 512
MARGIN_CELLS = 16
SIDE_MULTIPLE = 32
_MOST_THREADS = 6  # each needs about 200 MB


def shipped_denoiser(planes: Floats, noise: Noise) -> Floats:
    """The network that comes with the package, on a GPU if there is one."""
    import torch

    network = _network()
    device = network.head.weight.device
    levels = np.stack([noise.shot, noise.read, np.full(4, noise.floor)]).reshape(3, 1, 4, 1, 1)
    shot, read, floor = torch.tensor(levels, dtype=torch.float32, device=device)
    with torch.inference_mode():
        return network(torch.from_numpy(planes)[None].to(device), shot, read, floor)[0].cpu().numpy()


@cache
def _network() -> "Denoiser":
    import torch

    from ispw_tools.models.denoiser import load_denoiser

    return load_denoiser().to("cuda" if torch.cuda.is_available() else "cpu")


def denoise_raw(
    raw: Raw, denoiser: DenoiseTile | None = shipped_denoiser
) -> tuple[NDArray[np.uint16], Noise]:
    """A frame's denoised mosaic, in the source's layout and levels, and the noise that it had.

    Clipped areas keep their values, so that they can still be told. With no denoiser nothing changes.
    """
    (left, top), (height, width) = red_xy(raw.cfa), raw.mosaic_dn.shape
    padded = mirrored_to_rggb(raw.mosaic_dn, raw.cfa)
    planes = normalise(pack(padded, "RGGB"), raw.black_dn, raw.white_dn)
    noise = frame_noise(planes, raw.noise_profile, clip_level(raw.black_dn, raw.white_dn, raw.clip_dn))
    if denoiser is None:
        return raw.mosaic_dn, noise

    remove_hot_pixels(planes, noise)
    planes = denoise_planes(planes, noise, denoiser)
    # Plain rounding would tint flat shadows that lie between two levels of a 10-bit file.
    dither = np.random.default_rng(0).random((2, *planes.shape[1:]), np.float32)
    for index, (y, x) in enumerate(sites_yx("RGGB")):
        site, black = padded[y::2, x::2], raw.black_dn[index]
        values = planes[index] * np.float32(raw.white_dn - black)
        # A lone clipped value, which the denoiser took far down, is a hot pixel.
        burnt = (site >= raw.clip_dn) & (values > 0.7 * (raw.clip_dn - black))
        values += dither[index % 2] + np.float32(black)
        np.copyto(site, np.clip(values, 0, raw.white_dn, out=values), "unsafe", ~burnt)
    return np.ascontiguousarray(padded[top : top + height, left : left + width]), noise


def denoise_planes(planes: Floats, noise: Noise, denoiser: DenoiseTile = shipped_denoiser) -> Floats:
    """Denoise (4, h, w) planes of any size in overlapping tiles, of which only the middles are kept."""
    _, height, width = planes.shape
    if min(height, width) < 2 * SIDE_MULTIPLE:
        lacking = [(0, max(2 * SIDE_MULTIPLE - side, 0)) for side in (height, width)]
        planes = np.pad(planes, [(0, 0), *lacking], "symmetric")
    denoised = np.empty_like(planes)
    spans = list(product(*map(_spans, planes.shape[1:])))
    tiles = [planes[:, rows, columns] for (rows, _), (columns, _) in spans]
    run = _side_by_side if denoiser is shipped_denoiser else map
    results = run(lambda tile: np.asarray(denoiser(tile.copy(), noise)), tiles)
    for ((rows, first_row), (columns, first_column)), tile, result in zip(spans, tiles, results, strict=True):
        if result.shape != tile.shape or not np.isfinite(result).all():
            raise UsageError(
                f"The denoiser answered planes of shape {tile.shape} with {result.shape}; "
                "it must return finite values of the same shape."
            )
        # Later tiles overwrite this one's far margins.
        denoised[:, rows, columns][:, first_row:, first_column:] = result[:, first_row:, first_column:]
    return denoised[:, :height, :width]


def _side_by_side(function: Callable[[Floats], Floats], tiles: list[Floats]) -> Iterator[Floats]:
    """Give each of torch's threads whole tiles. Sharing one tile, they round differently for each count."""
    import torch

    threads = torch.get_num_threads()
    _network()
    try:
        with ThreadPoolExecutor(
            min(threads, _MOST_THREADS), initializer=torch.set_num_threads, initargs=(1,)
        ) as pool:
            yield from pool.map(function, tiles)
    finally:
        torch.set_num_threads(threads)


def _spans(length: int) -> Iterator[tuple[slice, int]]:
    """Overlapping runs that cover a length, and where in each the one before it leaves off.

    None reaches past the frame: mirrored noise would look like detail to a network.
    """
    longest = min(TILE_CELLS, length - length % SIDE_MULTIPLE)
    for start in range(0, length - 2 * MARGIN_CELLS, longest - 2 * MARGIN_CELLS):
        size = min(longest, length - start + (start - length) % SIDE_MULTIPLE)
        first = min(start, length - size)
        yield slice(first, first + size), start - first + MARGIN_CELLS if start else 0
