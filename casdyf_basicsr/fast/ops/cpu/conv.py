"""Convolutions and their gradients, each by the library call that is quickest for its shape."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from ....utils.first_order import first_order_only
from ..layout import block_diagonal, dense, join, map_of, pixels_of
from . import pointwise, winograd
from .lanes import VECTOR, channel_sums

# Up to this many input channels, multiplying by zeros is quicker than a grouped convolution.
_DENSE_POINTWISE = 256
_DENSE_SPATIAL = 32
# From this many products for each value that is transformed, Winograd's way is the quicker.
_WINOGRAD_FORWARD = 40
_WINOGRAD_BACKWARD = 10
_PIECE_VALUES = 2**17


def convolve(
    parts: Sequence[Tensor], weight: Tensor, bias: Tensor, dilation: int, groups: int, residual: Tensor | None
) -> Tensor:
    side = weight.shape[-1]
    if groups > 1 and weight.shape[1] * groups <= (_DENSE_POINTWISE if side == 1 else _DENSE_SPATIAL):
        weight = block_diagonal(weight, groups, len(parts))
        groups = 1
    spare = -len(bias) % VECTOR if groups == 1 and len(bias) > 1 else 0
    if spare and weight.ndim == 4 and residual is None and not torch.is_grad_enabled():
        # Storing part of a register is slow, and the next step copies the result anyway.
        filled = F.pad(weight, (0, 0, 0, 0, 0, 0, 0, spare)), F.pad(bias, (0, spare))
        return convolve(parts, *filled, dilation, 1, None)[:, :-spare]
    if side == groups == 1:
        return pointwise.convolve(parts, weight.reshape(-1, *weight.shape[-4:-2]), bias, residual)
    return _Convolution.apply(dense(join(parts, groups)), weight, bias, residual, dilation, groups)


def groups_at_a_time(x: Tensor, groups: int) -> int:
    """Return as many groups as fill a register, or all of them if the input is too small to repay more calls."""
    together = max(VECTOR * groups // x.shape[1], 1)
    return together if x.numel() // groups * together >= _PIECE_VALUES else groups + -groups % together


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, residual: Tensor | None, dilation: int, groups: int
    ) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.dilation = dilation
        ctx.groups = groups
        if _is_wide(weight, groups, _WINOGRAD_FORWARD):
            out = winograd.convolve(x, weight, bias, dilation)
        else:
            out = dense(F.conv2d(x, weight, bias, 1, dilation * (weight.shape[-1] // 2), dilation, groups))
        return out if residual is None else out.add_(residual)

    @staticmethod
    @first_order_only
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        grad = dense(grad)
        dilation = ctx.dilation
        groups = ctx.groups
        for_x, for_weight, for_bias, for_residual = ctx.needs_input_grad[:4]
        if for_weight and _is_wide(weight, groups, _WINOGRAD_BACKWARD):
            grad_x, grad_weight = winograd.gradients(x, grad, weight, dilation)
        elif for_weight and dilation > 1:  # oneDNN's weight gradient is quick only without dilation
            grad_x, _ = _gradients(x, grad, weight, dilation, groups, for_x, False)
            _, grad_weight = _gradients(_phases(x, dilation), _phases(grad, dilation), weight, 1, groups, False, True)
        else:
            grad_x, grad_weight = _gradients(x, grad, weight, dilation, groups, for_x, for_weight)
        return grad_x, grad_weight, channel_sums(grad) if for_bias else None, grad if for_residual else None, None, None


def _is_wide(weight: Tensor, groups: int, products: int) -> bool:
    outs, ins, *sides = weight.shape
    return groups == 1 and sides == [3, 3] and ins * outs >= products * (ins + outs)


def _gradients(x: Tensor, grad: Tensor, weight: Tensor, dilation: int, groups: int, *wanted: bool) -> Any:
    """PyTorch's own, of `x` and of `weight`."""
    padding = dilation * (weight.shape[-1] // 2)
    return torch.ops.aten.convolution_backward.default(
        grad, x, weight, None, [1, 1], [padding] * 2, [dilation] * 2, False, [0, 0], groups, [*wanted, False]
    )[:2]


def _phases(x: Tensor, step: int) -> Tensor:
    """Every `step`-th row and column as an image of its own. On those, a dilated convolution is an ordinary one."""
    batch, channels, height, width = x.shape
    pixels = F.pad(pixels_of(x), (0, 0, 0, -width % step, 0, -height % step))
    rows = pixels.shape[1] // step
    columns = pixels.shape[2] // step
    phases = pixels.view(batch, rows, step, columns, step, channels).permute(0, 2, 4, 1, 3, 5)
    return map_of(phases.reshape(-1, rows, columns, channels))
