"""Building blocks that several networks share."""

from itertools import pairwise
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

SLOPE = 0.2


def conv(
    inputs: int, outputs: int, kernel: int = 3, padding: Literal["zeros", "replicate"] = "zeros"
) -> nn.Conv2d:
    """A convolution that keeps the size."""
    return nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, padding_mode=padding)


def conv_stack(*widths: int, padding: Literal["zeros", "replicate"] = "zeros") -> nn.Sequential:
    """3×3 convolutions through the given widths, each followed by a leaky ReLU."""
    stack = nn.Sequential()
    for inputs, outputs in pairwise(widths):
        stack.extend([conv(inputs, outputs, padding=padding), nn.LeakyReLU(SLOPE, inplace=True)])
    return stack


def zeroed(layer: nn.Conv2d) -> nn.Conv2d:
    """The layer with no effect yet, so that a residual branch starts as the identity."""
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


class ChannelAttention(nn.Module):
    """Scales each channel by a gate computed from the means of all channels."""

    def __init__(self, width: int) -> None:
        super().__init__()
        narrow = max(width // 16, 1)
        self.gate = nn.Sequential(
            nn.AdaptiveAvgPool2d(1), conv(width, narrow, 1), nn.ReLU(), conv(narrow, width, 1), nn.Sigmoid()
        )

    def forward(self, features: Tensor) -> Tensor:
        return features * self.gate(features)


class _DenseBlock(nn.Module):
    def __init__(self, width: int, growth: int) -> None:
        super().__init__()
        self.steps = nn.ModuleList(conv_stack(width + step * growth, growth) for step in range(4))
        self.fuse = conv(width + 4 * growth, width)

    def forward(self, features: Tensor) -> Tensor:
        grown = features
        for step in self.steps:
            grown = torch.cat([grown, step(grown)], 1)
        return features.add(self.fuse(grown), alpha=0.2)


class Rrdb(nn.Module):
    """ESRGAN's residual-in-residual dense block, growing by half its width."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.blocks = nn.Sequential(*(_DenseBlock(width, width // 2) for _ in range(3)))

    def forward(self, features: Tensor) -> Tensor:
        return features.add(self.blocks(features), alpha=0.2)


def pad_to_multiple(picture: Tensor, multiple: int) -> Tensor:
    """Extend the right and bottom edges until both sides divide by `multiple`."""
    height, width = picture.shape[-2:]
    below, right = -height % multiple, -width % multiple
    if not below and not right:
        return picture
    return F.pad(picture, (0, right, 0, below), "reflect" if min(height, width) > multiple else "replicate")


def gaussian_blur(picture: Tensor, sigma: float, radius: int) -> Tensor:
    """Blur each channel with a (2 radius + 1)² Gaussian, repeating the edges, in float32."""
    channels = picture.shape[1]
    taps = torch.arange(-radius, radius + 1, device=picture.device, dtype=torch.float32)
    taps = (-0.5 * (taps / sigma) ** 2).softmax(0)
    with torch.autocast(picture.device.type, enabled=False):
        picture = F.pad(picture.float(), (radius,) * 4, "replicate")
        picture = F.conv2d(picture, taps.expand(channels, 1, 1, -1), groups=channels)
        return F.conv2d(picture, taps[:, None].expand(channels, 1, -1, 1), groups=channels)


def gamma(linear: Tensor) -> Tensor:
    """The papers' plain 1/2.2 power. The floor keeps its gradient finite at black."""
    return linear.clamp(min=1e-6) ** (1 / 2.2)


def grey(rgb: Tensor) -> Tensor:
    """Rec. 601 luma, N×1×H×W."""
    return 0.299 * rgb[:, :1] + 0.587 * rgb[:, 1:2] + 0.114 * rgb[:, 2:]


def transform_colours(rgb: Tensor, matrices: Tensor) -> Tensor:
    """Multiply each picture's pixels by its own 3×3 matrix, in float32 under any autocast."""
    red, green, blue = matrices[..., None, None].unbind(2)
    return (red * rgb[:, :1]).addcmul(green, rgb[:, 1:2]).addcmul(blue, rgb[:, 2:])
