"""The classical render that a learned ISP has to beat. It never sees a target."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ispw_tools.benchmark.samples import Sample
from ispw_tools.errors import SourceError
from ispw_tools.isp.colour import gray_world, linear_srgb, srgb_encode
from ispw_tools.isp.mosaic import cell_rgb, demosaic
from ispw_tools.isp.orientation import upright

_MIDDLE_GREY = 0.18
_NIGHT_GREY = 0.04
_SURVEYED = 48


def classical_render(
    sample: Sample, planes: NDArray, light: Sequence[float] | None = None
) -> NDArray[np.float32]:
    """Develop a sample's `planes()` into sRGB from 0 to 1, in its target's shape.

    The steps are a bilinear demosaic, white balance, the colour matrix, a gain and the sRGB curve. The
    `light` is by default a crop's as-shot one, and a night frame's gray world.
    """
    camera, night = sample.camera, sample.is_frame
    known = {} if night else camera
    gain = exposure_gain(known.get("brightness") or float(planes[1].mean()), night)
    light = light or known.get("neutral") or estimate_light(sample, planes)
    camera_rgb = demosaic(planes, sample.cfa) if sample.cell_px == 2 else cell_rgb(planes)
    picture = srgb_encode(linear_srgb(camera_rgb, light, camera.get("srgb_from_camera"), gain, _clip(sample)))
    if not night:
        return picture
    return upright(picture[: camera["height"], : camera["width"]], camera["orientation"] or 1)


def exposure_gain(brightness: float, night: bool = False) -> float:
    """The gain for a frame whose mean green is `brightness`, as in the `captures` manifest.

    By day it lifts the frame towards middle grey: by up to a stop, which is what phones hold back for
    highlights, or by half the way in stops if that is more. All the way would burn out a dark scene.
    """
    wanted = min(max((_NIGHT_GREY if night else _MIDDLE_GREY) / max(brightness, 1e-6), 1), 32)
    return wanted if night else max(min(wanted, 2), wanted**0.5)


def estimate_light(sample: Sample, planes: NDArray) -> tuple[float, ...]:
    """Gray world over the pixels that are not clipped."""
    return gray_world(cell_rgb(planes), 0.98 * _clip(sample))


def with_surveyed_light(samples: list[Sample]) -> list[Sample]:
    """Give crops that have no neutral or brightness those of the whole split.

    Gray world within one crop would turn a crop of sky grey.
    """
    if samples[0].is_frame or all(s.camera.get("neutral") and s.camera.get("brightness") for s in samples):
        return samples
    means = []
    for sample in samples[:: -(-len(samples) // _SURVEYED)]:
        try:
            means.append(cell_rgb(sample.planes()).mean(axis=(0, 1), dtype=np.float64))
        except SourceError:
            continue  # scoring reports it
    mean = np.mean(means, axis=0) if means else np.ones(3)
    survey = {"neutral": gray_world(mean, clip=1e9), "brightness": float(mean[1])}
    return [
        replace(s, camera=s.camera | {key: s.camera.get(key) or value for key, value in survey.items()})
        for s in samples
    ]


def _clip(sample: Sample) -> float:
    black, white = max(sample.camera["black_dn"]), sample.camera["white_dn"]
    return ((sample.camera.get("clip_dn") or white) - black) / (white - black)
