"""A small U-Net that denoises packed RAW, given the noise level.

The network never sees sensor values. It sees them after a variance-stabilising transform, in which the
noise of every camera has unit variance, and less their local mean, so that brightness cannot drift.
"""

from itertools import pairwise
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn import functional as F

WEIGHTS = Path(__file__).with_name("denoiser.safetensors")
STRIDE_PX = 8  # packed pixels to one cell of the coarsest level


class Residual(nn.Module):
    """Two 3×3 convolutions beside a skip; the identity until trained."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(width, width, 3, padding=1)
        self.second = nn.Conv2d(width, width, 3, padding=1, bias=False)
        nn.init.zeros_(self.second.weight)

    def forward(self, features: Tensor) -> Tensor:
        return self.second(self.first(features).relu_()).add_(features)


class Denoiser(nn.Module):
    """Four levels of residual blocks, with nearly all the work done below the packed resolution."""

    def __init__(self, widths: tuple[int, int, int, int] = (24, 40, 64, 96)) -> None:
        super().__init__()
        steps = list(pairwise(widths))
        self.head = nn.Conv2d(12, widths[0], 3, padding=1)
        self.context = nn.Conv2d(12, widths[-1], 1)
        self.down = nn.ModuleList(nn.Conv2d(fine, coarse, 2, stride=2) for fine, coarse in steps)
        self.encode = nn.ModuleList(Residual(coarse) for _, coarse in steps)
        self.decode = nn.ModuleList(Residual(coarse) for _, coarse in steps)
        self.up = nn.ModuleList(nn.ConvTranspose2d(coarse, fine, 2, stride=2) for fine, coarse in steps)
        self.refine = nn.Conv2d(widths[0], widths[0], 3, padding=1)
        self.tail = nn.Conv2d(widths[0], 4, 1)
        self.direct = nn.Conv2d(widths[0], 4, 1, bias=False)
        for parameter in (*self.tail.parameters(), *self.direct.parameters()):
            nn.init.zeros_(parameter)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, noisy: Tensor, shot: Tensor, read: Tensor, floor: Tensor) -> Tensor:
        """Denoise (N, 4, H, W) R, G, G, B planes, with black at 0 and white at 1; H and W divide by 8.

        The other arguments are (N, 4, 1, 1). A value's variance is `shot` × signal + `read`, and the sensor
        reports nothing below `floor`.
        """
        dark_sigma = (read + 0.375 * shot**2).sqrt()
        signal = noisy / dark_sigma
        grain = shot / dark_sigma
        # The generalised Anscombe transform, shifted to keep black at 0, and linear below black.
        stable = signal / signal.relu().mul_(grain / 4).add_(0.25).sqrt_().add_(0.5)
        coarse = F.avg_pool2d(stable, STRIDE_PX)
        detail = stable - F.interpolate(coarse, scale_factor=STRIDE_PX, mode="bilinear")
        coarse_detail = coarse - F.avg_pool2d(coarse, 3, 1, 1, count_include_pad=False)
        floored = (noisy <= floor).to(noisy.dtype)
        fine = torch.cat([_compress(detail), _brightness(stable), floored], dim=1)
        context = torch.cat([_compress(coarse_detail), _brightness(coarse), grain.expand_as(coarse)], dim=1)

        stable = stable + self._correction(fine, context)
        return stable.relu().mul(grain / 4).add(1).mul(stable).mul(dark_sigma)

    def _correction(self, fine: Tensor, context: Tensor) -> Tensor:
        features = self.head(fine.contiguous(memory_format=torch.channels_last))
        skips = []
        for down, encode in zip(self.down, self.encode, strict=True):
            skips.append(features)
            features = encode(down(features))
        features = features + self.context(context)
        for decode, up in zip(self.decode[::-1], self.up[::-1], strict=True):
            features = up(decode(features)).add_(skips.pop())
        return self.tail(self.refine(features).relu_()) + self.direct(features)


def _compress(detail: Tensor) -> Tensor:
    """Nearly linear at the scale of the noise; keeps the edge of a lamp from swamping its surroundings."""
    return detail * detail.abs().mul_(0.25).add_(4).rsqrt_()


def _brightness(stable: Tensor) -> Tensor:
    """From -1 at black towards 1 where the signal dwarfs the noise."""
    return (stable.relu().add_(8).reciprocal_()).mul_(-16).add_(1)


def load_denoiser(path: Path = WEIGHTS) -> Denoiser:
    """The trained network, on the CPU, ready for inference."""
    network = Denoiser()
    network.load_state_dict(load_file(path))
    return network.eval().requires_grad_(False)


def save_denoiser(network: Denoiser, path: Path) -> None:
    """Write the weights in float16, which halves the file at no measurable cost."""
    save_file({name: value.half().contiguous() for name, value in network.state_dict().items()}, path)
