"""95% intervals for a score, from resampling whole captures.

Crops of one capture overlap and share their scene, so resampling crops would promise too much.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr, stdtrit

_RESAMPLES = 4000
_DRAWS_AT_ONCE = 1 << 20


@dataclass(frozen=True)
class Estimate:
    """A mean over samples. One capture gives no interval."""

    mean: float
    low: float | None
    high: float | None

    @property
    def excludes_zero(self) -> bool:
        return self.low is not None and self.high is not None and (self.low > 0 or self.high < 0)


def estimate(values: ArrayLike, captures: ArrayLike) -> Estimate:
    """The mean of one value a sample, and its interval. `captures` names each sample's capture.

    For a paired difference, pass the differences. The same input gives the same interval.
    """
    scores = np.asarray(values, np.float64)
    groups = np.unique(captures, return_inverse=True)[1]
    totals, sizes = np.bincount(groups, scores), np.bincount(groups)
    count = len(sizes)
    if count < 2:
        return Estimate(float(scores.mean()), None, None)
    rng = np.random.default_rng(0)
    means = np.empty(_RESAMPLES)
    for batch in np.array_split(means, min(_RESAMPLES, 1 + _RESAMPLES * count // _DRAWS_AT_ONCE)):
        drawn = rng.integers(count, size=(len(batch), count))
        batch[:] = totals[drawn].sum(axis=1) / sizes[drawn].sum(axis=1)
    # Plain percentiles are too narrow for a few captures; this is Hesterberg's expanded interval (2015).
    tail = ndtr(np.sqrt(count / (count - 1)) * stdtrit(count - 1, 0.025))
    low, high = np.quantile(means, [tail, 1 - tail])
    return Estimate(float(scores.mean()), float(low), float(high))
