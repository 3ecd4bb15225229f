"""1×1 convolutions, as matrix products."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from ....utils.first_order import first_order_only
from ..layout import dense, pixels_of
from .lanes import channel_sums, new_map

_CHUNK_PIXELS = 2048  # at most, so that a chunk stays in one core's cache
_HIDDEN_VALUES = 2**18  # for each thread


def convolve(parts: Sequence[Tensor], matrices: Tensor, bias: Tensor, residual: Tensor | None) -> Tensor:
    """Convolve feature maps as if concatenated. `matrices` holds one for all images, or one for each."""
    return _Pointwise.apply(matrices, bias, residual, *map(dense, parts))


def mlp(
    parts: Sequence[Tensor],
    expand: tuple[Tensor, Tensor],
    project: tuple[Tensor, Tensor],
    activation: str,
    residual: Tensor | None,
) -> Tensor:
    """Two convolutions around an activation, a few pixels at a time, so that what is between stays in the cache.

    `expand` and `project` are each a weight and a bias. A 5-D weight in `expand` holds one for each image.
    """
    narrow = project[0].flatten(1).T.contiguous()
    widen = expand[0].flatten(-3).mT.contiguous().expand(len(parts[0]), -1, -1)
    pixels = _HIDDEN_VALUES * torch.get_num_threads() // len(narrow) + 1
    out = new_map(parts[0], narrow.shape[1])
    maps = [pixels_of(dense(x)).flatten(1, 2) for x in (out, out.zero_() if residual is None else residual, *parts)]
    for matrix, *image in zip(widen, *maps, strict=True):
        first, *others = matrix.split([part.shape[1] for part in parts])
        for target, base, x, *rest in zip(*(rows.split(pixels) for rows in image), strict=True):
            hidden = torch.addmm(expand[1], x, first)
            for rows, own in zip(rest, others, strict=True):
                hidden.addmm_(rows, own)
            hidden = F.gelu(hidden) if activation == "gelu" else F.leaky_relu_(hidden)
            torch.add(base, project[1], out=target).addmm_(hidden, narrow)
    return out


class _Pointwise(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, matrices: Tensor, bias: Tensor, residual: Tensor | None, *parts: Tensor) -> Tensor:
        ctx.save_for_backward(matrices, *parts)
        (first, own), *others = zip(parts, matrices.split([part.shape[1] for part in parts], 2), strict=True)
        out = _times(first, own, bias)
        for part, own in others:
            _rows(out, len(own)).baddbmm_(_rows(part, len(own)), own.mT)
        return out if residual is None else out.add_(residual)

    @staticmethod
    @first_order_only
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        matrices, *parts = ctx.saved_tensors
        grad = dense(grad)
        for_matrices, for_bias, for_residual, *for_parts = ctx.needs_input_grad
        owns = matrices.split([part.shape[1] for part in parts], 2)
        grad_matrices = None
        if for_matrices:
            rows = _rows(grad, len(matrices))
            grad_matrices = torch.cat([_matrix_gradient(_rows(x, len(rows)), rows) for x in parts], 2)
        grad_parts = [_times(grad, own.mT) if wanted else None for own, wanted in zip(owns, for_parts, strict=True)]
        return grad_matrices, channel_sums(grad) if for_bias else None, grad if for_residual else None, *grad_parts


def _times(x: Tensor, matrices: Tensor, bias: Tensor | None = None) -> Tensor:
    """Each pixel of `x` times its image's matrix."""
    count, outs, ins = matrices.shape
    # With few outputs oneDNN is up to four times as quick as BLAS, but on one thread `conv2d` doesn't choose it.
    if count == 1 and min(outs, ins) > 1 and x.dtype == torch.float32 and torch.backends.mkldnn.is_available():
        return dense(torch.mkldnn_convolution(x, matrices[0, :, :, None, None], bias, (0, 0), (1, 1), (1, 1), 1))
    out = new_map(x, outs)
    if bias is None:
        torch.bmm(_rows(x, count), matrices.mT, out=_rows(out, count))
    else:
        pixels_of(out).flatten(2).copy_(bias.repeat(x.shape[3]))
        _rows(out, count).baddbmm_(_rows(x, count), matrices.mT)
    return out


def _rows(x: Tensor, count: int) -> Tensor:
    return pixels_of(x).view(count, -1, x.shape[1])


def _matrix_gradient(rows: Tensor, grads: Tensor) -> Tensor:
    """From B×pixels×ins and B×pixels×outs to B×outs×ins."""
    count, pixels, ins = rows.shape
    outs = grads.shape[2]
    if outs > ins:  # BLAS vectorises along the second factor
        return _matrix_gradient(grads, rows).mT
    chunks = count * math.gcd(pixels, 1 << (pixels // _CHUNK_PIXELS).bit_length())
    return torch.bmm(grads.view(chunks, -1, outs).mT, rows.view(chunks, -1, ins)).view(count, -1, outs, ins).sum(1)
