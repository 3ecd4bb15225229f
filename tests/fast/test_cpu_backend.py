"""The CPU's backend picks its way by the shape. Here each way meets many shapes, with and without gradients."""

import copy
from unittest.mock import patch

import plain_ops
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from plain_ops import running
from torch import nn

from casdyf_basicsr import accelerate, fast
from casdyf_basicsr.archs.casdyf.block import CasDyFBlock
from casdyf_basicsr.archs.casdyf.layers import Mlp
from casdyf_basicsr.archs.casdyf.rmb import ResidualMultiscaleBlock
from casdyf_basicsr.archs.casdyf.settings import Settings
from casdyf_basicsr.fast import ops, strips
from casdyf_basicsr.fast.casdyf import layers, rmb
from casdyf_basicsr.fast.ops.cpu import conv, pointwise, winograd

batches, sides = st.integers(1, 3), st.integers(2, 21)


@pytest.fixture(autouse=True, scope="module")
def _small_maps_count_as_large():
    with (
        patch.object(conv, "_PIECE_VALUES", 0),
        patch.object(winograd, "_CHUNK_VALUES", 4000),
        patch.object(pointwise, "_CHUNK_PIXELS", 16),
        patch.object(pointwise, "_HIDDEN_VALUES", 1000),
    ):
        yield


class Calling(nn.Module):
    """`function(*maps, *others)` as a module that owns `others`: its tensors and layers."""

    def __init__(self, function, *others):
        super().__init__()
        self.function, self.others = function, nn.ParameterList(others)

    def forward(self, *maps):
        return self.function(*maps, *self.others)


def results(module, maps, backend, dtype, learning):
    module = copy.deepcopy(module).to(dtype)
    maps = [x.to(dtype, copy=True, memory_format=torch.channels_last).requires_grad_() for x in maps]
    with running(backend), torch.set_grad_enabled(learning):
        out = module(*maps)
        upstream = torch.randn(out.shape, generator=torch.Generator().manual_seed(1)).to(dtype)
        grads = torch.autograd.grad(out, [*maps, *module.parameters()], upstream) if learning else []
    return [out, *grads, *module.buffers()]


def assert_as_plain(module, *maps, dtype=torch.float32, tolerance=1e-5):
    for learning in (True, False):
        twins = results(module, maps, "cpu", dtype, learning), results(module, maps, "plain", torch.float64, learning)
        for index, (actual, wanted) in enumerate(zip(*twins, strict=True)):
            assert actual.shape == wanted.shape
            assert (actual - wanted).double().norm() <= tolerance * max(wanted.double().norm(), 1), f"result {index}"


def unusual(norm):
    for tensor in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
        nn.init.uniform_(tensor, 0.2, 1.2)
    return norm


@given(
    batches,
    sides,
    sides,
    st.sampled_from([(1, 2), (2, 1), (7, 5), (16, 12), (24, 20), (96, 80), (128, 65)]),
    st.sampled_from([(1, 1), (3, 1), (3, 4), (3, 5), (5, 1)]),
)
@example(3, 8, 12, (96, 80), (3, 1))
@example(2, 21, 17, (96, 80), (3, 4))
def test_a_convolution(batch, height, width, channels, kernel):
    (ins, outs), (side, dilation) = channels, kernel
    weight, bias = torch.randn(outs, ins, side, side), torch.randn(outs)
    module = Calling(lambda *tensors: ops.conv(*tensors, dilation=dilation), weight, bias)
    assert_as_plain(module, torch.randn(batch, ins, height, width) + 1)


def test_winograd_serves_the_papers_widest_convolutions():
    weight = torch.randn(128, 128, 3, 3, requires_grad=True)
    with (
        patch.object(winograd, "convolve", wraps=winograd.convolve) as forward,
        patch.object(winograd, "gradients", wraps=winograd.gradients) as backward,
    ):
        ops.conv(torch.randn(1, 128, 32, 32), weight, torch.zeros(128)).sum().backward()
        assert forward.call_count == backward.call_count == 1
        ops.conv(torch.randn(1, 128, 32, 32).bfloat16(), weight.bfloat16(), torch.zeros(128).bfloat16())
        assert forward.call_count == 1, "16 bits are too few for it"


