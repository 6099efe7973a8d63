"""Which crops are kept: the limits, then people's reviews, then the splits."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ispw_tools.crops.settings import Limits

MEASURES = ("ncc", "misalignment_px", "changed_share", "clipped_share", "sharpness")
REASONS = (None, "held_out", "reviewed", "other_scene", "low_ncc", "misaligned", "clipped", "flat")


def judge(
    measures: Mapping[str, ArrayLike], limits: Limits, reviewed: ArrayLike, held_out: ArrayLike
) -> NDArray[np.int8]:
    """Each crop's index into `REASONS`, which is 0 if it is kept.

    `measures` holds a column for each of `MEASURES`; NaN, for unknown, passes. `reviewed` is 1 where a
    person kept the crop, -1 where they rejected it or its capture, and 0 elsewhere.
    """
    # The manifest holds float32, and a crop at a limit must fare the same before and after it is stored.
    ncc, misalignment, changed, clipped, sharpness = (
        np.asarray(measures[name], np.float32) for name in MEASURES
    )
    outcomes = {
        "held_out": held_out,
        None: np.greater(reviewed, 0),
        "reviewed": np.less(reviewed, 0),
        "other_scene": changed > limits.max_changed,
        "low_ncc": ncc < limits.min_ncc,
        "misaligned": misalignment > limits.max_misalignment,
        "clipped": clipped > limits.max_clipped,
        "flat": sharpness < limits.min_sharpness,
    }
    conditions = [np.broadcast_to(condition, ncc.shape) for condition in outcomes.values()]
    return np.select(conditions, [np.int8(REASONS.index(reason)) for reason in outcomes], np.int8(0))


def review_of(reviews: Mapping[str, bool], crop_id: str, capture_id: str) -> int:
    """A crop's `reviewed` for `judge`. Its own review counts before its capture's, which only rejects."""
    if crop_id in reviews:
        return 1 if reviews[crop_id] else -1
    return 0 if reviews.get(capture_id, True) else -1
