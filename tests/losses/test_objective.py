"""Loss terms, each against the formula that it stands for."""

from types import SimpleNamespace
from urllib.error import URLError

import pytest
import torch
from basicsr.archs import vgg_arch
from basicsr.losses import build_loss
from basicsr.utils.registry import LOSS_REGISTRY
from support import assert_identical
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close
from torchvision.models.vgg import cfgs, make_layers

from casdyf_basicsr.losses import MultiScaleFrequencyLoss, build_objective
from casdyf_basicsr.losses.settings import loss_faults
from casdyf_basicsr.models.options import with_more_keys
from casdyf_basicsr.models.settings import TrainSettings
from casdyf_basicsr.utils.checked import check
from casdyf_basicsr.utils.errors import CasdyfError

PERCEPTUAL = {"type": "PerceptualLoss", "layer_weights": {"conv1_2": 0.5, "relu2_1": 1}}
CLEAR, HAZY = torch.rand(2, 2, 3, 16, 16, generator=torch.Generator().manual_seed(0))


def narrow_vgg19():
    torch.manual_seed(1)
    layers = make_layers([width if width == "M" else 8 for width in cfgs["E"]])
    for convolution in (layer for layer in layers if isinstance(layer, nn.Conv2d)):
        nn.init.kaiming_normal_(convolution.weight)
    return layers


@pytest.fixture(autouse=True)
def _seeded_vgg(monkeypatch):
    monkeypatch.setattr(vgg_arch.vgg, "vgg19", lambda pretrained: SimpleNamespace(features=narrow_vgg19()))


@pytest.fixture
def outputs():
    return [torch.rand(2, 3, side, side, requires_grad=True) for side in (4, 8, 16)]


@pytest.fixture
def own(monkeypatch):
    def register(kind):
        monkeypatch.setitem(LOSS_REGISTRY._obj_map, kind.__name__, kind)
        return kind

    return register


def curves(outputs, **sections):
    objective = build_objective(sections)
    return dict(zip(objective.names, objective(outputs, CLEAR, HAZY), strict=True))


def shrunk(image, like):
    return F.interpolate(image, like.shape[2:], mode="bilinear")


def test_basicsrs_losses_give_their_own_values_under_its_curve_names(outputs):
    styled = PERCEPTUAL | {"style_weight": 3.0}
    perceptual, style = build_loss(styled)(outputs[-1], CLEAR)
    found = curves(
        outputs,
        pixel_opt={"type": "MultiScaleFrequencyLoss"},
        perceptual_opt=styled,
        l2_opt={"type": "MSELoss", "loss_weight": 2},
        vgg_opt=PERCEPTUAL | {"loss_weight": 0.25},
        gram_opt=styled | {"perceptual_weight": 0},
        tv_opt={"type": "WeightedTVLoss"},
    )
    result = outputs[-1]
    expected = {
        "l_pix": MultiScaleFrequencyLoss()(outputs, CLEAR),
        "l_percep": perceptual,
        "l_style": style,
        "l_l2": 2 * F.mse_loss(result, CLEAR),
        "l_vgg": perceptual / 4,
        "l_gram_style": style,
        "l_tv": result.diff(dim=2).abs().mean() + result.diff(dim=3).abs().mean(),
    }
    assert list(found) == list(expected)
    assert_close(found, expected)


def test_any_term_can_have_all_scales_or_the_result_alone(outputs):
    found = curves(
        outputs,
        a_opt={"type": "L1Loss", "all_scales": True},
        b_opt={"type": "MultiScaleFrequencyLoss", "all_scales": False, "frequency_weight": 0},
    )
    assert_close(found["l_a"], sum(F.l1_loss(x, shrunk(CLEAR, x)) for x in outputs))
    assert_close(found["l_b"], F.l1_loss(outputs[-1], CLEAR))


def test_a_users_loss_gets_what_it_asks_for(outputs, own):
    @own
    class Away(nn.Module):
        def forward(self, pred, hazy):
            return -F.l1_loss(pred, hazy)

    @own
    class Listed(nn.Module):
        all_scales = True

        def forward(self, preds, target, hazy):
            return {"first": preds[0].mean(), "off": None, "second": (target - hazy).mean()[None]}

    sections = {"a_opt": {"type": "Away", "all_scales": True, "loss_weight": 3}, "b_opt": {"type": "Listed"}}
    found = curves(outputs, **sections)
    assert_close(found["l_a"], -3 * sum(F.l1_loss(x, shrunk(HAZY, x)) for x in outputs))
    assert_close(found["l_b"], outputs[0].mean() + (CLEAR - HAZY).mean())
    assert not build_objective(sections).graphs


