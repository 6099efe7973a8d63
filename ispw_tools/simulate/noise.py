"""The noise of an image sensor, on a scale where black is 0 and white is 1."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

_GAUSSIAN_ABOVE = 60  # electrons; beyond this a normal draw is as good as a Poisson one, and much quicker


@dataclass(frozen=True)
class SensorNoise:
    """A value's variance is `shot` × signal + `read`, before the faults below."""

    shot: float
    read: float
    row_sigma: float = 0.0  # of an offset shared by a whole row
    heavy_tail_share: float = 0.0  # of pixels whose read noise is three times the others'
    hot_share: float = 0.0  # of pixels that read too high
    hot_excess: tuple[float, float] = (0.05, 1.0)  # by how much: log-uniform between these


def add_noise(
    mosaic: NDArray[np.floating], noise: SensorNoise, rng: np.random.Generator
) -> NDArray[np.float32]:
    """Expose a clean (H, W) mosaic. The result is neither clipped nor rounded."""
    electrons = np.maximum(mosaic, 0).astype(np.float32) / np.float32(noise.shot)
    counted = electrons + np.sqrt(electrons) * rng.standard_normal(mosaic.shape, np.float32)
    few = electrons < _GAUSSIAN_ABOVE
    counted[few] = rng.poisson(electrons[few])

    def some(share: float) -> NDArray[np.int64]:
        return rng.integers(mosaic.size, size=rng.binomial(mosaic.size, share))

    offsets = rng.standard_normal(mosaic.shape, np.float32)
    offsets *= (noise.read / (1 + 8 * noise.heavy_tail_share)) ** 0.5
    offsets.flat[some(noise.heavy_tail_share)] *= 3
    offsets += rng.normal(0, noise.row_sigma, (len(mosaic), 1))
    hot, (least, most) = some(noise.hot_share), np.log(noise.hot_excess)
    offsets.flat[hot] += np.exp(rng.uniform(least, most, len(hot)))
    return counted * np.float32(noise.shot) + offsets
