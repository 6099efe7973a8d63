"""The scores, and the conventions under which they are taken."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import cv2
import numpy as np
from numpy.typing import NDArray

from ispw_tools import metrics
from ispw_tools.align.pairs import align_pair, lands_inside, pair_flow, resize_flow, warp
from ispw_tools.benchmark.delta_e import mean_delta_e
from ispw_tools.errors import UsageError

PSNR_LIMIT_DB = 100.0
"""An exact prediction has an infinite PSNR, which no mean survives. It counts as this."""

_LEAST_VALID_SHARE = 0.1


@dataclass(frozen=True)
class Metric:
    title: str
    decimals: int
    higher_is_better: bool = True


METRICS = {
    "psnr": Metric("PSNR", 2),
    "ssim": Metric("SSIM", 4),
    "psnr_aligned": Metric("PSNR aligned", 2),
    "ssim_aligned": Metric("SSIM aligned", 4),
    "ms_ssim": Metric("MS-SSIM", 4),
    "delta_e": Metric("ΔE2000", 2, higher_is_better=False),
    "angular_error": Metric("Angle (°)", 2, higher_is_better=False),
}
ALIGNED = frozenset({"psnr_aligned", "ssim_aligned"})


@dataclass(frozen=True)
class Protocol:
    name: str
    metrics: tuple[str, ...]
    """Those that are taken unless others are asked for."""
    aligns_with: Literal["raw", "prediction"] = "raw"
    bits: Literal["as_saved", "unrounded", "8"] = "as_saved"
    """Renders of ours are saved in 8 bits unless unrounded; files keep their depth unless it is 8."""
    sample_covariance: bool = False

    def describe(self, taken: set[str], with_flow: bool) -> Iterator[str]:
        """The conventions that bear on the scores `taken`, in sentences."""
        if taken - {"angular_error"}:
            depth = {"as_saved": "", "unrounded": " of the unrounded output", "8": " in 8 bits"}[self.bits]
            yield f"Means of per-picture RGB scores{depth}."
        if taken & {"ssim", "ssim_aligned"}:
            covariance = "sample" if self.sample_covariance else "population"
            yield f"SSIM: 11×11 Gaussian, σ 1.5, {covariance} covariance."
        if taken & ALIGNED:
            yield (
                _ALIGNMENTS[self.aligns_with]
                if with_flow
                else "These targets are aligned already: no flow is used."
            )
        if "angular_error" in taken:
            yield "Angle: the mean recovery error of the illuminant, in camera RGB."


_ALIGNMENTS = {
    "raw": "Aligned: the target is warped onto the RAW by DIS flow (the paper uses PWC-Net), and only pixels "
    "that pass the forward-backward test count.",
    "prediction": "Aligned: the target is warped onto the prediction by DIS flow (the authors use PWC-Net); "
    "pixels from outside it are black in both pictures and still count, which raises the scores.",
}
PROTOCOLS = {
    protocol.name: protocol
    for protocol in (
        Protocol("ispw", tuple(METRICS)),
        Protocol("pynet", ("psnr", "ms_ssim"), bits="unrounded"),
        Protocol("liteispnet", ("psnr", "ssim", *sorted(ALIGNED)), "prediction", "8", sample_covariance=True),
    )
}


def protocol_named(name: str) -> Protocol:
    if name not in PROTOCOLS:
        raise UsageError(f"There is no protocol {name}. Choose one of {', '.join(PROTOCOLS)}.")
    return PROTOCOLS[name]


def align_with_raw(planes: NDArray, target: NDArray, trusted: NDArray | None) -> tuple[NDArray, NDArray]:
    """The target on the RAW's grid, as floats, and the pixels that count.

    `planes` are the normalised RAW, of half the target's size, and `trusted` is the stored mask. Where
    the flow is valid on under a tenth of the picture it has failed, and the target stays as it is.
    """
    raw_grey = np.sqrt(np.maximum(planes.mean(axis=0), 0))
    half = cv2.resize(target, raw_grey.shape[::-1], interpolation=cv2.INTER_AREA)
    flow_xy, valid = resize_flow(align_pair(raw_grey, half), target.shape[1::-1])
    if trusted is not None:
        valid &= warp(trusted.astype(np.float32), flow_xy) > 0.5
    if valid.mean() < _LEAST_VALID_SHARE:
        return target, np.ones_like(valid) if trusted is None else trusted
    return warp(metrics.unit_range(target), flow_xy), valid


def align_with_prediction(prediction: NDArray, target: NDArray) -> tuple[NDArray, NDArray]:
    """LiteISPNet's pair, in 8 bits: both are black where the warp would draw on the padding."""
    flow_xy = pair_flow(prediction, target)
    inside = lands_inside(flow_xy, slack_px=0.001)[..., None]
    return prediction * inside, quantised(warp(metrics.unit_range(target), flow_xy)) * inside


def quantised(picture: NDArray, dtype: type[np.unsignedinteger] = np.uint8) -> NDArray:
    """Rounded and clipped to 8 or 16 bits."""
    if picture.dtype == dtype:
        return picture
    unit, depth = metrics.unit_range(picture), cv2.CV_8U if dtype == np.uint8 else cv2.CV_16U
    return cv2.addWeighted(unit, np.iinfo(dtype).max, unit, 0, 0, dtype=depth)


def picture_scores(
    prediction: NDArray, target: NDArray, valid: NDArray | None, wanted: set[str], sample_covariance: bool
) -> dict[str, float]:
    """Those of psnr, ssim, ms_ssim and delta_e that are `wanted`; ms_ssim only if the picture allows."""
    scores = {}
    if "psnr" in wanted:
        scores["psnr"] = min(metrics.psnr(prediction, target, valid), PSNR_LIMIT_DB)
    if "ms_ssim" in wanted and min(target.shape[:2]) >= metrics.MS_SSIM_MIN_SIDE:
        scores["ssim"], scores["ms_ssim"] = metrics.ssim_and_ms_ssim(prediction, target, valid)
    if "ssim" in wanted and (sample_covariance or "ssim" not in scores):
        scores["ssim"] = metrics.ssim(prediction, target, valid, sample_covariance=sample_covariance)
    if "delta_e" in wanted:
        scores["delta_e"] = mean_delta_e(prediction, target, valid)
    return {name: score for name, score in scores.items() if name in wanted}
