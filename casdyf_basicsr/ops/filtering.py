"""The dynamic filter: one 3×3 kernel for each image and channel, with reflect padding."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .backend import wants_kernels
from .conv import conv_per_image


def filter_reflect(x: Tensor, kernels: Tensor, bias: Tensor | None = None) -> Tensor:
    """Correlate N×C×H×W `x` with N×C×9 `kernels`."""
    if wants_kernels(x):
        from .kernels.filtering import Filter

        return Filter.apply(x, kernels, bias)
    weights = kernels.to(x.dtype).unflatten(2, (1, 3, 3))
    return conv_per_image(F.pad(x, (1, 1, 1, 1), mode="reflect"), weights, bias, groups=x.shape[1])


def split_bands(
    x: Tensor, kernels: Tensor, low_norm: nn.BatchNorm2d, high_norm: nn.BatchNorm2d
) -> tuple[Tensor, Tensor]:
    """`lrelu(low_norm(Y))` and `lrelu(high_norm(x − Y))`, where Y is the filtered `x`."""
    if wants_kernels(x):
        from .kernels.filtering import fused_split_bands

        return fused_split_bands(x, kernels, low_norm, high_norm)
    low = filter_reflect(x, _in_float16_steps(kernels) if x.dtype == torch.float16 else kernels)
    return F.leaky_relu_(low_norm(low)), F.leaky_relu_(high_norm(x - low))


def _in_float16_steps(kernels: Tensor) -> Tensor:
    """Rounded so that each still sums to 1. Otherwise brightness leaks into x − Y, and BatchNorm magnifies it."""
    totals = kernels.detach().cumsum(2).mul_(2**11).round_().div_(2**11)
    return F.pad(totals, (1, 0)).diff() + (kernels - kernels.detach())
