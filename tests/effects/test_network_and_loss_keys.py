"""Every setting of our networks and losses changes what they compute."""

import inspect

import pytest
import torch
from option_walk import choices_of
from torchvision import models
from torchvision.models import vgg

from casdyf_basicsr import names
from casdyf_basicsr.weights import build_network

# Another value for each setting that is no switch, choice or plain number.
VALUES = {
    "refiner": "rb",
    "branching": "conv",
    "rows": 2,
    "dilations": [1, 2, 3],
    "layer_weights": {"relu1_1": 1},
    "vgg_type": "vgg16",
    "win_size": 7,
    "boldness": 0.9,
}
# Small networks, where the default is slow.
SMALL = {"CasDyFNet": {"width": 8}, "FSNet": {"blocks": 4}, "ConvIR": {"size": "S"}}
SETTINGS = [
    (name, key)
    for name, kind in names.networks().items()
    if kind.contract.settings
    for key in kind.contract.settings.model_fields
]
ARGUMENTS = [(kind, key) for kind in names.losses() for key in inspect.signature(kind).parameters]


def other_value(key, current, choices):
    if key in VALUES:
        return VALUES[key]
    if choices := [choice for choice in choices if choice != current]:
        return choices[0]
    return not current if isinstance(current, bool) else 2 * current or 1


def framed_noise(side):
    """A hazy picture with a black frame and chroma noise, and its clear image."""
    clear = torch.rand(2, 3, side, side, generator=torch.Generator().manual_seed(0))
    hazy = 0.7 + 0.05 * clear
    hazy[..., : side // 9, :] = 0
    return hazy, clear


def shapes_of(section):
    return [tensor.shape for tensor in build_network(section).state_dict().values()]


@torch.no_grad()
def result_of(section):
    torch.manual_seed(0)
    network = build_network(section).eval()
    for parameter in network.parameters():  # some start at zero, which would hide a setting
        parameter += 0.02 * torch.randn_like(parameter)
    return network(framed_noise(400 if section["type"] == "PhotoNet" else 256)[0][:1])


@pytest.mark.slow
@pytest.mark.parametrize(("name", "key"), SETTINGS)
def test_a_networks_setting_changes_its_tensors_or_its_result(name, key):
    field = names.networks()[name].contract.settings.model_fields[key]
    section = {"type": name, **SMALL.get(name, {})}
    changed = section | {key: other_value(key, section.get(key, field.default), choices_of(field))}
    assert shapes_of(section) != shapes_of(changed) or not torch.equal(result_of(section), result_of(changed))


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "key"), ARGUMENTS, ids=lambda x: getattr(x, "__name__", x))
def test_an_argument_of_a_loss_changes_its_value(kind, key, monkeypatch):
    for name in ("vgg16", "vgg19"):  # untrained, since tests download nothing
        for module in (models, vgg):
            monkeypatch.setattr(module, name, lambda *_, name=name, **__: features_alone(name))
    hazy, clear = framed_noise(176 if "SSIM" in kind.__name__ else 64)
    inputs = {"hazy": hazy} if "hazy" in inspect.signature(kind.forward).parameters else {}

    def value(**arguments):
        torch.manual_seed(0)
        return kind(**arguments)((1.3 * clear - 0.3).square() * hazy, clear, **inputs)

    assert value() != value(**{key: other_value(key, inspect.signature(kind).parameters[key].default, [])})


def features_alone(name):
    network = torch.nn.Module()
    network.features = vgg.make_layers(vgg.cfgs[{"vgg16": "D", "vgg19": "E"}[name]])
    return network
