"""The colour-conditional ISP of "Transform your Smartphone into a DSLR Camera" (section 3, appendix B)."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ispw_tools.models.base import NARROW_OVERLAP, Batch, Flow, IspModel
from ispw_tools.models.colour_mapping import BINS, ColourMap, apply_colour_map, fit_colour_map
from ispw_tools.models.colour_predictor import ColourPredictor
from ispw_tools.models.layers import Rrdb, conv, conv_stack, gamma, gaussian_blur, zeroed
from ispw_tools.models.losses import AlignedLoss, jitter_colours, masked_l1

_LOWEST_PEAKS = (1 / 2.5, 1.0, 1 / 1.4)
_CROP = 160
"""The side of a dataset's crop in packed pixels: the scale at which one colour mapping is fitted."""


@dataclass(frozen=True)
class IspwSettings(AlignedLoss):
    """The defaults are the paper's model. docs/models.md maps each ablation to its settings."""

    mapping: Literal["none", "blur", "linear", "constant", "independent", "affine"] = "affine"
    map_at_inference: bool = True
    preprocess: bool = True
    processed_raw: bool = True
    coordinates: bool = True
    reconstruct: bool = True
    global_context: bool = True
    jitter: float = 0.2
    bins: int = BINS
    shortcuts: bool = False
    """Gamma on the RAW, and residual paths round G and F: a small network then starts near the answer."""
    isp_width: int = 64
    isp_blocks: int = 8
    noise_width: int = 64
    noise_blocks: int = 3
    colour_width: int = 128
    colour_levels: int = 4
    tokens: int = 1024
    heads: int = 4
    depth: int = 2


def channel_peaks(raw: Tensor) -> Tensor:
    """The N×3×1×1 divisors of equations 10 to 12."""
    return torch.maximum(_rgb(raw).amax((2, 3), keepdim=True), _lowest_peaks(raw))


def processed_raw(raw: Tensor, peaks: Tensor | None = None) -> Tensor:
    """x′, a rough RGB view of packed R, G, G, B."""
    return gamma(_rgb(raw) / (channel_peaks(raw) if peaks is None else peaks))


def _rgb(raw: Tensor) -> Tensor:
    return torch.cat([raw[:, :1], raw[:, 2:]], 1)


def _lowest_peaks(raw: Tensor) -> Tensor:
    """Filled on the device: a copy from a list, as for an index that is one, would wait for the GPU."""
    return torch.stack([raw.new_full((1, 1), peak) for peak in _LOWEST_PEAKS])


class NoiseEstimator(nn.Module):
    """η, the residual CNN inside the pre-processing network."""

    def __init__(self, inputs: int, width: int, blocks: int) -> None:
        super().__init__()
        self.head = conv_stack(inputs, width)
        self.blocks = nn.ModuleList(
            conv_stack(width, width).append(conv(width, width)) for _ in range(blocks)
        )
        self.tail = zeroed(conv(width, 3))

    def forward(self, picture: Tensor) -> Tensor:
        features = self.head(picture)
        for block in self.blocks:
            features = features + block(features)
        return self.tail(features)


class IspNet(nn.Module):
    """F: packed RAW and a colour picture in, sRGB of twice the size out."""

    def __init__(self, width: int, blocks: int, shortcuts: bool) -> None:
        super().__init__()
        self.body = nn.Sequential(conv(7, width), *(Rrdb(width) for _ in range(blocks)))
        self.tail = nn.Sequential(
            nn.Upsample(scale_factor=2),
            conv_stack(width, width),
            zeroed(conv(width, 3)) if shortcuts else conv(width, 3),
        )
        self.shortcut = nn.Sequential(zeroed(conv(width, 12)), nn.PixelShuffle(2)) if shortcuts else None

    def forward(self, raw: Tensor, colour: Tensor) -> Tensor:
        if self.shortcut is None:
            return self.tail(self.body(torch.cat([raw, colour], 1)))
        # Detail alone, stretched to a spread near 1, which the first layer's initial weights expect.
        picture = torch.cat([gamma(raw), colour], 1)
        features = self.body(16 * picture - 15 * gaussian_blur(picture, sigma=2, radius=3) - 0.4)
        detail = (self.tail(features) + self.shortcut(features)) / 16
        return F.interpolate(colour, scale_factor=2, mode="bilinear") + detail


class _ColourShortcut(nn.Module):
    """A path round G that treats each pixel alone: enough for a colour matrix, a curve and vignetting."""

    def __init__(self, coordinates: bool) -> None:
        super().__init__()
        self.coordinates = coordinates
        self.gains = nn.Sequential(conv(4 + 4 * coordinates, 32, 1), nn.GELU(), zeroed(conv(32, 3, 1)))

    def forward(self, raw: Tensor, coords: Tensor) -> Tensor:
        rough = processed_raw(_greens_averaged(raw), _lowest_peaks(raw))
        level = rough.mean(1, keepdim=True)
        # Colour differences are small beside brightness, and would be learned slowly unless stretched.
        features = [4 * level - 1.6, 12 * (rough - level), *[coords, 3 * coords**2 - 1] * self.coordinates]
        return rough + level * self.gains(torch.cat(features, 1))


def _greens_averaged(raw: Tensor) -> Tensor:
    """One green alone lies half a pixel off its cell's centre, and a shortcut would pass that shift on."""
    green = raw[:, 1:3].mean(1, keepdim=True)
    return torch.cat([raw[:, :1], green, green, raw[:, 3:]], 1)


