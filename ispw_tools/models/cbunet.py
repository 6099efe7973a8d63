"""CBUnet, from "Rendering Nighttime Image Via Cascaded Color and Brightness Compensation" (3.2, 4.1).

Where the paper and its authors' code differ, the layers follow the code.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ispw_tools.models.base import NARROW_OVERLAP, Batch, Flow, IspModel
from ispw_tools.models.layers import (
    SLOPE,
    ChannelAttention,
    conv,
    conv_stack,
    gamma,
    grey,
    pad_to_multiple,
    transform_colours,
    zeroed,
)
from ispw_tools.models.losses import angular_loss, histogram_loss, soft_histogram


@dataclass(frozen=True)
class CbunetSettings:
    """The defaults are the published model. docs/models.md maps each ablation to its settings."""

    attention: bool = True
    two_stage: bool = True
    histogram_branch: bool = True
    global_branch: bool = True
    angular_loss: bool = True
    histogram_loss: bool = True
    colour_matrix: bool = True
    shortcuts: bool = False
    """Both stages see gamma-encoded pictures and start from no change: a small network learns faster."""
    width: int = 32
    levels: int = 4
    summary_size: int = 224
    """The side of the picture that the histogram and global branches read."""


class AttentionUnet(nn.Module):
    """The U-Net of both stages. `context` channels join its bottleneck."""

    def __init__(self, inputs: int, settings: CbunetSettings, context: int = 0) -> None:
        super().__init__()

        def block(before: int, after: int, attend: bool) -> nn.Sequential:
            stack = conv_stack(before, after, after, after, padding="replicate")
            return stack.append(ChannelAttention(after)) if attend and settings.attention else stack

        widths = [settings.width << level for level in range(settings.levels)]
        self.encoder = nn.ModuleList(
            block(*pair, False) for pair in zip([inputs, *widths], widths, strict=False)
        )
        self.bottleneck = block(widths[-1] + context, 2 * widths[-1], True)
        self.decoder = nn.ModuleList(block(3 * width, width, True) for width in reversed(widths))
        self.output = conv(settings.width, 3, padding="replicate")
        if settings.shortcuts:
            zeroed(self.output)

    def forward(self, picture: Tensor, context: Tensor | None = None) -> Tensor:
        height, width = picture.shape[2:]
        features, skips = pad_to_multiple(picture, 2 << len(self.encoder)), []
        for block in self.encoder:
            skips.append(block(features))
            features = F.max_pool2d(skips[-1], 2)
        if context is not None:
            features = torch.cat([features, context[..., None, None].expand(-1, -1, *features.shape[2:])], 1)
        features = self.bottleneck(features)
        for block, skip in zip(self.decoder, reversed(skips), strict=True):
            features = F.interpolate(features, scale_factor=2, mode="bilinear", align_corners=True)
            features = block(torch.cat([features, skip], 1))
        return self.output(features - skips[0])[..., :height, :width]


class BrightnessNet(nn.Module):
    """Stage 2: a new brightness for each pixel, knowing the whole frame's distribution of greys."""

    def __init__(self, settings: CbunetSettings) -> None:
        super().__init__()
        self.settings = settings
        width = settings.width << settings.levels >> 2
        self.histogram = self.overall = None
        if settings.histogram_branch:
            self.histogram = nn.Sequential(nn.Linear(255, 255), nn.LeakyReLU(0.01), nn.Linear(255, width))
        if settings.global_branch:
            self.overall = nn.Sequential()
            for inputs, kernel in ((1, 31), (width, 7), (width, 3)):
                self.overall.extend([conv(inputs, width, kernel, "replicate"), nn.LeakyReLU(SLOPE)])
        self.unet = AttentionUnet(4, settings, width * (settings.histogram_branch + settings.global_branch))

    def summarise(self, frame: Tensor) -> Tensor | None:
        """The branches' vector for a whole frame of linear sRGB, at any size."""
        small = grey(self._encoded(F.interpolate(frame, size=(self.settings.summary_size,) * 2)))
        parts = []
        if self.overall is not None:
            # The plain layout, in which oneDNN is quick to find the gradient of the 31×31 kernel.
            parts.append(self.overall(small.to(memory_format=torch.contiguous_format)).amax((2, 3)))
        if self.histogram is not None:
            # The authors' 255 bins leave out black and the two brightest levels.
            parts.append(self.histogram(F.pad(soft_histogram(small)[:, 0, 1:254], (1, 1))))
        return torch.cat(parts, 1) if parts else None

    def forward(self, srgb_linear: Tensor, summary: Tensor | None) -> Tensor:
        """Equation 2, not yet clipped."""
        colour = self._encoded(srgb_linear)
        before = grey(colour)
        if self.settings.shortcuts:
            stops = self.unet((4 * before - 1).expand(-1, 4, -1, -1), summary).float().mean(1, keepdim=True)
            return colour * stops.clamp(max=8).exp2()
        after = self.unet(before.expand(-1, 4, -1, -1), summary).float().mean(1, keepdim=True)
        return colour * after / (before + 1e-6)

    def _encoded(self, srgb_linear: Tensor) -> Tensor:
        return gamma(srgb_linear) if self.settings.shortcuts else srgb_linear


