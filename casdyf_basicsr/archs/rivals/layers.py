"""Layers that several rivals have in common."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def conv(inputs: int, outputs: int, side: int = 3, **options: Any) -> nn.Conv2d:
    """Return a convolution that is padded to keep the size."""
    return nn.Conv2d(inputs, outputs, side, padding=side // 2, **options)


def reflecting(inputs: int, outputs: int, side: int = 3, **options: Any) -> nn.Conv2d:
    return conv(inputs, outputs, side, padding_mode="reflect", **options)


def mlp(inputs: int, hidden: int, outputs: int, *then: nn.Module, bias: bool = True) -> nn.Sequential:
    """Return two 1×1 convolutions around a ReLU."""
    return nn.Sequential(conv(inputs, hidden, 1, bias=bias), nn.ReLU(True), conv(hidden, outputs, 1, bias=bias), *then)


def start_small(module: nn.Module, gain: float) -> None:
    """Give its convolutions Xavier's initialisation, times `gain`."""
    for layer in module.modules():
        if isinstance(layer, nn.Conv2d) and layer.bias is not None:
            nn.init.xavier_normal_(layer.weight, gain)
            nn.init.zeros_(layer.bias)


def mean_and_max(x: Tensor) -> Tensor:
    """Summarise the channels in two, for spatial attention."""
    return torch.cat([x.mean(1, keepdim=True), x.amax(1, keepdim=True)], 1)


class SelectiveUp(nn.Module):
    """Upsamples by 2, and blends that with the skip connection, channel by channel (SK fusion)."""

    def __init__(self, channels: int, residual: bool) -> None:
        super().__init__()
        hidden = max(channels // 8, 4)
        self.residual = residual
        self.expand = conv(2 * channels, 4 * channels, 1)
        self.skip = conv(channels, channels, 1)
        self.choice = mlp(channels, hidden, 2 * channels, bias=False)

    def forward(self, x: Tensor, skip: Tensor) -> Tensor:
        x = F.pixel_shuffle(self.expand(x), 2)
        skip = self.skip(skip)
        shares = self.choice((x + skip).mean((2, 3), keepdim=True)).unflatten(1, (2, -1)).softmax(1)
        blend = shares[:, 0] * x + shares[:, 1] * skip
        return x + blend if self.residual else blend


class SelectiveFusion(nn.Module):
    """Blends several feature maps, channel by channel (MIRNet's SKFF)."""

    def __init__(self, channels: int, count: int) -> None:
        super().__init__()
        hidden = max(channels // 8, 4)
        self.squeeze = nn.Sequential(conv(channels, hidden, 1, bias=False), nn.PReLU())
        self.choices = nn.ModuleList(conv(hidden, channels, 1, bias=False) for _ in range(count))

    def forward(self, maps: Sequence[Tensor]) -> Tensor:
        stacked = torch.stack(list(maps))
        summary = self.squeeze(stacked.sum(0).mean((2, 3), keepdim=True))
        return (stacked * torch.stack([choice(summary) for choice in self.choices]).softmax(0)).sum(0)