class Ispw(IspModel):
    """Its phases are "colour", "isp" and "joint".

    Reads `raw` (N×4×h×w) and `coords` (N×2×h×w); learns from what `AlignedLoss` reads and from `jitter`
    (N×4 random numbers from −1 to 1).
    """

    def __init__(self, settings: IspwSettings) -> None:
        super().__init__()
        self.settings = s = settings
        if s.isp_blocks == s.noise_blocks == 1:
            self.overlap = NARROW_OVERLAP
        extra = 2 * s.coordinates
        self.isp = IspNet(s.isp_width, s.isp_blocks, s.shortcuts)
        self.noise = self.predictor = self.pointwise = None
        if s.mapping not in ("none", "blur") and s.preprocess:
            self.noise = NoiseEstimator(3 + extra, s.noise_width, s.noise_blocks)
        if s.mapping != "none":
            tokens = s.tokens * s.global_context
            self.predictor = ColourPredictor(
                4 + extra, s.colour_width, s.colour_levels, tokens, s.heads, s.depth, s.reconstruct
            )
            if s.shortcuts:
                self.pointwise = _ColourShortcut(s.coordinates)

    def forward(self, batch: Batch) -> Tensor:
        if self.predictor is None:
            return self.isp(batch["raw"], torch.zeros_like(batch["raw"][:, :3]))
        colour = self.predict_colour(batch)[0]
        if self.settings.mapping == "blur" or self.settings.map_at_inference:
            colour = self._condition(self._source(batch)[1], colour)
        return self.isp(batch["raw"], colour)

    def predict_colour(self, batch: Batch, reconstruct: bool = False) -> tuple[Tensor, Tensor | None]:
        """G(x), and the reconstructed RAW if asked for."""
        assert self.predictor is not None
        raw = batch["raw"]
        if self.pointwise is None:
            return self.predictor(self._placed(raw, batch), reconstruct)
        colour, rebuilt = self.predictor(self._placed(4 * gamma(raw) - 1.6, batch), reconstruct)
        return self.pointwise(raw, batch["coords"]) + 0.1 * colour, rebuilt

    def learners(self, phase: str) -> list[nn.Module]:
        colour = () if phase == "isp" else (self.predictor, self.pointwise)
        isp = () if phase == "colour" else (self.noise, self.isp)
        return [part for part in (*colour, *isp) if part is not None]

    def losses(self, batch: Batch, phase: str, flow: Flow) -> dict[str, Tensor]:
        s, raw, terms = self.settings, batch["raw"], {}
        if s.mapping == "none":
            return {"prediction": s.prediction_loss(self(batch), batch, flow)}
        if phase == "isp" and s.jitter:
            batch = batch | {"target": jitter_colours(batch["target"], s.jitter * batch["jitter"])}
        colour, mask = s.colour_target(batch)

        if phase != "isp":
            predicted, rebuilt = self.predict_colour(batch, reconstruct=True)
            terms["colour"] = masked_l1(predicted, colour, mask)
            if rebuilt is not None:
                terms["reconstruct"] = F.l1_loss(rebuilt.float(), raw)
            if phase == "colour":
                return terms

        rough, source = self._source(batch)
        mapped = self._condition(source, colour, mask)
        if self.noise is not None:
            terms["map"] = masked_l1(mapped, colour, mask)
            terms["constraint"] = gaussian_blur(rough - source, sigma=2, radius=4).abs().mean()
        if phase == "joint":
            mapped = self._condition(source, predicted)
        terms["prediction"] = s.prediction_loss(self.isp(raw, mapped), batch, flow)
        return terms

    def survey(self, overview: Batch, shrink: float) -> Batch:
        s = self.settings
        if s.mapping == "none":
            return {}
        colour = self.predict_colour(overview)[0].float()
        if s.mapping == "blur":
            return {"field": gaussian_blur(colour, sigma=2 / shrink, radius=4)}
        if not s.map_at_inference:
            return {"field": colour}
        source = self._source(overview)[1]
        mapping = fit_colour_map(source, colour, None, s.mapping, s.bins)
        # One mapping cannot undo vignetting or follow local tone as a mapping for each crop does.
        # What it leaves over, smoothed to a crop's scale, does the same without any seam.
        sigma = _CROP / shrink / 4
        field = gaussian_blur(colour - apply_colour_map(source, mapping), sigma, int(2.5 * sigma) + 1)
        return {"field": field, "peaks": channel_peaks(overview["raw"]), **mapping._asdict()}

    def render_tile(self, tile: Batch, survey: Batch) -> Tensor:
        if not survey:
            return self(tile)
        grid = tile["place"].permute(0, 2, 3, 1)
        colour = F.grid_sample(survey["field"].float(), grid, "bilinear", "border", align_corners=False)
        if "affine" in survey:
            source = self._source(tile, survey["peaks"])[1]
            colour = colour + apply_colour_map(source, ColourMap(survey["centres"], survey["affine"]))
        return self.isp(tile["raw"], colour)

    def _placed(self, picture: Tensor, batch: Batch) -> Tensor:
        return torch.cat([picture, batch["coords"]], 1) if self.settings.coordinates else picture

    def _source(self, batch: Batch, peaks: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """x′ and x̃ of equation 2."""
        raw = _greens_averaged(batch["raw"]) if self.settings.shortcuts else batch["raw"]
        rough = processed_raw(raw, peaks) if self.settings.processed_raw else _rgb(raw)
        return rough, rough if self.noise is None else rough - self.noise(self._placed(rough, batch))

    def _condition(self, source: Tensor, colour: Tensor, mask: Tensor | None = None) -> Tensor:
        """ĉ: the colours of `colour`, without its detail."""
        kind = self.settings.mapping
        if kind == "blur" or kind == "none":
            return gaussian_blur(colour, sigma=2, radius=4)
        return apply_colour_map(source, fit_colour_map(source, colour, mask, kind, self.settings.bins))
