"""The dynamic filter as one depthwise convolution, over a copy with the batch folded into the channels."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from ..layout import map_of, pixels_of


def filter_images(x: Tensor, kernels: Tensor, bias: Tensor | None) -> Tensor:
    return _filtered(_FoldAndReflect.apply(x), kernels, bias, len(x))


def fixed_bands(x: Tensor, kernels: Tensor, low_norm: Any, high_norm: Any) -> tuple[Tensor, Tensor]:
    """Both bands in eval mode, where each is one filter: BatchNorm is a scale and a shift, and x is a centre tap."""
    padded = _FoldAndReflect.apply(x)
    complement = -kernels
    complement[..., 4] += 1

    def band(kernels: Tensor, norm: Any) -> Tensor:
        scale = norm.weight * torch.rsqrt(norm.running_var + norm.eps)
        return F.leaky_relu_(_filtered(padded, kernels * scale[:, None], norm.bias - norm.running_mean * scale, len(x)))

    return band(kernels, low_norm), band(complement, high_norm)


def _filtered(padded: Tensor, kernels: Tensor, bias: Tensor | None, batch: int) -> Tensor:
    weight = kernels.expand(batch, -1, -1).reshape(-1, 1, 3, 3)
    out = F.conv2d(padded, weight, None if bias is None else torch.cat([bias] * batch), groups=len(weight))
    return out if batch == 1 else _Unfold.apply(out, batch)


class _FoldAndReflect(torch.autograd.Function):
    """From N×C×H×W to one image of N·C channels with a reflected border, in one copy."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.batch, channels, height, width = x.shape
        padded = x.new_empty(height + 2, width + 2, ctx.batch, channels)
        padded[1:-1, 1:-1] = x.permute(2, 3, 0, 1)
        for lines in (padded, padded.transpose(0, 1)):
            lines[0], lines[-1] = lines[2], lines[-3]
        return map_of(padded.flatten(2)[None])

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        # The gradient is the convolution's, made for this step alone, so its border can be folded in where it lies.
        padded = pixels_of(grad)[0].unflatten(2, (ctx.batch, -1))
        for lines in (padded, padded.transpose(0, 1)):
            lines[2].add_(lines[0])
            lines[-3].add_(lines[-1])
        return padded[1:-1, 1:-1].permute(2, 3, 0, 1).contiguous(memory_format=torch.channels_last)


class _Unfold(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, folded: Tensor, batch: int) -> Tensor:
        images = pixels_of(folded)[0].unflatten(2, (batch, -1)).permute(2, 3, 0, 1)
        return images.clone(memory_format=torch.channels_last)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return map_of(torch.cat(pixels_of(grad).split(1), 3)), None
