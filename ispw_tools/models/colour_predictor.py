"""The ISPW paper's colour prediction network G (section 3.2, appendix B.3)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ispw_tools.models.layers import Rrdb, conv, conv_stack, pad_to_multiple


class _Attention(nn.Module):
    """A pre-norm transformer layer's update of `queries` from `context`; both are N×tokens×width."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width))
        self.key_value = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 2 * width))
        self.merge = nn.Linear(width, width)
        self.mix = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, width), nn.GELU(), nn.Linear(width, width)
        )

    def forward(self, queries: Tensor, context: Tensor) -> Tensor:
        query, key, value = (
            part.unflatten(2, (self.heads, -1)).transpose(1, 2)
            for part in (self.query(queries), *self.key_value(context).chunk(2, 2))
        )
        attended = F.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)
        queries = queries + self.merge(attended)
        return queries + self.mix(queries)


class GlobalContext(nn.Module):
    """The Global Context Transformer: pixels meet only a fixed set of latents, so cost is linear."""

    def __init__(self, width: int, tokens: int, heads: int, depth: int) -> None:
        super().__init__()
        self.latents = nn.Parameter(nn.init.trunc_normal_(torch.empty(tokens, width), std=0.02))
        self.gather = _Attention(width, heads)
        self.layers = nn.ModuleList(_Attention(width, heads) for _ in range(depth))
        self.spread = _Attention(width, heads)

    def forward(self, features: Tensor) -> Tensor:
        pixels = features.permute(0, 2, 3, 1).flatten(1, 2)
        latents = self.gather(self.latents.repeat(len(pixels), 1, 1), pixels)
        for layer in self.layers:
            latents = layer(latents, latents)
        # The last layer's residual path is the paper's skip connection round the block.
        return self.spread(pixels, latents).unflatten(1, features.shape[2:]).permute(0, 3, 1, 2)


class _Decoder(nn.Module):
    def __init__(self, widths: list[int], head: nn.Module) -> None:
        super().__init__()
        rising = widths[::-1]
        self.ups = nn.ModuleList(
            nn.ConvTranspose2d(below, width, 2, 2)
            for below, width in zip([rising[0], *rising], rising, strict=False)
        )
        self.stacks = nn.ModuleList(conv_stack(2 * width, width, width) for width in rising)
        self.head = head

    def forward(self, features: Tensor, skips: list[Tensor]) -> Tensor:
        for up, stack, skip in zip(self.ups, self.stacks, reversed(skips), strict=True):
            features = stack(torch.cat([up(features), skip], 1))
        return self.head(features)


class ColourPredictor(nn.Module):
    """A U-Net with one encoder and two decoders: the target's colours, and the RAW again.

    Widths double and latent tokens halve at each level. With `tokens` 0 there is no transformer.
    """

    def __init__(
        self, inputs: int, width: int, levels: int, tokens: int, heads: int, depth: int, reconstruct: bool
    ) -> None:
        super().__init__()
        widths = [width << level for level in range(levels)]
        self.encoder = nn.ModuleList()
        for level, (before, after) in enumerate(zip([inputs, *widths], widths, strict=False)):
            stack = conv_stack(before, after, after)
            if tokens:
                stack.append(GlobalContext(after, max(tokens >> level, 1), heads, depth))
            self.encoder.append(stack)
        self.colour = _Decoder(widths, nn.Sequential(Rrdb(width), conv(width, 3)))
        self.phone = _Decoder(widths, conv(width, 4)) if reconstruct else None

    def forward(self, picture: Tensor, reconstruct: bool = False) -> tuple[Tensor, Tensor | None]:
        """The colour picture at the input's size and, if asked for and built, the rebuilt RAW."""
        height, width = picture.shape[2:]
        features, skips = pad_to_multiple(picture, 2 ** len(self.encoder)), []
        for stack in self.encoder:
            skips.append(stack(features))
            features = F.avg_pool2d(skips[-1], 2)
        colour = self.colour(features, skips)[..., :height, :width]
        if not reconstruct or self.phone is None:
            return colour, None
        return colour, self.phone(features, skips)[..., :height, :width]
