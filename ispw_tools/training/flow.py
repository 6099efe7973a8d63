"""The optical flow that the aligned losses read, from OpenCV on the CPU."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ispw_tools.align.pairs import align_pair, pair_flow, warp
from ispw_tools.training.inputs import shrunk
from ispw_tools.training.machine import usable_cores
from ispw_tools.training.samples import Arrays


def flow_between(reference: Tensor, other: Tensor) -> Tensor:
    """DIS flow for a batch, as the models' losses take it."""
    greys = torch.stack([reference.mean(1), other.mean(1)]).float().cpu().numpy()
    flows = np.stack(list(_flow_threads().map(pair_flow, *greys)))
    return torch.from_numpy(flows).to(reference.device).permute(0, 3, 1, 2)


@cache
def _flow_threads() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(min(16, usable_cores()))


def raw_flow(raw: NDArray, target: NDArray) -> Arrays:
    """`flow` from the RAW to the half-size target, and where it is `consistent`.

    That is equation 5, and a comparison of the pictures themselves: across an occlusion, two smooth flows
    of DIS often agree by chance.
    """
    # Means of sites. The one green of x′ would lie off the cell's centre.
    raw_grey, raw_green = np.maximum([raw.mean(0), raw[1:3].mean(0)], 0) ** (1 / 2.2)
    half_target = shrunk(target, raw.shape[:0:-1])
    found = align_pair(raw_grey, half_target.mean(0))
    # Greens, since the two cameras' greys weigh colours differently.
    consistent = found.valid & _same_detail(raw_green, warp(half_target[1], found.flow_xy))
    return {"flow": found.flow_xy.transpose(2, 0, 1), "consistent": consistent[None].astype(np.float32)}


def _same_detail(raw: NDArray, target: NDArray) -> NDArray[np.bool_]:
    """Where two aligned pictures differ only by contrast, the RAW's noise and the target's clipping."""
    near = partial(cv2.blur, ksize=(15, 15))
    raw_soft, target_soft = (cv2.GaussianBlur(plane, (5, 5), 1) for plane in (raw, target))
    level = raw.mean()
    ours = raw_soft - near(raw_soft)
    theirs = (target_soft - near(target_soft)) * (level / (target.mean() + 1e-6))
    shared, their_energy = near(ours * theirs), near(theirs * theirs)
    gain = np.clip(shared / (their_energy + 1e-12), 0.4, 2.5)
    energy = near(ours * ours) + gain * gain * their_energy
    noise = 0.5 * np.median(np.abs(raw - raw_soft)) ** 2 + (0.005 * level) ** 2
    # A tone curve flattens the target's extremes, which is something to learn.
    return (energy - 2 * gain * shared <= 0.2 * energy + noise) | (target_soft > 0.92) | (target_soft < 0.04)
