"""What a RAW shows by itself: where its greens lie, where it clips, how dark it gets, and its light."""

import numpy as np
from numpy.typing import NDArray

from ispw_tools.validate.reading import Blocks

_LEAST_BLOCKS = 50


def green_mismatch(blocks: Blocks) -> float:
    """How much the two greens differ, over how much red and blue do. Far under 1 in a sound mosaic.

    One pixel out of phase, the true greens lie where red and blue should be. If the true red and blue
    happen to be alike, it still shows in that the matching pair is the brighter one.
    """
    red, green_1, green_2, blue = blocks.raw.T
    greens = max(np.abs(green_1 - green_2).mean(), 0.1 * (red + blue - green_1 - green_2).mean())
    # A flat surface may be as red as it is blue, and a real sensor's greens differ by a percent or two.
    return float((greens + 1e-6) / (np.abs(red - blue).mean() + 0.02 * abs(blocks.raw.mean()) + 1e-6))


def peak_dn(counts: NDArray) -> int:
    """The highest level that more than a few hot pixels reach. `counts` is a histogram of the values."""
    from_top = np.cumsum(counts[::-1])
    return len(counts) - 1 - int(np.searchsorted(from_top, min(from_top[-1], max(20, 2e-5 * from_top[-1]))))


def plateau_dn(counts: NDArray, black_dn: float) -> int | None:
    """The level at which the values pile up and end, as they do where a sensor saturates."""
    peak = peak_dn(counts)
    width = 1 + int(0.004 * max(peak - black_dn, 0))
    if peak - black_dn < 100:
        return None
    low, high = peak - width + 1, peak + width
    pile, below, above = counts[low:high].sum(), counts[low - 10 * width : low].sum(), counts[high:].sum()
    return peak if pile > max(60, below, 5 * above) else None


def floor(blocks: Blocks) -> float:
    """The darkest that any colour gets, with the noise of the blocks allowed for. True black is no higher."""
    return float(np.quantile(blocks.raw, 0.002, axis=0).min() + 3 * blocks.noise())


def veil(blocks: Blocks) -> float | None:
    """The part of the darkest places that is the same in all colours, as no light is but a wrong black is."""
    rgb = blocks.raw[blocks.unclipped][:, [0, 1, 3]]
    if len(rgb) < _LEAST_BLOCKS:
        return None
    dark = rgb[np.argsort(rgb.sum(axis=1))[: max(5, len(rgb) // 100)]].mean(axis=0)
    light = np.median(rgb, axis=0) - dark
    if light.min() > 0.8 * light.max():
        return None
    return float(np.linalg.lstsq(np.c_[np.ones(3), light], dark)[0][0])


def scene_lights(blocks: Blocks, black: float, counts: NDArray, black_dn: NDArray) -> NDArray | None:
    """(K, 3) estimates of the light from the scene alone. Each is fooled by other scenes than the rest.

    They are gray world, its geometric form, gray edge, two kinds of white patch, and the rims of lamps.
    """
    rgb = blocks.rgb(black)[blocks.unclipped]
    rgb = rgb[(rgb > 0).all(axis=1)]
    if len(rgb) < _LEAST_BLOCKS:
        return None
    brightest = rgb[np.argsort(rgb.sum(axis=1))[-max(5, len(rgb) // 50) :]]
    return np.stack(
        [
            rgb.mean(axis=0),
            np.exp(np.log(rgb).mean(axis=0)),
            np.abs(np.diff(rgb, axis=0)).mean(axis=0),
            brightest.mean(axis=0),
            np.quantile(rgb, 0.995, axis=0),
            (_lamp_light(counts, black_dn) * blocks.shading.mean(axis=0))[[0, 1, 3]],
        ]
    )


def _lamp_light(counts: NDArray, black_dn: NDArray) -> NDArray:
    """The R, G, G, B of the rims of lamps and glints, which no coloured surface has tinted.

    `counts` is (4, levels), a histogram of each plane. A lamp's glow covers the same area in every colour,
    so values of equal rank belong together, from the first rank at which no colour is burnt out.
    """
    from_top = np.cumsum(counts[:, ::-1], axis=1)
    burnt = from_top[:, counts.shape[1] - 1 - int(0.97 * peak_dn(counts.sum(axis=0)))].max()
    ranks = burnt + np.linspace(1, 10 + 25 * np.sqrt(burnt), 16)  # a rim grows as the root of an area
    levels = [counts.shape[1] - 1 - np.searchsorted(plane, ranks).mean() for plane in from_top]
    return np.maximum(np.subtract(levels, black_dn), 1)
