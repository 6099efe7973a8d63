"""The losses of both papers, and the warping and colour jitter that go with them."""

import math
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional as F

from ispw_tools.models.base import Batch, Flow
from ispw_tools.models.layers import grey, transform_colours


def warp(picture: Tensor, mask: Tensor, flow_xy: Tensor) -> tuple[Tensor, Tensor]:
    """The picture and its mask at p + flow. The mask is also 0 where that leaves the picture.

    Bicubic, because a bilinear warp would blur the target and so teach blur.
    """
    height, width = picture.shape[2:]
    x = (torch.arange(width, device=picture.device) + flow_xy[:, 0] + 0.5) * (2 / width) - 1
    y = (torch.arange(height, device=picture.device)[:, None] + flow_xy[:, 1] + 0.5) * (2 / height) - 1
    grid = torch.stack([x, y], 3)
    return (
        F.grid_sample(picture, grid, "bicubic", "border", align_corners=False),
        F.grid_sample(mask, grid, "nearest", "zeros", align_corners=False),
    )


def masked_l1(picture: Tensor, target: Tensor, mask: Tensor) -> Tensor:
    """The mean absolute difference, counted as 0 where the N×1×H×W mask is 0.

    Dividing by the mask's sum would make the gradient depend on how lanes or processes share a batch.
    """
    return ((picture - target).abs() * mask).mean()


@dataclass(frozen=True)
class AlignedLoss:
    """The ISPW paper's masked aligned L1 (section 3.4), with the settings of its Tables 2 and 6.

    A batch holds `target` and `mask` at full size and, unless `align` is "none", `flow` and
    `consistent` at the packed size: the flow from the RAW, and where it can be trusted.
    """

    align: Literal["none", "raw", "prediction", "target"] = "prediction"
    """What stays still: the target is warped onto the RAW or the prediction, or the prediction onto it."""
    mask: bool = True
    """Leave out pixels that are not `consistent`."""

    def colour_target(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The half-size target in the RAW's geometry, and where it can be trusted."""
        colour, mask = F.avg_pool2d(batch["target"], 2), -F.max_pool2d(-batch["mask"], 2)
        if self.align == "none":
            return colour, mask
        colour, mask = warp(colour, mask, batch["flow"])
        return colour, mask * batch["consistent"] if self.mask else mask

    def prediction_loss(self, prediction: Tensor, batch: Batch, flow: Flow) -> Tensor:
        """Equation 6."""
        prediction, target, mask = prediction.float(), batch["target"], batch["mask"]
        if self.align == "none":
            return masked_l1(prediction, target, mask)
        trusted = F.interpolate(batch["consistent"], scale_factor=2) if self.mask else torch.ones_like(mask)
        if self.align == "target":
            prediction, trusted = warp(prediction, trusted, flow(target, prediction.detach()))
        elif self.align == "prediction":
            target, mask = warp(target, mask, flow(prediction.detach(), target))
        else:
            target, mask = warp(
                target, mask, 2 * F.interpolate(batch["flow"], scale_factor=2, mode="bilinear")
            )
        return masked_l1(prediction, target, mask * trusted)


def jitter_colours(srgb: Tensor, changes: Tensor) -> Tensor:
    """Change each picture's brightness, contrast, saturation and hue by its row of N×4 `changes`.

    The first three are added to factors of 1. Hue is a share of a full turn about the grey axis.
    """
    brightness, contrast, saturation, hue = changes.T[..., None, None, None]
    srgb = srgb * (1 + brightness)
    srgb = srgb + contrast * (srgb - grey(srgb).mean((2, 3), keepdim=True))
    srgb = srgb + saturation * (srgb - grey(srgb))
    angle, identity = 2 * math.pi * hue[:, 0], torch.eye(3, device=srgb.device)
    cross = (identity.roll(1, 0) - identity.roll(1, 1)) / math.sqrt(3)
    turn = angle.cos() * identity + angle.sin() * cross + (1 - angle.cos()) / 3
    return transform_colours(srgb, turn).clamp(0, 1)


def angular_loss(estimate: Tensor, illuminant: Tensor) -> Tensor:
    """The mean angle in degrees between N×3 colours. Unlike arccos, its gradient is finite at 0."""
    estimate = estimate.float()
    sine = (torch.linalg.cross(estimate, illuminant).square().sum(1) + 1e-14).sqrt()
    return torch.atan2(sine, (estimate * illuminant).sum(1)).mean().rad2deg()


def soft_histogram(picture: Tensor, bins: int = 256) -> Tensor:
    """N×C×bins shares of a 0..1 picture's pixels; each value is split between its two nearest bins."""
    position = picture.float().flatten(2).clamp(0, 1) * (bins - 1)
    lower = position.detach().nan_to_num().long().clamp(max=bins - 2)
    upper_share = position - lower
    counts = position.new_zeros(*position.shape[:2], bins)
    counts = counts.scatter_add(2, lower, 1 - upper_share).scatter_add(2, lower + 1, upper_share)
    return counts / position.shape[2]


def histogram_loss(picture: Tensor, target: Tensor) -> Tensor:
    """The earth mover's distance between two pictures' histograms, in units of the 0..1 range.

    A distance between the bins themselves has no useful gradient until the histograms overlap.
    """
    return (soft_histogram(picture) - soft_histogram(target)).cumsum(2).abs().mean()
