import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from ispw_tools.models.colour_mapping import apply_colour_map, fit_colour_map

MATRIX = torch.tensor([[0.9, 0.2, -0.1], [0.05, 0.8, 0.15], [-0.05, 0.25, 0.8]])


def picture(seed, side=48):
    return torch.rand(1, 3, side, side, generator=torch.Generator().manual_seed(seed))


def mixed(source):
    return torch.einsum("ij,njhw->nihw", MATRIX, source)


def error_on_unseen_pixels(transform, kind):
    source, unseen = picture(0), picture(1)
    mapping = fit_colour_map(source, transform(source), kind=kind)
    return float((apply_colour_map(unseen, mapping) - transform(unseen)).abs().mean())


def curve_and_matrix(source):
    return source * source * (3 - 2 * source) + mixed(source) - source


def test_recovers_a_planted_matrix_in_every_bin():
    source = picture(0)
    offset = torch.tensor([0.02, -0.03, 0.05])
    affine = fit_colour_map(source, mixed(source) + offset[:, None, None], ridge=1e-8).affine[0]
    wanted = torch.cat([MATRIX, offset[:, None]], 1)[:, None].expand_as(affine)
    torch.testing.assert_close(affine, wanted, atol=2e-3, rtol=0)


def test_recovers_a_planted_curve_and_matrix_as_no_simpler_mapping_does():
    errors = {
        kind: error_on_unseen_pixels(curve_and_matrix, kind)
        for kind in ("linear", "constant", "independent", "affine")
    }
    assert errors.pop("affine") < 1 / 255
    assert min(errors.values()) > 5 / 255


def test_each_simpler_mapping_fits_its_own_family():
    assert error_on_unseen_pixels(mixed, "linear") < 1e-4
    assert error_on_unseen_pixels(torch.square, "independent") < 1 / 255
    assert error_on_unseen_pixels(torch.square, "constant") < 4 / 255


@given(seed=st.integers(0, 1000))
def test_equals_a_direct_weighted_least_squares(seed):
    source, target, mask = picture(seed, 24), picture(seed + 1, 24), picture(seed + 2, 24)[:, :1] > 0.3
    found = apply_colour_map(source, fit_colour_map(source, target, mask.float(), ridge=0))

    x, c = (values[0].flatten(1).T.double().numpy() for values in (source, target))
    rows = np.column_stack([x, np.ones(len(x))])
    for channel in range(3):
        own = x[:, channel]
        weights = np.exp(-((own[:, None] - np.linspace(own.min(), own.max(), 15)) ** 2) * 15**2)
        roots = np.sqrt(weights * mask.reshape(-1, 1).numpy()).T
        solved = [np.linalg.lstsq(rows * root[:, None], c[:, channel] * root)[0] for root in roots]
        wanted = (weights * (rows @ np.transpose(solved))).sum(1) / weights.sum(1)
        np.testing.assert_allclose(found[0, channel].flatten(), wanted, atol=1e-3)


@pytest.mark.parametrize("kind", ["linear", "constant", "independent", "affine"])
def test_a_flat_or_wholly_masked_picture_maps_to_the_mean_with_finite_gradients(kind):
    source, target = torch.full((1, 3, 16, 16), 0.3, requires_grad=True), picture(0, 16)
    found = apply_colour_map(source, fit_colour_map(source, target, torch.zeros(1, 1, 16, 16), kind))
    found.sum().backward()
    torch.testing.assert_close(found, target.mean((2, 3), keepdim=True).expand_as(found), atol=1e-3, rtol=0)
    assert source.grad.isfinite().all()


def test_stays_in_float32_under_autocast():
    source = picture(0)
    plain = apply_colour_map(source, fit_colour_map(source, curve_and_matrix(source)))
    target = curve_and_matrix(source)
    with torch.autocast("cpu", torch.bfloat16):
        assert torch.equal(apply_colour_map(source, fit_colour_map(source, target)), plain)