@given(batches, sides, sides, st.sampled_from([1, 3, 8, 28]), st.booleans())
@example(2, 3, 4, 1, False)
def test_batch_norm(batch, height, width, channels, leaky):
    module = Calling(lambda x, norm: ops.normalise(x, norm, leaky), unusual(nn.BatchNorm2d(channels)))
    assert_as_plain(module, torch.randn(batch, channels, height, width) + 3, tolerance=1e-4)


@given(batches, sides, sides, st.sampled_from([1, 2, 5, 16]), st.booleans())
def test_the_bands(batch, height, width, channels, training):
    def both(x, kernels, *norms):
        return torch.cat(ops.split_bands(x, kernels, *norms), 1)

    norms = unusual(nn.BatchNorm2d(channels)), unusual(nn.BatchNorm2d(channels))
    module = Calling(both, torch.randn(batch, channels, 9).softmax(2), *norms).train(training)
    assert_as_plain(module, torch.randn(batch, channels, height, width), dtype=torch.float64, tolerance=1e-10)


@given(
    batches, sides, sides, st.sampled_from([nn.GELU, nn.LeakyReLU]), st.integers(1, 3), st.integers(0, 2), st.booleans()
)
def test_an_mlp(batch, height, width, activation, parts, mixing_axes, added):
    def run(*tensors):
        *maps, mlp = tensors[: parts + 1]
        if ops.conv is not plain_ops.conv:
            return layers.mlp(mlp, maps, *tensors[parts + 1 :], residual=maps[0] if added else None)
        x = torch.cat(maps, 1)
        for mixing in tensors[parts + 1 :]:
            x = torch.einsum("noc,nchw->nohw", mixing if mixing.ndim == 3 else mixing.diag_embed(), x)
        return mlp(x) + added * maps[0]

    mixing = [torch.randn(batch, *[16 * parts] * mixing_axes)] if mixing_axes else []
    module = Calling(run, Mlp(16 * parts, 24, 16, activation), *mixing)
    assert_as_plain(module, *torch.randn(parts, batch, 16, height, width), dtype=torch.float64, tolerance=1e-10)


@pytest.mark.parametrize(("width", "branches"), [(1, 7), (2, 7), (3, 7), (4, 7), (4, 8), (16, 7), (2, 1)])
def test_rmbs_in_pieces(width, branches):
    refiner = nn.Sequential(*(ResidualMultiscaleBlock(width, branches) for _ in range(2)))
    for name, parameter in refiner.named_parameters():
        if "prelus" in name:
            nn.init.uniform_(parameter, -1, 2)
    x = torch.randn(2, width * branches, 12, 9)
    module = Calling(lambda x, own: own(x) if ops.conv is plain_ops.conv else rmb.refine(own, x), refiner)
    assert_as_plain(module, x, dtype=torch.float64, tolerance=1e-10)

    tall = torch.randn(1, width * branches, 400, 6).contiguous(memory_format=torch.channels_last)
    with torch.no_grad(), fast.using("cpu"):
        whole = refiner(tall)
        with strips.in_strips(1, tall.device):
            torch.testing.assert_close(rmb.refine(refiner, tall, into=tall), whole)


def test_frozen_weights_still_pass_a_gradient_to_the_input():
    block = CasDyFBlock(32, Settings(num_rmb=1)).double().eval().requires_grad_(False)
    x, grads = torch.randn(1, 32, 6, 8, dtype=torch.float64, requires_grad=True), []
    for module in (accelerate(block), block):
        with fast.using("cpu"):
            grads += torch.autograd.grad(module(x).square().sum(), x)
    torch.testing.assert_close(*grads)


@pytest.mark.parametrize(("groups", "width"), [(7, 1), (7, 2), (7, 4), (1, 28)])
@pytest.mark.parametrize("side", [32, 50])
def test_a_dilated_convolution_has_the_right_gradients_in_bfloat16(groups, width, side):
    """oneDNN's are wrong for these shapes if they are channels-last, on processors with AVX-512 BF16."""
    weight = torch.randn(groups * width, width, 3, 3).contiguous(memory_format=torch.channels_last)
    module = Calling(lambda *tensors: ops.conv(*tensors, dilation=5, groups=groups), weight, torch.randn(len(weight)))
    maps = [torch.randn(2, len(weight), side, side)]
    actual, wanted = (
        results(module, maps, None, torch.bfloat16, True),
        results(module, maps, "plain", torch.float32, True),
    )
    assert all((x - y).norm() < 0.03 * y.norm() for x, y in zip(actual, wanted, strict=True))
