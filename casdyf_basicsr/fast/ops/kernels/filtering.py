"""Launchers and gradients for the dynamic filter and its two bands."""

from typing import Any

import torch
from torch import Tensor

from ....utils.first_order import first_order_only
from ..backend import guarded
from ..generic import is_ordinary_norm
from ..layout import dense
from . import filter_kernels
from .fallbacks import band_gradients, filter_gradients, or_else
from .layout import new_map, tile_side, tiles, vector_width


def _tiling(channels: int) -> dict[str, int]:
    channel_tile = tile_side(channels, 16, 32)
    return {"PIXELS": 4096 // channel_tile, "CHANNELS": channel_tile, "num_warps": 4}


class _Launcher:
    """Runs the filter's kernels over one feature map."""

    def __init__(self, x: Tensor, taps: Tensor) -> None:
        self.x = x
        self.taps = taps
        batch, self.channels, height, width = x.shape
        self.count = batch * height * width
        tiling = _tiling(self.channels)
        vector = vector_width(self.channels)
        self.grid = (tiles(height * width, tiling["PIXELS"]), tiles(self.channels, tiling["CHANNELS"]), batch)
        self.sizes = {"height": height, "width": width, "vectors": self.channels // vector, "VECTOR": vector, **tiling}

    @classmethod
    def of(cls, x: Tensor, kernels: Tensor) -> "_Launcher":
        return cls(dense(x), kernels.float().transpose(1, 2).contiguous())

    def run(self, kernel: Any, *arguments: Tensor | float | None) -> None:
        guarded(kernel[self.grid])(self.x, self.taps, *arguments, **self.sizes)

    def new_map(self) -> Tensor:
        return new_map(self.x, self.channels)

    def new_sums(self, rows: int) -> Tensor:
        return self.x.new_empty((self.grid[2], self.grid[0], rows, self.channels), dtype=torch.float32)

    def through_filter(self, grad: Tensor, direct: Tensor | None) -> tuple[Tensor, Tensor]:
        grad_x = self.new_map()
        sums = self.new_sums(9)
        self.run(filter_kernels.filter_backward, grad, direct, grad_x, sums)
        return grad_x, sums.sum(1).transpose(1, 2)


class Filter(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, kernels: Tensor, bias: Tensor | None) -> Tensor:
        launcher = _Launcher.of(x, kernels)
        out = launcher.new_map()
        launcher.run(filter_kernels.filter_forward, bias, out)
        ctx.save_for_backward(launcher.x, launcher.taps)
        return out

    @staticmethod
    @first_order_only
    @or_else(filter_gradients)
    def backward(ctx: Any, saved: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        grad = dense(grad)
        grad_bias = grad.sum((0, 2, 3), dtype=torch.float32) if ctx.needs_input_grad[2] else None
        return *_Launcher(*saved).through_filter(grad, None), grad_bias


def fuses(low: Any, high: Any) -> bool:
    """Return whether the kernels do what these two layers would."""
    return (
        is_ordinary_norm(low)
        and is_ordinary_norm(high)
        and (low.training, low.eps, low.momentum) == (high.training, high.eps, high.momentum)
    )


def fused_split_bands(x: Tensor, kernels: Tensor, low: Any, high: Any) -> tuple[Tensor, Tensor]:
    return _SplitBands.apply(x, kernels, low.weight, high.weight, low.bias, high.bias, low, high)


class _SplitBands(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, kernels: Tensor, *gains_biases_norms: Any) -> tuple[Tensor, Tensor]:
        *affine, low, high = gains_biases_norms
        launcher = _Launcher.of(x, kernels)
        statistics = [low.running_mean, high.running_mean, low.running_var, high.running_var]
        if low.training:
            running = statistics
            sums = launcher.new_sums(4)
            launcher.run(filter_kernels.band_moments, sums)
            means, squares = (sums.sum((0, 1)) / launcher.count).split(2)
            variances = torch.addcmul(squares, means, means, value=-1).clamp_min_(0)
            statistics = [*means, *variances]
        norms = torch.stack([*statistics, *affine]).float()
        out_low = launcher.new_map()
        out_high = launcher.new_map()
        launcher.run(filter_kernels.bands_forward, norms, out_low, out_high, low.eps)
        if low.training:  # last, so that a failed launch leaves the layers as they were
            unbiased = variances * (launcher.count / (launcher.count - 1))
            torch._foreach_lerp_(running, [*means, *unbiased], low.momentum)
            torch._foreach_add_([low.num_batches_tracked, high.num_batches_tracked], 1)
        ctx.save_for_backward(launcher.x, launcher.taps, norms)
        ctx.eps = low.eps
        ctx.training = low.training
        return out_low, out_high

    @staticmethod
    @first_order_only
    @or_else(band_gradients)
    def backward(ctx: Any, saved: Any, grad_low: Tensor, grad_high: Tensor) -> tuple[Tensor | None, ...]:
        x, taps, norms = saved
        launcher = _Launcher(x, taps)
        inputs = (norms, dense(grad_low), dense(grad_high))
        sums = launcher.new_sums(4)
        launcher.run(filter_kernels.bands_backward, *inputs, sums, None, None, None, ctx.eps)
        grad_affine = sums.sum((0, 1))
        # Running statistics do not depend on the batch, so in eval mode nothing flows back through them.
        means = grad_affine * (1 / launcher.count if ctx.training else 0)
        grad_filtered = launcher.new_map()
        direct = launcher.new_map()
        launcher.run(filter_kernels.bands_backward, *inputs, None, means, grad_filtered, direct, ctx.eps)
        return *launcher.through_filter(grad_filtered, direct), *grad_affine, None, None
