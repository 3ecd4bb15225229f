"""What a subclass of DehazeModel writes has its effect, or is refused."""

import random

import numpy as np
import pytest
import torch
from basicsr.models.sr_model import SRModel
from support import RUN, assert_identical, evaluate, tiny_checkpoint, write_its
from tiny_runs import EDSR, resume, saved, start
from torch import nn

from casdyf_basicsr.models import DehazeModel
from casdyf_basicsr.utils.errors import CasdyfError

CRITIC = [EDSR.replace("_g=", "_d="), "train:optim_d={lr: 1e-3}", "train:gan_opt={type: GANLoss, gan_type: lsgan}"]
CALLED = {
    *("feed_data", "optimize_parameters", "update_learning_rate", "get_current_learning_rate", "get_current_log"),
    *("save", "resume_training", "validation"),
}


@pytest.fixture(autouse=True)
def _data(_isolated):
    write_its()


def setting_up(set_up):
    """Return an `__init__` that ends with `set_up(model)`."""

    def __init__(self, opt):
        DehazeModel.__init__(self, opt)
        set_up(self)

    return __init__


@pytest.mark.parametrize("name", [name for name in dir(SRModel) if not name.startswith("__")])
def test_each_of_basicsrs_methods_is_called_or_refused(own, name):
    calls = []

    def method(self, *args, **kwargs):
        calls.append(name)
        return getattr(DehazeModel, name)(self, *args, **kwargs)

    model = own(**{name: method})
    if name in CALLED:
        start(model, "train:total_iter=1")
        resume(model, "train:total_iter=2")
        assert calls
    else:
        with pytest.raises(CasdyfError, match=rf"Own\.{name} would have no effect"):
            start(model)
        assert not RUN.exists()


def test_a_test_refuses_basicsrs_hook_for_inference_too(own):
    with pytest.raises(CasdyfError, match=r"Own\.test would have no effect.*network's forward"):
        evaluate(own(test=lambda self: None), "network_g=~", f"path:pretrain_network_g={tiny_checkpoint()}")


@pytest.mark.parametrize("replacement", [lambda self, _: None, lambda self, _: self.optimizer_g.zero_grad()])
@pytest.mark.parametrize("method", ["feed_data", "optimize_parameters"])
def test_a_step_that_is_replaced_is_refused_before_anything_is_saved(own, method, replacement):
    with pytest.raises(CasdyfError, match=rf"Own replaces {method}.*compute_losses"):
        start(own(**{method: replacement}), "train:total_iter=1")
    assert saved() == {}


def test_the_parents_step_may_be_reached_in_any_way(own):
    start(
        own(
            feed_data=lambda self, data: DehazeModel.feed_data(self, data | {"lq": data["lq"] / 2}),
            optimize_parameters=lambda self, step: self.take(step),
            take=lambda self, step: DehazeModel.optimize_parameters(self, step),
        )
    )
    assert "8.state" in saved()


@pytest.mark.parametrize(
    ("set_up", "path"),
    [
        (lambda model: setattr(model, "head", nn.Conv2d(3, 3, 1)), r"self\.head\.weight"),
        (lambda model: setattr(model, "gain", nn.Parameter(torch.ones(()))), r"self\.gain"),
        (lambda model: setattr(model, "heads", {"a": [nn.Linear(1, 1)]}), r"self\.heads\['a'\]\[0\]\.weight"),
        (lambda model: setattr(model.net_g, "added", nn.Linear(1, 1)), r"added\.weight"),
    ],
)
def test_a_parameter_that_nothing_would_train_is_refused(own, set_up, path):
    with pytest.raises(CasdyfError, match=rf"{path}, which requires a gradient.*network_NAME"):
        start(own(__init__=setting_up(set_up)))
    assert saved() == {}


def test_a_frozen_module_is_fine_until_a_step_unfreezes_it(own):
    def unfreezing(model, batch):
        model.judge.requires_grad_(model.current_iter >= 3)
        return DehazeModel.compute_losses(model, batch)

    frozen = setting_up(lambda model: setattr(model, "judge", nn.Conv2d(3, 3, 1).requires_grad_(False)))
    with pytest.raises(CasdyfError, match=r"self\.judge\.weight"):
        start(own(__init__=frozen, compute_losses=unfreezing))
    assert "4.state" in saved()


def test_a_parameter_may_be_frozen_during_a_run(own):
    def freezing(model, batch):
        model.net_g.conv_first.requires_grad_(model.current_iter <= 2)
        return DehazeModel.compute_losses(model, batch)

    start(own(compute_losses=freezing), "train:total_iter=4")
    second, fourth = (saved()[f"net_g_{step}.pth"]["params"] for step in (2, 4))
    assert torch.equal(second["conv_first.weight"], fourth["conv_first.weight"])
    assert not torch.equal(second["conv_last.weight"], fourth["conv_last.weight"])


def test_a_buffer_counts_the_steps_that_the_generator_sits_out(own):
    def counting(model, batch):
        model.count += 1
        return DehazeModel.compute_losses(model, batch)

    counter = setting_up(lambda model: model.register_buffer("count", torch.zeros(())))
    start(own(__init__=counter, compute_losses=counting), *CRITIC, "train:net_d_iters=4")
    assert saved()["8.state"]["buffers"]["count"] == 8


@pytest.mark.parametrize("method", ["compute_losses", "feed_data"])
def test_pythons_and_numpys_random_numbers_resume_exactly(own, method):
    def disturbed(model, batch):
        gain = random.random() + np.random.rand() + torch.rand(())
        return getattr(DehazeModel, method)(model, batch | {"lq": batch["lq"] * gain / 3})

    settings = own(**{method: disturbed}), "datasets:train:num_worker_per_gpu=1", "val=~"
    start(*settings, "name=unbroken")
    start(*settings, "path:resume_state=experiments/unbroken/training_states/4.state")
    assert_identical(saved()["net_g_8.pth"], saved(RUN.with_name("unbroken"))["net_g_8.pth"])


@pytest.mark.parametrize("names", [[], ["d"]])
def test_a_turn_must_be_some_trained_networks(own, names):
    with pytest.raises(CasdyfError, match=r"networks_to_update must return one or more of \['g'\]"):
        start(own(networks_to_update=lambda self: names))
