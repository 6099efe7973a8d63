import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from ispw_tools.metrics import angular_error
from ispw_tools.models.layers import gaussian_blur
from ispw_tools.models.losses import (
    AlignedLoss,
    angular_loss,
    histogram_loss,
    jitter_colours,
    masked_l1,
    soft_histogram,
)

SHIFT_XY = torch.tensor([4.0, -2.0]).reshape(1, 2, 1, 1)


@pytest.fixture
def shifted():
    """A perfect prediction, and a batch whose target lies 4 pixels right of it and 2 above."""
    torch.manual_seed(0)
    prediction = gaussian_blur(torch.rand(1, 3, 32, 32), 1, 2)
    batch = {
        "target": prediction.roll((-2, 4), (2, 3)),
        "mask": torch.ones(1, 1, 32, 32),
        "flow": (SHIFT_XY / 2).expand(1, 2, 16, 16),
        "consistent": torch.ones(1, 1, 16, 16),
    }

    def flow(reference, other):
        return (SHIFT_XY if torch.equal(reference, prediction) else -SHIFT_XY).expand(1, 2, 32, 32)

    return prediction, batch, flow


@pytest.mark.parametrize("align", ["raw", "prediction", "target"])
def test_every_alignment_forgives_a_shift_and_nothing_else(shifted, align):
    prediction, batch, flow = shifted
    assert AlignedLoss("none").prediction_loss(prediction, batch, flow) > 0.05
    assert AlignedLoss(align).prediction_loss(prediction, batch, flow) < 1e-5
    brighter = batch | {"target": batch["target"] + 0.1}
    in_view = (32 - 4) * (32 - 2) / 32**2
    assert AlignedLoss(align).prediction_loss(prediction, brighter, flow) == pytest.approx(
        0.1 * in_view, abs=1e-4
    )


@pytest.mark.parametrize("align", ["raw", "prediction", "target"])
def test_inconsistent_pixels_and_those_outside_the_datasets_mask_do_not_count(shifted, align):
    prediction, batch, flow = shifted
    batch["target"][..., 6:14, 12:20] = batch["target"][..., 20:24, 20:24] = 5
    batch["consistent"][..., 4:8, 4:8] = batch["mask"][..., 20:24, 20:24] = 0
    assert AlignedLoss(align).prediction_loss(prediction, batch, flow) < 1e-4
    assert AlignedLoss(align, mask=False).prediction_loss(prediction, batch, flow) > 0.1


def test_the_colour_target_is_the_half_size_target_in_the_raws_geometry(shifted):
    prediction, batch, _ = shifted
    colour, mask = AlignedLoss().colour_target(batch)
    assert mask.sum() == 15 * 14
    assert masked_l1(colour, torch.nn.functional.avg_pool2d(prediction, 2), mask) < 1e-5


def test_an_empty_mask_gives_no_loss():
    assert masked_l1(torch.ones(1, 3, 4, 4), torch.zeros(1, 3, 4, 4), torch.zeros(1, 1, 4, 4)) == 0


@given(st.lists(st.floats(0.05, 2), min_size=6, max_size=6))
def test_the_angular_loss_is_the_angle_in_degrees(values):
    found = angular_loss(torch.tensor([values[:3]]), torch.tensor([values[3:]]))
    assert found == pytest.approx(float(angular_error(values[:3], values[3:])), abs=2e-3)


def test_the_angular_loss_has_a_finite_gradient_at_zero():
    estimate = torch.tensor([[0.5, 1.0, 0.25]], requires_grad=True)
    angular_loss(estimate, 2 * estimate.detach()).backward()
    assert estimate.grad.isfinite().all()


def test_the_soft_histogram_is_a_sum_of_triangles():
    picture = torch.rand(2, 3, 8, 8)
    triangles = (1 - (255 * picture.flatten(2)[..., None] - torch.arange(256)).abs()).clamp(min=0)
    torch.testing.assert_close(soft_histogram(picture), triangles.mean(2))


def test_the_histogram_loss_ignores_position_and_pulls_towards_the_targets_levels():
    target = 0.5 + 0.2 * torch.rand(1, 3, 16, 16)
    assert histogram_loss(target.flip(2), target) < 1e-6
    darker = (target - 0.3).requires_grad_()
    loss = histogram_loss(darker, target)
    loss.backward()
    assert loss.item() == pytest.approx(0.3, abs=0.005)
    assert (darker.grad < 0).all()


def test_jitter_keeps_grey_grey_and_within_its_range_and_turns_hues():
    torch.manual_seed(0)
    changes = 0.4 * torch.rand(200, 4) - 0.2
    greys = jitter_colours(torch.full((200, 3, 2, 2), 0.5), changes)
    assert greys.std(1).max() < 1e-6
    assert 0.4 <= greys.min() < 0.41 and 0.59 < greys.max() <= 0.6
    reds = jitter_colours(torch.tensor([0.6, 0.3, 0.3]).reshape(1, 3, 1, 1).expand(200, 3, 1, 1), changes)
    red, green, blue = reds[..., 0, 0].T
    hues_deg = torch.atan2(3**0.5 * (green - blue), 2 * red - green - blue).rad2deg()
    assert 68 < hues_deg.abs().max() <= 72.1