class Cbunet(IspModel):
    """Its phases are "illuminant", "brightness" and "joint".

    Reads `raw` (N×3×H×W camera RGB: a frame or a window of it), `overview` (the whole frame, small)
    and `srgb_from_camera` (N×3×3, for white-balanced values); learns from `illuminant` and `target`.
    """

    zoom = 1

    def __init__(self, settings: CbunetSettings) -> None:
        super().__init__()
        self.settings = settings
        if settings.levels <= 2:
            self.overlap = NARROW_OVERLAP
        self.colour = AttentionUnet(3, settings)
        self.brightness = BrightnessNet(settings) if settings.two_stage else None
        if settings.two_stage and not settings.shortcuts:
            # An illuminant near 0 or below it would be divided by. Start from a neutral one.
            assert self.colour.output.bias is not None
            nn.init.ones_(self.colour.output.bias)

    def illuminant(self, overview: Tensor) -> Tensor:
        """Stage 1: N×3 camera R, G, B with green 1."""
        if self.settings.shortcuts:
            level = overview.mean((1, 2, 3), keepdim=True).clamp(min=1e-6)
            estimate = self.colour(2 * gamma(overview / level) - 2).float().mean((2, 3)).exp()
        else:
            estimate = self.colour(overview).float().mean((2, 3)).clamp(min=1e-3)
        return estimate / estimate[:, 1:2]

    def forward(self, batch: Batch) -> Tensor:
        return self.render_tile(batch, self.survey(batch, 1))

    def survey(self, overview: Batch, shrink: float) -> Batch:
        if self.brightness is None:
            return {}
        illuminant = self.illuminant(overview["overview"])
        summary = self.brightness.summarise(self._to_srgb(overview["overview"], illuminant, overview))
        return {"illuminant": illuminant} | ({} if summary is None else {"summary": summary})

    def render_tile(self, tile: Batch, survey: Batch) -> Tensor:
        if self.brightness is not None:
            return self.brightness(
                self._to_srgb(tile["raw"], survey["illuminant"], tile), survey.get("summary")
            )
        if self.settings.shortcuts:
            return gamma(tile["raw"]) + self.colour(4 * gamma(tile["raw"]) - 1)
        return self.colour(tile["raw"])

    def learners(self, phase: str) -> list[nn.Module]:
        if self.brightness is None:
            return [] if phase == "illuminant" else [self.colour]
        if phase == "illuminant":
            return [self.colour] if self.settings.angular_loss else []
        # Without the angular loss stage 1 has had no phase of its own, so it cannot be frozen.
        frozen = phase == "brightness" and self.settings.angular_loss
        return [self.brightness] if frozen else [self.colour, self.brightness]

    def losses(self, batch: Batch, phase: str, flow: Flow) -> dict[str, Tensor]:
        if phase == "illuminant":
            return {"angular": angular_loss(self.illuminant(batch["overview"]), batch["illuminant"])}
        survey = self.survey(batch, 1)
        srgb, target = self.render_tile(batch, survey).float(), batch["target"]
        # Clipped in value but not in gradient: a pixel outside 0..1 can still be brought back.
        srgb = srgb + (srgb.clamp(0, 1) - srgb).detach()
        terms = {"l1": F.l1_loss(grey(srgb), grey(target)) if survey else F.l1_loss(srgb, target)}
        if self.settings.histogram_loss:
            terms["histogram"] = histogram_loss(srgb, target)
        if self.settings.angular_loss and survey and phase == "joint":
            terms["angular"] = angular_loss(survey["illuminant"], batch["illuminant"])
        return terms

    def _to_srgb(self, camera_rgb: Tensor, illuminant: Tensor, batch: Batch) -> Tensor:
        """Equation 1, to linear sRGB. Clipping where the first channel saturates keeps lamps white."""
        light = illuminant[..., None, None]
        rgb = (camera_rgb / light).clamp(min=0).minimum(1 / light.amax(1, keepdim=True))
        if self.settings.colour_matrix:
            rgb = transform_colours(rgb, batch["srgb_from_camera"]).clamp(min=0)
        return rgb


class ToneStage(IspModel):
    """Stage 2 by itself, for rendering alone: its `raw` is linear sRGB, balanced by any means."""

    zoom = 1

    def __init__(self, brightness: BrightnessNet, overlap: int) -> None:
        super().__init__()
        self.brightness, self.overlap = brightness, overlap

    def survey(self, overview: Batch, shrink: float) -> Batch:
        summary = self.brightness.summarise(overview["overview"])
        return {} if summary is None else {"summary": summary}

    def render_tile(self, tile: Batch, survey: Batch) -> Tensor:
        return self.brightness(tile["raw"], survey.get("summary"))
