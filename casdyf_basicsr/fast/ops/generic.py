"""The `generic` backend: PyTorch's own operations, in few calls that keep little for the backward pass."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ...utils.first_order import first_order_only
from .casting import cast_weight, computing_dtype
from .layout import block_diagonal, join, map_of, per_channel, pixels_of, plus


def conv(
    x: Tensor | Sequence[Tensor],
    weight: Tensor,
    bias: Tensor,
    *,
    dilation: int = 1,
    groups: int = 1,
    before: str | None = None,
    slopes: Tensor | None = None,
    residual: Tensor | None = None,
) -> Tensor:
    parts = [x] if isinstance(x, Tensor) else x
    dtype = computing_dtype(parts[0])
    parts = [part.to(dtype) for part in parts]
    weight = cast_weight(weight, dtype)
    bias = cast_weight(bias, dtype)
    slopes = None if slopes is None else cast_weight(slopes, dtype)
    if groups > 1 and weight.shape[-1] == 1:  # a narrow group fills no tensor core
        weight = block_diagonal(weight, groups, len(parts))
        groups = 1
    joined = activate(join(parts, groups), before)
    if dilation > 1 and dtype == torch.bfloat16 and joined.is_cpu and weight.requires_grad:
        # With channels-last tensors, oneDNN's AVX-512 kernel for this weight gradient gives wrong values or crashes.
        joined, weight = (each.clone(memory_format=torch.contiguous_format) for each in (joined, weight))
    if weight.ndim == 5:
        out = _per_image(joined, weight, bias)
    else:
        out = F.conv2d(joined, weight, bias, 1, dilation * (weight.shape[-1] // 2), dilation, groups)
    return plus(out if slopes is None else F.prelu(out, per_channel(slopes, len(bias))), residual)


def activate(x: Tensor, kind: str | None) -> Tensor:
    if kind == "gelu":
        return F.gelu(x)
    if kind == "lrelu":
        return _LeakyReLU.apply(x)
    return x


def filter_reflect(x: Tensor, kernels: Tensor, bias: Tensor | None = None) -> Tensor:
    bias = None if bias is None else bias.to(x.dtype)
    weight = kernels.to(x.dtype).reshape(-1, 1, 3, 3)
    if len(kernels) == 1:
        return F.conv2d(_Reflect.apply(x), weight, bias, groups=x.shape[1])
    out = _unfold_batch(F.conv2d(_Reflect.apply(_fold_batch(x)), weight, groups=len(weight)), len(x))
    return out if bias is None else out + bias[:, None, None]


def is_ordinary_norm(norm: nn.Module) -> bool:
    """Return False for synchronised BatchNorm, which no fused operation stands in for."""
    return type(norm) is nn.BatchNorm2d


def _per_image(x: Tensor, weights: Tensor, bias: Tensor) -> Tensor:
    pixels = pixels_of(x)
    out = torch.baddbmm(bias, pixels.flatten(1, 2), weights.flatten(2).mT)
    return map_of(out.unflatten(1, pixels.shape[1:3]))


def _fold_batch(x: Tensor) -> Tensor:
    """One channels-last image with N·C channels, so that one depthwise convolution serves the whole batch."""
    return map_of(x.permute(2, 3, 0, 1).contiguous().flatten(2)[None])


def _unfold_batch(x: Tensor, batch: int) -> Tensor:
    return map_of(pixels_of(x).reshape(*x.shape[2:], batch, -1).permute(2, 0, 1, 3).contiguous())


class _Reflect(torch.autograd.Function):
    """Reflect padding that stays channels-last on a GPU, and doesn't keep its input for the backward pass."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        return map_of(torch.ops.aten.reflection_pad3d(pixels_of(x), [0, 0, 1, 1, 1, 1]))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        # The gradient is the convolution's, made for this step alone, so its border can be folded in where it lies.
        pixels = pixels_of(grad)
        for axis in (1, 2):
            size = pixels.shape[axis]
            if size < 6:  # the two rows that take the borders meet or cross
                pixels.select(axis, 2).add_(pixels.select(axis, 0))
                pixels.select(axis, -3).add_(pixels.select(axis, -1))
            else:
                lines = pixels.movedim(axis, 0)
                lines[2 : size - 2 : size - 5].add_(lines[:: size - 1])
        return grad[:, :, 1:-1, 1:-1]


class InFloat16Steps(torch.autograd.Function):
    """Kernels rounded so that each still sums to 1. Else brightness leaks into x − Y, and BatchNorm magnifies it."""

    @staticmethod
    def forward(ctx: Any, kernels: Tensor) -> Tensor:
        # Beside 4096, float32 rounds the running totals to multiples of 2⁻¹¹, whose differences float16 holds exactly.
        return F.pad(kernels.float(), (1, 0)).cumsum(2).add_(4096).diff().half()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return grad


class _LeakyReLU(torch.autograd.Function):
    """Keeps its output for the backward pass, which the next layer keeps anyway, and not its input."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        out = F.leaky_relu(x)
        ctx.save_for_backward(out)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return torch.ops.aten.leaky_relu_backward(grad, *ctx.saved_tensors, 0.01, True)


class Mean(torch.autograd.Function):
    """The N×C average. PyTorch's own would build its gradient as a whole feature map, and not a channels-last one."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.shape = x.shape
        ctx.dtype = x.dtype
        return x.mean((2, 3), dtype=x.dtype if x.dtype == torch.float64 else torch.float32)

    @staticmethod
    @first_order_only
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        share = torch.div(grad, ctx.shape[2] * ctx.shape[3], out=torch.empty_like(grad, dtype=ctx.dtype))
        return share[:, :, None, None].expand(ctx.shape)
