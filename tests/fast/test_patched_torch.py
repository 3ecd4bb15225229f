"""The twins give way when PyTorch itself is changed, as quantisation and activation studies do."""

import sys
from functools import partial, wraps
from pathlib import Path
from unittest.mock import patch

import pytest
import torch
from support import hazed, scene, shell, tiny_network
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from twins import assert_infers_alike, assert_trains_alike, images

from casdyf_basicsr import dehaze, fast, load_network
from casdyf_basicsr.images import to_tensor

BEFORE_IMPORT = """
import torch
torch.nn.functional.leaky_relu = torch.nn.functional.elu
from support import tiny_network
from twins import assert_infers_alike, images
assert_infers_alike(tiny_network().double(), images(1, 8, 8))
"""


def scaled(owner, name, decorate=lambda function: function):
    """The patch has the original's names."""
    original = getattr(owner, name)
    return patch.object(owner, name, decorate(wraps(original)(lambda *args, **kwargs: 0.9 * original(*args, **kwargs))))


class OtherActivation(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        return args[0].tanh() if function is F.leaky_relu else function(*args, **kwargs or {})


class OtherKernel(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        return args[0].tanh() if function is torch.ops.aten.leaky_relu.default else function(*args, **kwargs or {})


class RoundedWeight(nn.Parameter):
    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        with torch._C.DisableTorchFunctionSubclass():
            return function(*([args[0], args[1].round(), *args[2:]] if function is F.conv2d else args), **kwargs or {})


PATCHES = {
    "a function": lambda: scaled(F, "leaky_relu"),
    "another of PyTorch's": lambda: patch.object(F, "leaky_relu", F.elu),
    "a partial": lambda: patch.object(F, "leaky_relu", partial(F.elu)),
    "inside PyTorch's decorator": lambda: scaled(F, "leaky_relu", torch.enable_grad()),
    "what the function calls": lambda: scaled(torch._C._nn, "leaky_relu"),
    "a function of torch": lambda: scaled(torch, "instance_norm"),
    "one that only the twins call": lambda: scaled(F, "linear"),
    "a tensor's method": lambda: scaled(Tensor, "sigmoid"),
    "an operator": lambda: scaled(Tensor, "__matmul__"),
    "a layer's helper": lambda: scaled(nn.Conv2d, "_conv_forward"),
    "another layer's method": lambda: patch.object(nn.GELU, "forward", nn.Tanh.forward),
    "every layer's call": lambda: patch.object(
        nn.Module, "__call__", lambda self, *args: self.forward(*(0.9 * x for x in args))
    ),
    "a function mode": OtherActivation,
    "a dispatch mode": OtherKernel,
}


@pytest.mark.parametrize("change", PATCHES)
def test_the_network_runs_as_written_while_pytorch_is_patched(change):
    network, hazy = tiny_network().double(), images(1, 8, 8)
    assert_infers_alike(network, hazy)
    with PATCHES[change]():
        assert_infers_alike(network, hazy)
        assert fast.find_changes(network).changes
    assert fast.find_changes(network).unchanged == {network}


def test_gradients_follow_a_patch_too():
    with scaled(nn.Conv2d, "_conv_forward"):
        assert_trains_alike(tiny_network().double(), images(3, 8, 8))


def test_a_layer_class_that_is_replaced_before_the_network_is_built():
    with patch.object(nn, "LeakyReLU", nn.SiLU):
        assert_infers_alike(tiny_network().double(), images(1, 8, 8))


def test_weights_that_redefine_an_operation():
    network = tiny_network().double()
    layer = network.encoders[0].global_fusion.channel_gate
    layer.weight = RoundedWeight(layer.weight.detach())
    assert_infers_alike(network, images(1, 8, 8))


@pytest.mark.slow
def test_a_patch_from_before_our_import():
    shell(sys.executable, "-c", f"import sys; sys.path.append({str(Path(__file__).parents[1])!r})\n{BEFORE_IMPORT}")


def test_a_default_device_is_no_patch():
    network = tiny_network()
    with torch.device("cpu"):
        assert fast.find_changes(network).unchanged == {network}


def test_photo_runs_as_written_too():
    network, hazy = load_network("photo"), to_tensor(hazed(scene(0, 90, 70)))[None]
    with scaled(torch, "addcmul"), torch.no_grad():
        torch.testing.assert_close(dehaze(network, hazy), network(hazy).clamp(0, 1), rtol=0, atol=1e-3)
