"""The check of a checkpoint's code refuses changed code alone: neither edited weights, nor the caller's settings."""

from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from support import assert_identical, load, tiny_checkpoint, tiny_network
from torch import nn
from torch.nn import functional as F

from casdyf_basicsr import load_network
from casdyf_basicsr.archs import adapt
from casdyf_basicsr.utils.errors import CasdyfError
from casdyf_basicsr.weights import build_network, open_network, save_checkpoint, save_safetensors

SMALL_EDSR = {"type": "EDSR", "num_in_ch": 3, "num_out_ch": 3, "num_feat": 4, "num_block": 1, "upscale": 1}


@contextmanager
def default_dtype(dtype):
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


SETTINGS = {
    "bfloat16 autocast": partial(torch.autocast, "cpu", torch.bfloat16),
    "float16 autocast": partial(torch.autocast, "cpu", torch.float16),
    "inference mode": torch.inference_mode,
    "no gradient": torch.no_grad,
    "another default device": partial(torch.device, "meta"),
    "float64 by default": partial(default_dtype, torch.float64),
    "bfloat16 by default": partial(default_dtype, torch.bfloat16),
}
settings = pytest.mark.parametrize("setting", SETTINGS.values(), ids=SETTINGS)


def current_settings():
    new = torch.empty(0)
    return torch.is_autocast_enabled("cpu"), torch.is_grad_enabled(), new.is_inference(), new.device, new.dtype


def change_the_code(monkeypatch):
    monkeypatch.setattr(F, "leaky_relu", lambda x, *_: F.silu(x))


@settings
def test_the_callers_settings_change_no_weight_and_are_kept(setting):
    expected = load_network("indoor").state_dict()
    with setting():
        before = current_settings()
        network, opened = load_network("indoor"), open_network("indoor")
        assert current_settings() == before
        dtype = torch.get_default_dtype()
    assert_identical(opened.network.state_dict(), expected)
    assert_identical(
        network.state_dict(), {k: x.to(dtype) if x.is_floating_point() else x for k, x in expected.items()}
    )
    assert all(x.requires_grad and not x.is_inference() for x in network.parameters())


@settings
def test_changed_code_is_refused_whatever_the_callers_settings(setting, monkeypatch):
    path = tiny_checkpoint()
    change_the_code(monkeypatch)
    with setting(), pytest.raises(CasdyfError, match="computed something else"):
        load_network(path)


def test_a_file_that_was_saved_under_autocast_opens():
    network = tiny_network()
    save_checkpoint(Path("plain.pth"), network)
    with torch.autocast("cpu", torch.bfloat16):
        save_checkpoint(Path("cast.pth"), network)
    assert load("cast.pth")["probe"] == load("plain.pth")["probe"]
    assert_identical(load_network("cast.pth").state_dict(), network.state_dict())


def test_opening_seeds_no_gpu(monkeypatch):
    path = tiny_checkpoint()
    seeds = []
    monkeypatch.setattr(torch.cuda, "manual_seed_all", seeds.append)
    load_network(path)
    assert seeds == []


def test_the_sizes_of_a_float64_network_are_found():
    network = nn.Sequential(nn.PixelUnshuffle(2), nn.Conv2d(12, 12, 1), nn.PixelShuffle(2))
    assert adapt(network.double()).contract.multiple == 2


def swap_red_and_blue(weights):
    heads = {name: x.flip(0) for name, x in weights.items() if name.startswith("heads.")}
    return weights | heads | {"stem.weight": weights["stem.weight"].flip(1)}


def mirror_kernels(weights):
    return {name: x.flip(3) if x.ndim == 4 else x for name, x in weights.items()}


def negate_a_layer(weights):
    return weights | {"heads.0.weight": -weights["heads.0.weight"]}


@pytest.mark.parametrize("edit", [swap_red_and_blue, mirror_kernels, negate_a_layer])
def test_weights_that_a_script_has_reordered_open(edit):
    save_checkpoint(Path("a.pth"), tiny_network(), ema=tiny_network())
    content = load("a.pth")
    content |= {key: edit(content[key]) for key in ("params", "params_ema")}
    torch.save(content, "a.pth")
    for key in ("params", "params_ema"):
        assert_identical(open_network("a.pth", key=key).network.state_dict(), content[key])

    save_safetensors(Path("a.safetensors"), tiny_network(), None)
    with safe_open("a.safetensors", "pt") as file:
        save_file(edit(load_file("a.safetensors")), "b.safetensors", file.metadata())
    assert_identical(load_network("b.safetensors").state_dict(), load_file("b.safetensors"))


@given(st.data())
def test_any_reordering_of_any_tensor_opens(data):
    torch.manual_seed(0)
    save_checkpoint(Path("edsr.pth"), build_network(SMALL_EDSR), SMALL_EDSR)
    content = load("edsr.pth")
    name = data.draw(st.sampled_from(sorted(content["params"])))
    tensor = content["params"][name]
    content["params"][name] = tensor.flatten()[data.draw(st.permutations(range(tensor.numel())))].view(tensor.shape)
    torch.save(content, "edsr.pth")
    assert_identical(load_network("edsr.pth").state_dict(), content["params"])


def test_a_file_that_was_only_saved_again_is_still_checked(monkeypatch):
    content = load(tiny_checkpoint())
    content["params"] = {f"module.{name}": x for name, x in reversed(content["params"].items())}
    torch.save(content, "again.pth")
    save_safetensors(Path("half.safetensors"), tiny_network(), None, float16=True)
    change_the_code(monkeypatch)
    for path in ("again.pth", "half.safetensors"):
        with pytest.raises(CasdyfError, match="computed something else"):
            load_network(path)


def test_the_digest_is_part_of_the_format():
    """With another formula, every stored file would count as edited, and its code would go unchecked."""
    layer = nn.Conv2d(3, 3, 1)
    layer.load_state_dict({"weight": torch.eye(3)[:, :, None, None], "bias": torch.arange(3.0)})
    save_checkpoint(Path("layer.pth"), layer, {"type": "Any"})
    saved = load("layer.pth")["probe"]
    assert (saved["digest"], saved["weights"]) == ("560a06a4bb2b9066eeec28ef6cc38800", 6)
