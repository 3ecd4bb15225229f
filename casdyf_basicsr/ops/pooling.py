"""Averages over the whole image."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .strips import strips_of


def mean(x: Tensor, of: Callable[[Tensor], Tensor] = lambda strip: strip) -> Tensor:
    """The N×C average of `of(x)` over height and width, in float32 or better. `of` works pixel by pixel."""
    total, *others = (_sum(of(strip)) for strip in strips_of(x))
    return sum(others, total) / (x.shape[2] * x.shape[3])


def _sum(x: Tensor) -> Tensor:
    return _WideSum.apply(x) if x.dtype.itemsize == 2 else x.sum((2, 3))


class _WideSum(torch.autograd.Function):
    """PyTorch's own would build the gradient as a full map, only to cast it."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.shape, ctx.dtype = x.shape, x.dtype
        return x.sum((2, 3), dtype=torch.float32)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return grad.to(ctx.dtype)[:, :, None, None].expand(ctx.shape)
