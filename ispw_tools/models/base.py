"""What the training loop and the renderer ask of a model."""

from collections.abc import Callable

from torch import Tensor, nn

Batch = dict[str, Tensor]
"""Named N×C×H×W tensors. Each model's docstring lists the names that it reads."""

Flow = Callable[[Tensor, Tensor], Tensor]
"""`flow(reference, other)` on two N×3×H×W pictures gives N×2×H×W, x then y, in pixels:
the reference at p shows what the other shows at p + flow."""

NARROW_OVERLAP = 32
"""Enough for a shallow network. Tiles shrink with their overlap, and small ones stay in the CPU's cache."""


class IspModel(nn.Module):
    """A network with its losses. Calling it on a batch gives encoded sRGB, not yet clipped."""

    zoom = 2
    """Output pixels along one input pixel."""
    overlap = 64
    """The input pixels that neighbouring tiles share: a multiple of 32, well past a border's effect."""

    def forward(self, batch: Batch) -> Tensor:
        raise NotImplementedError

    def learners(self, phase: str) -> list[nn.Module]:
        """The parts that learn in this phase; the rest is frozen."""
        raise NotImplementedError

    def losses(self, batch: Batch, phase: str, flow: Flow) -> dict[str, Tensor]:
        """The named terms whose plain sum is this phase's loss. Each is a mean over the batch's samples."""
        raise NotImplementedError

    def survey(self, overview: Batch, shrink: float) -> Batch:
        """What every tile of a frame must share, found on a copy that is `shrink` times smaller."""
        return {}

    def render_tile(self, tile: Batch, survey: Batch) -> Tensor:
        """One tile of the frame that was surveyed. Its `place` runs from −1 to 1 over that frame."""
        return self(tile)


def count_parameters(module: nn.Module) -> int:
    """The number of weights that training can change."""
    return sum(parameter.numel() for parameter in module.parameters())
