"""Networks that map RAW to sRGB in one step, trained with the ISPW paper's loss: LiteISPNet, or a user's."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ispw_tools.errors import UsageError
from ispw_tools.models.base import Batch, Flow, IspModel
from ispw_tools.models.layers import ChannelAttention, conv, gamma, pad_to_multiple
from ispw_tools.models.losses import AlignedLoss


class _OneStep(IspModel):
    """Reads `raw` and `coords`. Its only phase is "isp"."""

    def __init__(self, settings: AlignedLoss, net: nn.Module) -> None:
        super().__init__()
        self.settings, self.net = settings, net

    def learners(self, phase: str) -> list[nn.Module]:
        return [self.net]

    def losses(self, batch: Batch, phase: str, flow: Flow) -> dict[str, Tensor]:
        return {"prediction": self.settings.prediction_loss(self(batch), batch, flow)}


class UserModel(_OneStep):
    """Any module that maps N×4×h×w packed RAW to N×3×2h×2w sRGB, for sides that divide by 16."""

    def forward(self, batch: Batch) -> Tensor:
        height, width = batch["raw"].shape[2:]
        raw = pad_to_multiple(batch["raw"], 16)
        srgb = self.net(raw)
        wanted = (len(raw), 3, 2 * raw.shape[2], 2 * raw.shape[3])
        found = tuple(srgb.shape) if isinstance(srgb, Tensor) else f"a {type(srgb).__name__}"
        if found != wanted:
            raise UsageError(
                f"{type(self.net).__name__} turned packed RAW of shape {tuple(raw.shape)} into {found}. "
                f"It must return one sRGB tensor of twice the size, {wanted}."
            )
        return srgb[..., : 2 * height, : 2 * width]


@dataclass(frozen=True)
class LiteIspSettings(AlignedLoss):
    """The defaults are the published network."""

    width: int = 64
    blocks: int = 4


class LiteIsp(_OneStep):
    """LiteISPNet, from "Learning RAW-to-sRGB Mappings with Inaccurately Aligned Supervision"."""

    overlap = 96  # its deepest blocks work at an eighth of the size, and so see far

    def __init__(self, settings: LiteIspSettings) -> None:
        super().__init__(settings, _LiteIspNet(settings.width, settings.blocks))

    def forward(self, batch: Batch) -> Tensor:
        height, width = batch["raw"].shape[2:]
        srgb = self.net(pad_to_multiple(gamma(batch["raw"]), 8), pad_to_multiple(batch["coords"], 8))
        return srgb[..., : 2 * height, : 2 * width]


class Haar(nn.Module):
    """The orthonormal 2×2 Haar transform, each channel's four bands side by side, or its inverse."""

    matrix: Tensor

    def __init__(self, inverse: bool = False) -> None:
        super().__init__()
        self.inverse = inverse
        # Symmetric and orthogonal, so it is its own inverse.
        matrix = torch.tensor([[1, 1, 1, 1], [1, 1, -1, -1], [1, -1, 1, -1], [1, -1, -1, 1]]) / 2
        self.register_buffer("matrix", matrix, persistent=False)

    def forward(self, features: Tensor) -> Tensor:
        cells = features if self.inverse else F.pixel_unshuffle(features, 2)
        pixels = cells.permute(0, 2, 3, 1)
        bands = (pixels.reshape(-1, 4) @ self.matrix).view(pixels.shape).permute(0, 3, 1, 2)
        return F.pixel_shuffle(bands, 2) if self.inverse else bands


class _Residual(nn.Sequential):
    def forward(self, features: Tensor) -> Tensor:
        return features + super().forward(features)


class _LiteIspNet(nn.Module):
    def __init__(self, narrow: int, blocks: int) -> None:
        super().__init__()
        wide, placed = 2 * narrow, narrow + 2

        def group(width: int) -> nn.Module:
            attended = (
                _Residual(
                    conv(width, width), nn.ReLU(inplace=True), conv(width, width), ChannelAttention(width)
                )
                for _ in range(blocks)
            )
            return _Residual(*attended, conv(width, width))

        def up(width: int, outputs: int) -> list[nn.Module]:
            return [Haar(inverse=True), group(width), conv(width, outputs)]

        # The U is three nested residual branches round the middle.
        middle = _Residual(conv(4 * wide, wide), group(wide), group(wide), conv(wide, 4 * wide))
        third = _Residual(conv(4 * narrow, wide), group(wide), Haar(), middle, *up(wide, 4 * narrow))
        second = _Residual(conv(4 * narrow, narrow), group(narrow), Haar(), third, *up(narrow, 4 * narrow))
        self.head = conv(4, narrow)
        self.body = nn.Sequential(
            conv(placed, placed), group(placed), conv(placed, narrow), Haar(), second, *up(narrow, narrow)
        )
        self.tail = nn.Sequential(conv(narrow, 4 * narrow), nn.PixelShuffle(2), conv(narrow, 3))

    def forward(self, raw: Tensor, coords: Tensor) -> Tensor:
        features = self.head(raw)
        return self.tail(features + self.body(torch.cat([features, coords], 1)))
