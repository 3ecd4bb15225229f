"""Several terms in a real run."""

from types import SimpleNamespace

import pytest
import torch
from basicsr.archs import vgg_arch
from support import RUN, load, train, write_its
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torchvision.models.vgg import cfgs, make_layers


@pytest.mark.slow
def test_each_term_has_a_curve_and_moves_the_weights(monkeypatch):
    def narrow_vgg19(pretrained):
        return SimpleNamespace(features=make_layers([width if width == "M" else 8 for width in cfgs["E"]]))

    monkeypatch.setattr(vgg_arch.vgg, "vgg19", narrow_vgg19)
    write_its()
    train("name=plain", "train:total_iter=2")
    train(
        "train:total_iter=2",
        "train:perceptual_opt={type: PerceptualLoss, layer_weights: {conv2_2: 1}, style_weight: 10}",
        "train:contrastive_opt={type: ContrastiveLoss}",
    )
    plain, curves = (EventAccumulator(f"tb_logger/{name}").Reload() for name in ("plain", RUN.name))
    assert curves.Scalars("losses/l_pix")[0].value == plain.Scalars("losses/l_pix")[0].value
    for name in ("l_percep", "l_style", "l_contrastive"):
        assert [point.value > 0 for point in curves.Scalars(f"losses/{name}")] == [True, True]
    first, second = (load(run / "models/net_g_latest.pth")["params"] for run in (RUN, RUN.with_name("plain")))
    assert first.keys() == second.keys()
    assert not all(torch.equal(first[name], second[name]) for name in first)
