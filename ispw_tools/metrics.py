"""How near a picture is to its target, and an illuminant to the true one. Arrays alone.

A picture is (H, W) or (H, W, C): 8-bit, 16-bit, or floats on the scale 0..1, which are not clipped.
The two pictures may be of different types. `valid` is an (H, W) mask, true or non-zero where a
pixel counts; a score over no pixels is NaN.
"""

import math
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[Any]
"""float32; OpenCV's own annotations cannot say so."""

SSIM_WINDOW = 11
_BORDER = SSIM_WINDOW // 2
_GAUSSIAN = cv2.getGaussianKernel(SSIM_WINDOW, 1.5, cv2.CV_32F)
_C1, _C2 = 0.01**2, 0.03**2
_SCALE_WEIGHTS = (0.0448, 0.2856, 0.3001, 0.2363, 0.1333)
MS_SSIM_MIN_SIDE = SSIM_WINDOW * 2 ** (len(_SCALE_WEIGHTS) - 1)

# Pictures are scored a strip at a time, so that a whole frame needs little memory and stays in cache.
_STRIP_PIXELS = 1 << 16


def unit_range(picture: NDArray) -> Floats:
    """A picture as float32 with white at 1."""
    if picture.dtype.kind == "f":
        return picture.astype(np.float32, copy=False)
    if picture.dtype not in (np.uint8, np.uint16):
        raise ValueError(f"A picture is uint8, uint16 or float, not {picture.dtype}.")
    return np.divide(np.ascontiguousarray(picture), np.iinfo(picture.dtype).max, dtype=np.float32)


