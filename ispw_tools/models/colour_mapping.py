"""The ISPW paper's parametric colour mapping (section 3.3, appendix A), in closed form.

Each output channel has soft bins along the same channel of the source, and each bin an affine
function of the source colour. All of it runs in float32, whatever autocast is set to: the
covariances that it inverts are far smaller than half precision's step.
"""

from typing import Literal, NamedTuple

import torch
from torch import Tensor

MappingKind = Literal["linear", "constant", "independent", "affine"]
"""Table 1's LinearMap, ConstValMap, AffineMapIndep and AffineMapDep."""

BINS = 15
RIDGE = 1e-5


class ColourMap(NamedTuple):
    """One fitted mapping for each picture of a batch."""

    centres: Tensor
    """N×3×bins."""
    affine: Tensor
    """N×3×bins×4: the weights of source R, G, B and 1."""


def fit_colour_map(
    source: Tensor,
    target: Tensor,
    mask: Tensor | None = None,
    kind: MappingKind = "affine",
    bins: int = BINS,
    ridge: float = RIDGE,
) -> ColourMap:
    """Solve equation 4 for two N×3×H×W pictures, over the pixels where the N×1×H×W mask is set.

    The ridge acts on the slopes alone, so a flat picture still maps to the target's mean.
    Differentiable in both pictures.
    """
    with torch.autocast(source.device.type, enabled=False):
        x, c = source.float().flatten(2), target.float().flatten(2)
        low, high = x.detach().aminmax(dim=2, keepdim=True)
        centres = torch.lerp(
            low, high, torch.linspace(0, 1, 1 if kind == "linear" else bins, device=x.device)
        )
        steepness = 0 if kind == "linear" else bins**2  # 1 / T
        own_term = -steepness * x.square()
        if mask is not None:
            # Finite, so that a wholly masked picture is fitted as if it had no mask.
            own_term = own_term - 1e3 * (mask.flatten(2) < 0.5)
        weights = _closeness(own_term[:, :, None], x, centres, steepness).softmax(3)

        # Moments about the picture's mean lose fewer digits. A plain matrix has no offset to absorb it.
        origin = x.detach().mean(2, keepdim=True) * (kind != "linear")
        x = x - origin
        both = torch.cat([x, c], 1)
        products = torch.cat([both, (x[:, :, None] * both[:, None]).flatten(1, 2)], 1)
        moments = (weights.flatten(1, 2) @ products.mT).unflatten(1, (3, -1))
        means = moments[..., :6] * (kind != "linear")
        covariance = moments[..., 6:].unflatten(3, (3, 6)) - means[..., :3, None] * means[..., None, :]

        identity = torch.eye(3, device=x.device)
        own = identity[:, None]  # for each output channel, picks that channel
        used = {"constant": 0 * own, "independent": own}.get(kind, torch.ones_like(own))
        normal = covariance[..., :3] * used[..., None] * used[..., None, :] + ridge * identity
        right = (covariance[..., 3:] * own[..., None, :]).sum(4) * used
        slopes = torch.linalg.solve_ex(normal, right[..., None]).result[..., 0]
        offsets = (means[..., 3:] * own - slopes * (means[..., :3] + origin.mT[:, None])).sum(3, keepdim=True)
        return ColourMap(centres, torch.cat([slopes, offsets], 3))


def apply_colour_map(source: Tensor, mapping: ColourMap) -> Tensor:
    """Equation 3, on any picture: it need not be the one that was fitted."""
    with torch.autocast(source.device.type, enabled=False):
        x = source.float().flatten(2)
        centres, steepness = mapping.centres, mapping.centres.shape[2] ** 2
        own_term = -steepness * centres.square()
        blended = mapping.affine.mT @ _closeness(own_term[..., None], x, centres, steepness).softmax(2)
        return ((blended[:, :, :3] * x[:, None]).sum(2) + blended[:, :, 3]).reshape(source.shape)


def _closeness(own_term: Tensor, x: Tensor, centres: Tensor, steepness: int) -> Tensor:
    """−(x − centre)² / T for each channel, bin and pixel, less the square that its softmax would cancel.

    Expanded, it takes one pass over this large array instead of three.
    """
    return torch.addcmul(own_term, x[:, :, None], 2 * steepness * centres[..., None])
