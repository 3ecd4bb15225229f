"""Convolutions on a CPU, steered around the cases in which PyTorch is slow on channels-last maps."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from .layout import block_diagonal, map_of, pixels_of

_VECTOR = 8  # floats in an AVX2 register
_WIDE = 20  # input channels from which a matrix product gives a weight's gradient more quickly
_CHUNK_PIXELS = 2048  # for each thread, which keeps a chunk in its cache


def convolve(x: Tensor, weight: Tensor, bias: Tensor, dilation: int, groups: int) -> Tensor:
    side, ins = weight.shape[-1], weight.shape[1]
    learning = torch.is_grad_enabled() and weight.requires_grad
    if learning and groups == 1 and side == 1:
        return map_of(F.linear(pixels_of(x), weight.flatten(1), bias))
    if learning and groups == 1 and ins >= _WIDE:
        return _WideConv.apply(x, weight, bias, dilation)
    if not learning and groups > 1 and ins in (2, 4) and len(weight) == groups * ins:
        return _in_whole_vectors(x, weight, bias, dilation)
    if learning and dilation > 1:
        phases = F.conv2d(_to_phases(x, dilation), weight, bias, 1, side // 2, 1, groups)
        return _from_phases(phases, dilation, x.shape)
    return F.conv2d(x, weight, bias, 1, dilation * (side // 2), dilation, groups)


def _in_whole_vectors(x: Tensor, weight: Tensor, bias: Tensor, dilation: int) -> Tensor:
    """Narrow groups, joined into groups that fill a register."""
    (channels, ins, side, _), spare = weight.shape, -len(weight) % _VECTOR
    blocks = F.pad(weight, (0, 0, 0, 0, 0, 0, 0, spare)).split(_VECTOR)
    wide = torch.cat([block_diagonal(block, _VECTOR // ins) for block in blocks])
    x, bias = F.pad(x, (0, 0, 0, 0, 0, spare)), F.pad(bias, (0, spare))
    return F.conv2d(x, wide, bias, 1, dilation * (side // 2), dilation, len(blocks))[:, :channels]


def _to_phases(x: Tensor, step: int) -> Tensor:
    """Every `step`-th row and column as an image of its own. On those, a dilated convolution is an ordinary one."""
    batch, channels, height, width = x.shape
    if height % step or width % step:
        x = F.pad(x, (0, -width % step, 0, -height % step))
    rows, columns = x.shape[2] // step, x.shape[3] // step
    phases = pixels_of(x).reshape(batch, rows, step, columns, step, channels).permute(0, 2, 4, 1, 3, 5)
    return map_of(phases.reshape(-1, rows, columns, channels))


def _from_phases(phases: Tensor, step: int, shape: torch.Size) -> Tensor:
    _, channels, rows, columns = phases.shape
    pixels = pixels_of(phases).reshape(-1, step, step, rows, columns, channels).permute(0, 3, 1, 4, 2, 5)
    return map_of(pixels.reshape(-1, rows * step, columns * step, channels)[:, : shape[2], : shape[3]].contiguous())


class _WideConv(torch.autograd.Function):
    """A dense convolution whose weight's gradient is a matrix product. oneDNN's own takes three times as long."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, dilation: int) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.dilation, ctx.padding = dilation, dilation * (weight.shape[-1] // 2)
        return F.conv2d(x, weight, bias, 1, ctx.padding, dilation)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        grad = grad.contiguous(memory_format=torch.channels_last)
        grad_x = grad_weight = None
        if ctx.needs_input_grad[0]:
            grad_x = F.conv2d(grad, weight.transpose(0, 1).flip(2, 3), None, 1, ctx.padding, ctx.dilation)
        if ctx.needs_input_grad[1]:
            grad_weight = _weight_gradient(x, grad, weight.shape[-1], ctx.dilation)
        return grad_x, grad_weight, pixels_of(grad).flatten(0, 2).sum(0), None


def _weight_gradient(x: Tensor, grad: Tensor, side: int, dilation: int) -> Tensor:
    """Rows of taps from `x`, times columns of taps from `grad`: each map is copied 3 times, not one of them 9."""
    (_, ins, height, width), outs, reach = x.shape, grad.shape[1], dilation * (side // 2)
    by_row = F.pad(pixels_of(x), (0, 0, 0, 0, reach, reach)).unfold(1, 2 * reach + 1, 1)[..., ::dilation].mT
    by_column = F.pad(pixels_of(grad), (0, 0, reach, reach)).unfold(2, 2 * reach + 1, 1)[..., ::dilation].mT
    rows = min(-(-_CHUNK_PIXELS * torch.get_num_threads() // width), height)
    total = x.new_zeros(side * ins, side * outs)
    for image, image_grad in zip(by_row, by_column, strict=True):
        for taps, grads in zip(image.split(rows), image_grad.split(rows), strict=True):
            total.addmm_(taps.reshape(-1, side * ins).T, grads.reshape(-1, side * outs))
    return total.view(side, ins, side, outs).flip(2).permute(3, 1, 0, 2)


class PReLU(torch.autograd.Function):
    """PyTorch's own gradient is not vectorised."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, slopes: Tensor) -> Tensor:
        ctx.save_for_backward(x, slopes)
        return F.prelu(x, slopes)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor]:
        x, slopes = ctx.saved_tensors
        positive = torch.ops.aten.threshold_backward(grad, x, 0)
        negative = grad - positive
        return positive.addcmul(negative, slopes[:, None, None]), pixels_of(negative * x).flatten(0, 2).sum(0)
