"""Every path against numbers computed with the authors' released network."""

from contextlib import contextmanager, nullcontext
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch
from from_scripts import Yardstick
from parity.projections import projections
from parity.weights import author_state_dict
from support import gpu
from twins import as_if_large

from casdyf_basicsr import accelerate, fast
from casdyf_basicsr.archs import CasDyFNet
from casdyf_basicsr.archs.casdyf.authors import from_authors, to_authors
from casdyf_basicsr.losses import MultiScaleFrequencyLoss

EXPECTED = np.load(Path(__file__).parents[1] / "parity" / "expected.npz")
GRADIENTS = np.load(Path(__file__).parents[1] / "parity" / "gradients.npy")
SCALES = ("quarter", "half", "full")
# "baseline" is the benchmark's. All but it and "plain" are accelerated, on these backends.
BACKENDS = {"baseline": None, "plain": None, "default": None, "cpu": "cpu", "large": None, "generic": "generic"}
ON_THE_CPU = list(BACKENDS)
BACKENDS |= {"cuda": "generic", "cuda-kernels": "triton"}
PATHS = [*ON_THE_CPU, pytest.param("cuda", marks=gpu), pytest.param("cuda-kernels", marks=gpu)]
authors_weights = cache(author_state_dict)


def expected(name):
    return torch.from_numpy(EXPECTED[name])


@contextmanager
def network_on(path, dtype=torch.float32):
    network = CasDyFNet()
    network.load_state_dict(from_authors(authors_weights(), network.state_dict()))
    network = Yardstick(network) if path == "baseline" else network if path == "plain" else accelerate(network)
    device = "cuda" if path.startswith("cuda") else "cpu"
    with fast.full_float32(), fast.using(BACKENDS[path]), as_if_large() if path == "large" else nullcontext():
        yield network.to(device, dtype), expected("hazy").to(device, dtype), expected("clear").to(device, dtype)


def largest_difference(actual, name):
    return (actual.detach().cpu() - expected(name)).abs().max().item()


def gradients(network):
    """Return each parameter's gradient's norm and projections, in the authors' order."""
    grads = {name: parameter.grad for name, parameter in network.named_parameters()}
    if isinstance(network, CasDyFNet):
        grads = to_authors(grads)
    grads = {name.replace("/", "."): grad for name, grad in grads.items()}
    norms = [grads[name].norm().item() for name in EXPECTED["grad_names"]]
    return np.array(norms), np.array([projections(name, grads[name]) for name in EXPECTED["grad_names"]])


def test_default_network_has_the_papers_parameter_count():
    assert sum(parameter.numel() for parameter in CasDyFNet().parameters()) == 6_228_179


@pytest.mark.slow
@pytest.mark.parametrize("path", PATHS)
def test_eval_outputs(path):
    with network_on(path) as (network, hazy, _), torch.no_grad():
        assert largest_difference(network.eval()(hazy), "eval_full") < 1e-5
        network.training = True  # the side outputs, with every layer still in eval mode
        if path != "baseline":
            for output, scale in zip(network(hazy), SCALES, strict=True):
                assert largest_difference(output, f"eval_{scale}") < 1e-5


@pytest.mark.slow
@pytest.mark.parametrize("path", PATHS)
def test_training_pass(path):
    with network_on(path) as (network, hazy, clear):
        outputs = network(hazy.requires_grad_())
        for output, scale in zip(outputs, SCALES, strict=True):
            assert largest_difference(output, f"train_{scale}") < 2e-3

        spatial = MultiScaleFrequencyLoss(frequency_weight=0)(outputs, clear).item()
        loss = MultiScaleFrequencyLoss()(outputs, clear)
        assert spatial == pytest.approx(EXPECTED["loss_spatial"], abs=1e-4)
        assert (loss.item() - spatial) / 0.1 == pytest.approx(EXPECTED["loss_frequency"], abs=1e-4)

        loss.backward()
        assert (hazy.grad.cpu() - expected("grad_hazy")).norm() / expected("grad_hazy").norm() < 0.05
        for actual, wanted in zip(gradients(network), (EXPECTED["grad_norms"], GRADIENTS), strict=True):
            assert np.linalg.norm(actual - wanted) / np.linalg.norm(wanted) < 0.05
        with torch.no_grad():
            assert largest_difference(network.eval()(hazy), "eval_full_after_train") < 1e-4


@pytest.mark.slow
@pytest.mark.parametrize("path", ON_THE_CPU)
def test_every_gradient_in_float64(path):
    with network_on(path, torch.float64) as (network, hazy, clear):
        outputs = network(hazy)
        for output, scale in zip(outputs, SCALES, strict=True):
            assert largest_difference(output, f"train_{scale}") < 1e-4
        MultiScaleFrequencyLoss()(outputs, clear).backward()
    norms, projected = gradients(network)
    np.testing.assert_allclose(norms, EXPECTED["grad_norms"], rtol=1e-6, atol=1e-9)
    np.testing.assert_allclose(projected, GRADIENTS, rtol=1e-6, atol=1e-9)


def test_authors_layout_survives_a_round_trip():
    theirs = authors_weights()
    back = to_authors(from_authors(theirs, CasDyFNet().state_dict()))
    assert back.keys() == theirs.keys()
    assert all(torch.equal(back[name], tensor) and back[name].dtype == tensor.dtype for name, tensor in theirs.items())
