import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from ispw_tools.errors import UsageError
from ispw_tools.models.base import count_parameters
from ispw_tools.models.cbunet import Cbunet, CbunetSettings
from ispw_tools.models.colour_predictor import GlobalContext
from ispw_tools.models.ispw import Ispw, IspwSettings, processed_raw
from ispw_tools.models.layers import Rrdb
from ispw_tools.models.losses import AlignedLoss
from ispw_tools.models.rivals import Haar, LiteIsp, LiteIspSettings, UserModel


def test_parameter_counts_equal_those_of_the_authors_code():
    with torch.device("meta"):
        cbunet, lite = Cbunet(CbunetSettings()), LiteIsp(LiteIspSettings())
    assert count_parameters(lite) == 9_039_623
    assert count_parameters(cbunet.colour) == 11_819_681
    assert count_parameters(cbunet.brightness) == 14_171_329


def test_the_paper_size_of_ispw_has_the_published_shape():
    with torch.device("meta"):
        model = Ispw(IspwSettings())
        colour, rebuilt = model.predictor(torch.empty(2, 6, 80, 80), reconstruct=True)
        srgb = model.isp(rebuilt, colour)
    latents = [tuple(part.latents.shape) for part in model.modules() if isinstance(part, GlobalContext)]
    assert latents == [(1024, 128), (512, 256), (256, 512), (128, 1024)]
    assert sum(isinstance(part, Rrdb) for part in model.isp.modules()) == 8
    assert srgb.shape == (2, 3, 160, 160)


def test_the_transformers_cost_is_linear_in_pixels():
    block = GlobalContext(16, tokens=8, heads=2, depth=2)

    def flops(rows):
        with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
            block(torch.zeros(1, 16, rows, 32))
        return counter.get_total_flops()

    assert flops(64) - flops(32) == 2 * (flops(32) - flops(16)) > 0


def test_the_transformer_carries_context_across_the_picture():
    torch.manual_seed(0)
    features = torch.randn(1, 16, 24, 24, requires_grad=True)
    GlobalContext(16, tokens=8, heads=2, depth=1)(features)[0, 0, 0, 0].backward()
    assert features.grad[0, :, -1, -1].abs().sum() > 0


def test_haar_gives_the_four_bands_and_inverts():
    cell = torch.tensor([[[[1.0, 2.0], [4.0, 8.0]]]])
    assert Haar()(cell).flatten().tolist() == [7.5, -4.5, -2.5, 1.5]
    picture = torch.rand(2, 3, 8, 6)
    torch.testing.assert_close(Haar(inverse=True)(Haar()(picture)), picture)


def test_processed_raw_follows_equations_10_to_12():
    raw = torch.tensor([[0.1, 0.2], [0.9, 0.9], [0.25, 0.5], [0.4, 0.8]]).reshape(1, 4, 1, 2)
    wanted = torch.tensor([[0.25, 0.5], [0.25, 0.5], [0.5, 1.0]]) ** (1 / 2.2)
    torch.testing.assert_close(processed_raw(raw)[0, :, 0], wanted)


def test_cbunets_second_stage_changes_brightness_and_not_colour():
    torch.manual_seed(0)
    stage = Cbunet(CbunetSettings(width=4, levels=2, summary_size=32)).brightness
    colour = torch.rand(1, 3, 21, 37) + 0.1
    gains = stage(colour, stage.summarise(colour)) / colour
    torch.testing.assert_close(gains, gains[:, :1].expand_as(gains))


def test_a_users_network_of_the_wrong_shape_is_named():
    model = UserModel(AlignedLoss(), torch.nn.Conv2d(4, 3, 1))
    with pytest.raises(UsageError, match=r"Conv2d.*\(1, 3, 32, 32\)"):
        model({"raw": torch.zeros(1, 4, 16, 16)})
