"""Tiny networks, made of the kinds of layer that a training step can get wrong."""

import warnings

import torch
from torch import nn
from torch.nn.utils import parametrizations

WIDTH = 4


def conv(bias=True):
    return nn.Conv2d(WIDTH, WIDTH, 3, padding=1, bias=bias)


class UpdatedInPlace(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("centre", torch.zeros(WIDTH, 1, 1))
        self.register_buffer("calls", torch.zeros((), dtype=torch.long))

    def forward(self, x):
        if self.training:
            self.centre.lerp_(x.detach().mean((0, 2, 3))[:, None, None], 0.5)
            self.calls += 1
        return (x - self.centre) * (1 + 0.1 * self.calls)


class UpdatedByAssignment(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("spread", torch.ones(()))

    def forward(self, x):
        if self.training:
            self.spread = 0.5 * self.spread + 0.5 * x.detach().std()
        return x / self.spread


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = conv()
        self.second = conv()
        self.second.weight = self.first.weight

    def forward(self, x):
        return self.second(self.first(x).tanh())


class Branch(nn.Module):
    """Its parameters take part in this share of the training passes, as under stochastic depth."""

    def __init__(self, share):
        super().__init__()
        self.share = share
        self.conv = conv()

    def forward(self, x):
        is_used = torch.rand(()) < self.share if self.training else self.share > 0
        return x + self.conv(x) if is_used else x


def old_weight_norm():
    with warnings.catch_warnings(action="ignore"):  # deprecated, but many papers' code has it
        return nn.utils.weight_norm(conv())


LAYERS = {
    "batch_norm": lambda: nn.Sequential(conv(bias=False), nn.BatchNorm2d(WIDTH)),
    "cumulative_batch_norm": lambda: nn.Sequential(conv(bias=False), nn.BatchNorm2d(WIDTH, momentum=None)),
    "instance_norm": lambda: nn.Sequential(conv(bias=False), nn.InstanceNorm2d(WIDTH, track_running_stats=True)),
    "updated_in_place": UpdatedInPlace,
    "updated_by_assignment": UpdatedByAssignment,
    "spectral_norm": lambda: parametrizations.spectral_norm(conv()),
    "old_spectral_norm": lambda: nn.utils.spectral_norm(conv()),
    "weight_norm": lambda: parametrizations.weight_norm(conv()),
    "old_weight_norm": old_weight_norm,
    "tied": Tied,
    "dropout": lambda: nn.Dropout(0.3),
    "unused": lambda: Branch(share=0),
    "sometimes_used": lambda: Branch(share=0.5),
}


class DrawnNetwork(nn.Module):
    """A stack of `LAYERS`. It always starts with the same weights."""

    def __init__(self, layers):
        super().__init__()
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(len(layers))
            self.stem = nn.Conv2d(3, WIDTH, 3, padding=1)
            self.body = nn.Sequential(*(nn.Sequential(nn.Tanh(), LAYERS[name]()) for name in layers))
            self.head = nn.Conv2d(WIDTH, 3, 3, padding=1)

    def forward(self, x):
        return x + self.head(self.body(self.stem(x)).tanh())
