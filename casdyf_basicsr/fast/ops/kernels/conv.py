"""Launchers and gradients for the fused convolution."""

from typing import Any

import torch
from torch import Tensor

from ....utils.first_order import first_order_only
from ....utils.precision import convolves_in_tf32
from ..backend import guarded
from ..casting import computing_dtype
from ..layout import dense
from . import conv_kernels
from .fallbacks import conv_gradients, or_else
from .layout import new_map, tile_side, tiles, vector_width

# A weight's gradient is small and its sum long, so the sum is cut up until about this many programs share it.
_GRADIENT_PROGRAMS = 528


def fused_conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    dilation: int,
    before: str | None,
    slopes: Tensor | None,
    residual: Tensor | None,
) -> Tensor:
    x = x.to(computing_dtype(x))
    return _Conv.apply(x, weight, bias, slopes, residual, dilation, before, torch.is_grad_enabled())


class _Conv(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        slopes: Tensor | None,
        residual: Tensor | None,
        dilation: int,
        before: str | None,
        needs_grad: bool,
    ) -> Tensor:
        ctx.dilation = dilation
        ctx.before = before
        ctx.adds_input = residual is x
        x = dense(x)
        before_prelu = new_map(x, weight.shape[-4]) if slopes is not None and needs_grad else None
        ctx.save_for_backward(x, weight, slopes, before_prelu)
        return _convolve(x, weight, dilation, before, residual, bias=bias, slopes=slopes, before_prelu=before_prelu)

    @staticmethod
    @first_order_only
    @or_else(conv_gradients)
    def backward(ctx: Any, saved: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, slopes, before_prelu = saved
        needs_x, needs_weight, needs_bias, _, needs_residual = ctx.needs_input_grad[:5]
        grad = grad_out = dense(grad_out)
        grad_x = grad_weight = grad_bias = grad_slopes = None
        if slopes is not None:
            grad, grad_slopes = _prelu_gradient(grad_out, before_prelu, slopes)
        if needs_x:
            # A negative dilation mirrors the taps.
            skipped = grad_out if ctx.adds_input else None
            activated = x if ctx.before else None
            grad_x = _convolve(grad, weight.transpose(-4, -3), -ctx.dilation, ctx.before, skipped, activated=activated)
        if needs_weight or needs_bias:
            grad_weight, grad_bias = _weight_gradient(x, grad, weight, ctx.dilation, ctx.before)
        grad_residual = grad_out if needs_residual and not ctx.adds_input else None
        return grad_x, grad_weight, grad_bias if needs_bias else None, grad_slopes, grad_residual, None, None, None


def _arguments(x: Tensor, outs: int, side: int, dilation: int, activation: str | None) -> dict[str, Any]:
    _, ins, height, width = x.shape
    if height * width * max(ins, outs) >= 2**31:  # the kernels index within an image in 32 bits
        raise torch.OutOfMemoryError(f"A {height}×{width} map of {max(ins, outs)} channels needs strips.")
    return {
        "pixels": height * width,
        "width": width,
        "in_vectors": ins // vector_width(ins),
        "out_vectors": outs // vector_width(outs),
        "dilation": dilation,
        "SIDE": side,
        "IN_VECTOR": vector_width(ins),
        "OUT_VECTOR": vector_width(outs),
        "ACTIVATION": activation,
        "PRECISION": "tf32x3" if x.dtype == torch.float32 and not convolves_in_tf32() else "tf32",
    }


def _convolve_tiling(depth: int, outs: int, itemsize: int) -> dict[str, int]:
    out_tile = tile_side(outs, 16, 128)
    return {
        "PIXELS": 64 if out_tile == 128 else 128,
        "OUTS": out_tile,
        "DEPTH": tile_side(depth, 32, 128 // itemsize),
        "num_warps": 4,
        "num_stages": 3 if depth > 128 else 1,
    }


def _gradient_tiling(depth: int, outs: int, itemsize: int) -> dict[str, int]:
    return {
        "PIXELS": 128 // itemsize,
        "OUTS": tile_side(outs, 16, 64),
        "DEPTH": tile_side(depth, 32, 128),
        "num_warps": 4,
        "num_stages": 3,
    }


def _convolve(
    x: Tensor,
    weight: Tensor,
    dilation: int,
    activation: str | None,
    residual: Tensor | None,
    *,
    bias: Tensor | None = None,
    slopes: Tensor | None = None,
    before_prelu: Tensor | None = None,
    activated: Tensor | None = None,
) -> Tensor:
    outs, ins, side, _ = weight.shape[-4:]
    taps_first = weight.movedim(-3, -1)
    packed = x.new_empty(taps_first.shape).copy_(taps_first)
    out = new_map(x, outs)
    arguments = _arguments(x, outs, side, dilation, activation)
    tiling = _convolve_tiling(side * side * ins, outs, x.dtype.itemsize)
    grid = (tiles(arguments["pixels"], tiling["PIXELS"]) * tiles(outs, tiling["OUTS"]), x.shape[0])
    residual = None if residual is None else dense(residual)
    guarded(conv_kernels.convolve[grid])(
        x,
        packed,
        bias,
        slopes,
        residual,
        activated,
        out,
        before_prelu,
        per_image=int(weight.ndim == 5),
        **arguments,
        **tiling,
    )
    return out


def _weight_gradient(
    x: Tensor, grad: Tensor, weight: Tensor, dilation: int, activation: str | None
) -> tuple[Tensor, Tensor]:
    outs, ins, side, _ = weight.shape[-4:]
    batch = x.shape[0]
    depth = side * side * ins
    arguments = _arguments(x, outs, side, dilation, activation)
    tiling = _gradient_tiling(depth, outs, x.dtype.itemsize)
    depth_tiles = tiles(depth, tiling["DEPTH"])
    out_tiles = tiles(outs, tiling["OUTS"])
    wanted_spans = max(_GRADIENT_PROGRAMS // (batch * depth_tiles * out_tiles), 1)
    span = tiles(arguments["pixels"], wanted_spans * tiling["PIXELS"]) * tiling["PIXELS"]
    spans = tiles(arguments["pixels"], span)
    sums = x.new_empty((batch, spans, depth + 1, outs), dtype=torch.float32)
    grid = ((depth_tiles + 1) * out_tiles, spans, batch)
    guarded(conv_kernels.weight_gradient[grid])(x, grad, sums, span=span, **arguments, **tiling)

    total = sums.sum(1 if weight.ndim == 5 else (0, 1))
    grad_weight = total[..., :-1, :].unflatten(-2, (side, side, ins)).movedim((-1, -2), (-4, -3))
    return grad_weight, total[:, -1].sum(0) if weight.ndim == 5 else total[-1]


def _prelu_gradient(grad: Tensor, before_prelu: Tensor, slopes: Tensor) -> tuple[Tensor, Tensor]:
    channels = grad.shape[1]
    pixels = grad.numel() // channels
    vector = vector_width(channels)
    channel_tile = tile_side(channels, 16, 8192)
    pixel_tile = 8192 // channel_tile
    out = new_map(grad, channels)
    sums = grad.new_empty((tiles(pixels, pixel_tile), channels), dtype=torch.float32)
    guarded(conv_kernels.prelu_gradient[(len(sums),)])(
        grad, before_prelu, slopes, out, sums, pixels, channels // vector, vector, pixel_tile, channel_tile, num_warps=8
    )
    return out, sums.sum(0)