def test_the_contrastive_loss_is_the_papers_sum_of_ratios(outputs):
    vgg, result, expected = narrow_vgg19(), outputs[-1], 0
    for depth, weight in zip((2, 7, 12, 21, 30), (1 / 32, 1 / 16, 1 / 8, 1 / 4, 1), strict=True):
        anchor, positive, negative = (vgg[:depth](image) for image in (result, CLEAR, HAZY))
        expected += 0.1 * weight * (anchor - positive).abs().mean() / ((anchor - negative).abs().mean() + 1e-7)
    found = curves(outputs, contrastive_opt={"type": "ContrastiveLoss"})["l_contrastive"]
    assert_close(found, expected)
    assert_close(*(torch.autograd.grad(value, result) for value in (found, expected)))
    assert curves([CLEAR], contrastive_opt={"type": "ContrastiveLoss"})["l_contrastive"] == 0


def test_the_losses_never_read_a_value():
    """On the meta device, whatever would wait for the GPU raises. So `cuda_graph: true` can hold them."""
    names = "L1Loss", "MSELoss", "CharbonnierLoss", "WeightedTVLoss", "ContrastiveLoss", "MultiScaleFrequencyLoss"
    sections = {f"{name}_opt": {"type": name} for name in names} | {"vgg_opt": PERCEPTUAL | {"style_weight": 1}}
    objective, image = build_objective(sections).to("meta"), CLEAR.to("meta")
    assert torch.stack(objective([image.half()], image, image)).shape == (8,)


def test_a_term_draws_nothing_from_the_runs_seed():
    before = torch.get_rng_state()
    build_objective({"perceptual_opt": PERCEPTUAL})
    assert_identical(torch.get_rng_state(), before)


def train_settings(train):
    return check(with_more_keys(TrainSettings, [], train), train, "train")


def test_terms_survive_checking_and_dumping_and_none_drops_one():
    given = {"pixel_opt": None, "b_opt": {"type": "L1Loss"}, "gone_opt": None, "a_opt": PERCEPTUAL}
    dumped = train_settings({"total_iter": 1, **given}).model_dump(mode="json")
    assert dumped.items() >= given.items()
    assert list(train_settings(dumped).losses) == ["b_opt", "a_opt"]
    with pytest.raises(CasdyfError, match="perceptual_ops"):
        train_settings({"total_iter": 1, "perceptual_ops": PERCEPTUAL})


def test_all_faults_are_named_before_anything_is_built():
    faults = {
        "gan_opt": ({"type": "GANLoss", "gan_type": "vanilla"}, "needs a discriminator"),
        "a_opt": ({"type": "L1Los"}, "did you mean 'L1Loss'"),
        "b_opt": ({"type": "PerceptualLoss"}, "layer_weights"),
        "c_opt": ({"type": "L1Loss", "reduction": "none"}, "one number"),
        "d_opt": ("L1Loss", "expected a section"),
        "e_opt": ({"type": "L1Loss", "output": ["t"]}, "output"),
        "f_opt": (PERCEPTUAL | {"loss_weight": "much"}, "loss_weight"),
    }
    found = loss_faults({key: section for key, (section, _) in faults.items()})
    for fault, (key, (_, text)) in zip(found, faults.items(), strict=True):
        assert f"train.{key}" in fault and text in fault
    assert "at least one" in loss_faults({})[0]


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"x_opt": PERCEPTUAL | {"layer_weights": {"conv9_9": 1}}}, r"train\.x_opt: .* could not be built .*conv9_9"),
        ({"x_opt": PERCEPTUAL | {"perceptual_weight": 0}}, r"train\.x_opt gives no value"),
        ({"pixel_opt": {"type": "L1Loss"}, "pix_opt": {"type": "L1Loss"}}, "would share the curve l_pix"),
    ],
)
def test_terms_that_cannot_work_say_why(sections, message, outputs):
    with pytest.raises(CasdyfError, match=message):
        curves(outputs, **sections)


def test_a_failed_download_says_where_the_weights_go(monkeypatch):
    def offline(pretrained):
        raise URLError("Name or service not known")

    monkeypatch.setattr(vgg_arch.vgg, "vgg19", offline)
    with pytest.raises(CasdyfError, match=r"train\.cr_opt: ContrastiveLoss could not download .*hub.checkpoints"):
        build_objective({"cr_opt": {"type": "ContrastiveLoss"}})


def test_griddehazenets_perceptual_term_is_the_mean_mse_of_three_layers_on_raw_images(monkeypatch, outputs):
    layers = make_layers([width if width == "M" else 8 for width in cfgs["D"]])
    monkeypatch.setattr("torchvision.models.vgg16", lambda weights: SimpleNamespace(features=layers))
    ends = [vgg_arch.NAMES["vgg16"].index(name) + 1 for name in ("relu1_2", "relu2_2", "relu3_3")]
    expected = 0.04 * sum(F.mse_loss(layers[:end](outputs[-1]), layers[:end](CLEAR)) for end in ends) / 3
    value = curves(outputs, perceptual_opt={"type": "VGG16Loss"})["l_percep"]
    assert_close(value, expected, atol=0, rtol=1e-5)
    assert_close(*(torch.autograd.grad(loss, outputs[-1]) for loss in (value, expected)), atol=1e-10, rtol=1e-4)
