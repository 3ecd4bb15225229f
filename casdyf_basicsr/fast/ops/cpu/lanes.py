"""Viewing a feature map as a matrix with many pixels in each row.

PyTorch vectorises along the innermost axis, and a pixel's few channels don't fill a register. A row of pixels does.
"""

import math
from typing import Any

import torch
from torch import Tensor

from ..layout import map_of, pixels_of

VECTOR = 8  # floats in an AVX2 register
_ROW_VALUES = 1024


def lanes_of(x: Tensor) -> Tensor:
    """Return the matrix. It is a view if `x` is channels-last and has no gaps."""
    batch, channels, height, width = x.shape
    pixels = math.gcd(batch * height * width, 1 << (_ROW_VALUES // channels).bit_length())
    return pixels_of(x).reshape(-1, pixels * channels)


def tiled(values: Tensor, lanes: Tensor) -> Tensor:
    """Repeat one value for each channel along a row. `values` may be a stack of such vectors."""
    *stack, channels = values.shape
    return values.unsqueeze(-2).expand(*stack, lanes.shape[1] // channels, channels).contiguous().flatten(-2)


def new_map(like: Tensor, channels: int | None = None) -> Tensor:
    batch, own, height, width = like.shape
    shape = batch, channels or own, height, width
    return torch.empty(shape, dtype=like.dtype, device=like.device, memory_format=torch.channels_last)


def channel_sums(x: Tensor) -> Tensor:
    return lanes_of(x).sum(0).view(-1, x.shape[1]).sum(0)


class Mean(torch.autograd.Function):
    """The N×C average. Columns come first, so that the sum runs along whole rows. Its gradient is one row, repeated."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.shape = x.shape
        return pixels_of(x).sum(1).sum(1) / (x.shape[2] * x.shape[3])

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        _, _, height, width = ctx.shape
        row = (grad / (height * width))[:, None, None].expand(-1, 1, width, -1).contiguous()
        return map_of(row.expand(-1, height, -1, -1))