def psnr(prediction: NDArray, target: NDArray, valid: NDArray | None = None) -> float:
    """Peak signal-to-noise ratio in dB over all channels; infinite for equal pictures."""
    mask = _checked_mask(prediction, target, valid)
    peak = 255
    if not prediction.dtype == target.dtype == np.uint8:
        prediction, target, peak = unit_range(prediction), unit_range(target), 1
    values = target.size if mask is None else cv2.countNonZero(mask) * (target.size // mask.size)
    if not values:
        return math.nan
    squared_error = cv2.norm(prediction, target, cv2.NORM_L2SQR, mask)
    return 10 * math.log10(peak * peak * values / squared_error) if squared_error else math.inf


def ssim(
    prediction: NDArray, target: NDArray, valid: NDArray | None = None, *, sample_covariance: bool = False
) -> float:
    """Structural similarity (Wang et al. 2004): 11×11 Gaussian of σ 1.5, averaged over channels.

    The mean is over the windows that lie wholly on the picture and are centred on a valid pixel.
    `sample_covariance` scales the covariances by 121/120, as scikit-image does by default.
    """
    mask = _checked_mask(prediction, target, valid)
    _require_side(target, SSIM_WINDOW, "SSIM")
    return _similarity(prediction, target, mask, _C2 * 120 / 121 if sample_covariance else _C2)[0]


def ssim_and_ms_ssim(
    prediction: NDArray, target: NDArray, valid: NDArray | None = None
) -> tuple[float, float]:
    """`ssim`, and multi-scale SSIM (Wang et al. 2003), whose first scale it is. Sides are 176 or more.

    There are five scales, by 2×2 averaging. Each one's term is a mean over channels, and 0 if negative.
    """
    mask = _checked_mask(prediction, target, valid)
    _require_side(target, MS_SSIM_MIN_SIDE, "MS-SSIM")
    prediction, target = unit_range(prediction), unit_range(target)
    scales = [_similarity(prediction, target, mask, _C2)]
    for _ in _SCALE_WEIGHTS[1:]:
        prediction, target = _halved(prediction), _halved(target)
        mask = None if mask is None else (_halved(mask.astype(np.float32)) >= 0.5).view(np.uint8)
        scales.append(_similarity(prediction, target, mask, _C2))
    terms = [structure for _, structure in scales[:-1]] + [scales[-1][0]]
    return scales[0][0], float(np.prod(np.maximum(terms, 0) ** np.array(_SCALE_WEIGHTS)))


def angular_error(estimate_rgb: ArrayLike, truth_rgb: ArrayLike) -> NDArray[np.float64]:
    """The recovery error in degrees between (..., 3) illuminants of any length; NaN if one is zero."""
    estimate, truth = np.asarray(estimate_rgb, np.float64), np.asarray(truth_rgb, np.float64)
    sine, cosine = np.linalg.norm(np.cross(estimate, truth), axis=-1), (estimate * truth).sum(axis=-1)
    return np.where((sine == 0) & (cosine == 0), np.nan, np.degrees(np.arctan2(sine, cosine)))


class AngularStatistics(NamedTuple):
    """What colour constancy papers report, in degrees. The last two are means of a quarter."""

    mean: float
    median: float
    trimean: float
    best_25: float
    worst_25: float


def angular_statistics(errors_deg: ArrayLike) -> AngularStatistics:
    """Summarise one or more angular errors."""
    errors = np.sort(np.asarray(errors_deg, np.float64), axis=None)
    low, median, high = np.quantile(errors, [0.25, 0.5, 0.75])
    quarter = max(1, len(errors) // 4)
    trimean = (low + 2 * median + high) / 4
    values = errors.mean(), median, trimean, errors[:quarter].mean(), errors[-quarter:].mean()
    return AngularStatistics(*map(float, values))


class _Mean:
    """The mean of a map that arrives in strips."""

    def __init__(self) -> None:
        self.total, self.count = 0.0, 0

    def add(self, values: Floats, mask: NDArray[np.uint8] | None) -> None:
        height, width, channels = np.atleast_3d(values).shape
        count = height * width if mask is None else cv2.countNonZero(mask)
        self.total += sum(cv2.mean(values, mask)) / channels * count
        self.count += count

    def value(self) -> float:
        return self.total / self.count if self.count else math.nan


def _similarity(
    first: NDArray, second: NDArray, mask: NDArray[np.uint8] | None, c2: float
) -> tuple[float, float]:
    """The means of SSIM and of its contrast-and-structure factor.

    Written in the pictures' sum and difference, each factor is 1 − 2 d / (s + d + 2 C). That takes
    four filters where the textbook takes five, and rounding cancels little, so float32 is enough.
    """
    similarity, structure = _Mean(), _Mean()
    inner = np.s_[_BORDER:-_BORDER, _BORDER:-_BORDER]
    overlap = 2 * _BORDER
    step = max(_STRIP_PIXELS // first.shape[1], 6 * overlap)
    for top in range(0, len(first) - overlap, step):
        rows = np.s_[top : top + step + overlap]
        x, y = unit_range(first[rows]), unit_range(second[rows])
        sum_level, sum_variance = _moments(cv2.addWeighted(x, 1, y, 1, -1), offset=1)
        difference_level, difference_variance = _moments(x - y, offset=0)
        contrast = _factor(sum_variance, difference_variance, c2)
        both = _factor(sum_level, difference_level, _C1)
        both *= contrast
        counted = None if mask is None else mask[rows][inner]
        similarity.add(both[inner], counted)
        structure.add(contrast[inner], counted)
    return similarity.value(), structure.value()


def _moments(centred: Floats, offset: float) -> tuple[Floats, Floats]:
    """The squared local mean and the local variance of `centred + offset`. Overwrites `centred`."""
    mean = cv2.sepFilter2D(centred, -1, _GAUSSIAN, _GAUSSIAN)
    variance = cv2.sepFilter2D(np.square(centred, out=centred), -1, _GAUSSIAN, _GAUSSIAN)
    variance -= np.square(mean, out=centred)
    if not offset:
        return centred, variance
    np.add(mean, offset, out=mean)
    return np.square(mean, out=mean), variance


def _factor(of_sum: Floats, of_difference: Floats, constant: float) -> Floats:
    """(s − d + 2 C) / (s + d + 2 C). Overwrites both arrays."""
    of_sum += 2 * constant
    above = of_sum - of_difference
    of_sum += of_difference
    return np.divide(above, of_sum, out=above)


def _halved(picture: Floats) -> Floats:
    height, width = picture.shape[0] // 2, picture.shape[1] // 2
    return cv2.resize(picture[: 2 * height, : 2 * width], (width, height), interpolation=cv2.INTER_AREA)


def _checked_mask(prediction: NDArray, target: NDArray, valid: NDArray | None) -> NDArray[np.uint8] | None:
    """`valid` as OpenCV wants it, once all the shapes are known to agree."""
    if prediction.shape != target.shape:
        raise ValueError(f"The prediction has the shape {prediction.shape} and the target {target.shape}.")
    if valid is None:
        return None
    if valid.shape != target.shape[:2]:
        raise ValueError(f"The mask has the shape {valid.shape} and the pictures {target.shape}.")
    return (valid != 0).view(np.uint8)


def _require_side(picture: NDArray, side: int, metric: str) -> None:
    if min(picture.shape[:2]) < side:
        raise ValueError(f"{metric} needs sides of {side} pixels; the picture has the shape {picture.shape}.")
