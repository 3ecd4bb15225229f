"""Fused operations on channels-last feature maps. Each runs the implementation that `backend` chooses."""

from collections.abc import Callable, Sequence
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..strips import strips_of
from . import cpu, generic
from .backend import backend_for, falls_back
from .generic import is_ordinary_norm
from .layout import block_diagonal, join, map_of, per_channel, pixels_of, plus

Activation = Literal["gelu", "lrelu"]
_FEWEST_MLP_OUTPUTS = 16  # BLAS is slow on fewer


@falls_back
def conv(
    x: Tensor | Sequence[Tensor],
    weight: Tensor,
    bias: Tensor,
    *,
    dilation: int = 1,
    groups: int = 1,
    before: Activation | None = None,
    slopes: Tensor | None = None,
    residual: Tensor | None = None,
) -> Tensor:
    """Return `residual + prelu(conv(before(x)), slopes)`, with zero padding that keeps the size.

    Several feature maps are concatenated by group. A 5-D `weight` holds a dense 1×1 weight for each image.
    `slopes` holds one PReLU slope for each group.
    """
    parts = [x] if isinstance(x, Tensor) else list(x)
    backend = backend_for(parts[0])
    if backend == "cpu":
        parts = [activate(part, before) for part in parts]
        if slopes is None:
            return cpu.convolve(parts, weight, bias, dilation, groups, residual)
        out = cpu.convolve(parts, weight, bias, dilation, groups, None)
        return plus(cpu.PReLU.apply(out, per_channel(slopes.to(out.dtype), len(bias))), residual)
    if backend == "triton":
        from .kernels.conv import fused_conv

        dense = block_diagonal(weight, groups, len(parts)) if groups > 1 else weight
        joined = join(parts)
        channel_slopes = None if slopes is None else per_channel(slopes, len(bias))
        return fused_conv(joined, dense, bias, dilation, before, channel_slopes, residual)
    return generic.conv(
        x, weight, bias, dilation=dilation, groups=groups, before=before, slopes=slopes, residual=residual
    )


def groups_at_a_time(x: Tensor, groups: int) -> int:
    """Return how many groups a chain of grouped convolutions is quickest on. Empty ones make up the last piece."""
    return cpu.groups_at_a_time(x, groups) if backend_for(x) == "cpu" else groups


def fuses_mlp(x: Tensor, outs: int) -> bool:
    """Return whether `cpu.mlp` is quicker than its two convolutions. It has no gradient."""
    return backend_for(x) == "cpu" and not torch.is_grad_enabled() and outs >= _FEWEST_MLP_OUTPUTS


def activate(x: Tensor, kind: Activation | None) -> Tensor:
    if kind == "gelu" and backend_for(x) == "cpu":  # a CPU has a quicker GELU for contiguous tensors
        return map_of(F.gelu(pixels_of(x)))
    return generic.activate(x, kind)


@falls_back
def filter_reflect(x: Tensor, kernels: Tensor, bias: Tensor | None = None) -> Tensor:
    """Correlate N×C×H×W `x`, padded by reflection, with N×C×9 `kernels`, or with 1×C×9 that all images share."""
    backend = backend_for(x)
    if backend == "triton":
        from .kernels.filtering import Filter

        return Filter.apply(x, kernels.expand(len(x), -1, -1), bias)
    if backend == "cpu":
        return cpu.filter_images(x, kernels.to(x.dtype), bias)
    return generic.filter_reflect(x, kernels, bias)


@falls_back
def split_bands(x: Tensor, kernels: Tensor, low_norm: nn.Module, high_norm: nn.Module) -> tuple[Tensor, Tensor]:
    """Return `lrelu(low_norm(Y))` and `lrelu(high_norm(x − Y))`, where Y is the filtered `x`."""
    backend = backend_for(x)
    if backend == "triton":
        from .kernels.filtering import fused_split_bands, fuses

        if fuses(low_norm, high_norm):
            return fused_split_bands(x, kernels, low_norm, high_norm)
    elif x.dtype == torch.float16:
        kernels = generic.InFloat16Steps.apply(kernels)
    elif backend == "cpu" and all(is_ordinary_norm(norm) and not norm.training for norm in (low_norm, high_norm)):
        return cpu.fixed_bands(x, kernels.to(x.dtype), low_norm, high_norm)
    low = filter_reflect(x, kernels)
    high = x - low
    return normalise(low, low_norm, leaky=True), normalise(high, high_norm, leaky=True)


def normalise(x: Tensor, norm: nn.Module, leaky: bool = False) -> Tensor:
    """Return the BatchNorm `norm(x)`, after LeakyReLU if `leaky`."""
    if backend_for(x) == "cpu" and norm.training and is_ordinary_norm(norm) and x[:, 0].numel() > 1:
        return cpu.Normalise.apply(x, norm.weight, norm.bias, norm, leaky)
    return F.leaky_relu_(norm(x)) if leaky else norm(x)


def mean(x: Tensor, of: Callable[[Tensor], Tensor] = lambda strip: strip) -> Tensor:
    """Return the N×C average of `of(x)` over height and width, in float32 or better. `of` works pixel by pixel."""
    strips = strips_of(x)
    first = next(strips)
    if first.shape[2] == x.shape[2]:
        return _mean(of(first))
    total = _mean(of(first)) * first.shape[2]
    for strip in strips:
        total = total + _mean(of(strip)) * strip.shape[2]
    return total / x.shape[2]


def _mean(x: Tensor) -> Tensor:
    return cpu.Mean.apply(x) if backend_for(x) == "cpu" else generic.Mean.apply(x)
