"""Synchronised BatchNorm: statistics over the images of all ranks, so that dividing a batch keeps the recipe.

PyTorch's SyncBatchNorm runs on GPUs only. This one needs nothing but `all_reduce`, so gloo and NCCL run the same code.
"""

from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.modules.batchnorm import _BatchNorm

from ..utils import ranks
from ..utils.first_order import first_order_only


def convert_sync_batch_norm(network: nn.Module) -> None:
    """Synchronise the network's BatchNorm layers in place. Each keeps its tensors, hooks and mode."""
    for module in network.modules():
        if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d | nn.BatchNorm3d) and not isinstance(module, SyncNorm):
            kind: Any = type(module)
            module.__class__ = _synchronised(kind)


def has_sync_batch_norm(network: nn.Module) -> bool:
    """Return whether a training pass talks to the other ranks."""
    return any(isinstance(module, SyncNorm | nn.SyncBatchNorm) for module in network.modules())


@cache
def _synchronised(kind: Any) -> Any:
    return type(f"Sync{kind.__name__}", (kind, SyncNorm), {"unsynchronised": kind})


class SyncNorm(_BatchNorm):
    """In eval mode it is plain BatchNorm, so frozen layers and validation never wait for another rank."""

    def forward(self, x: Tensor) -> Tensor:
        return self._across_ranks(x) if self.training else super().forward(x)

    @torch.compiler.disable
    def _across_ranks(self: Any, x: Tensor) -> Tensor:
        self._check_input_dim(x)
        with torch.no_grad():
            mean, variance, count = _statistics(x)
            if self.track_running_stats:
                self.num_batches_tracked += 1
                weight = 1 / self.num_batches_tracked if self.momentum is None else self.momentum
                self.running_mean.lerp_(mean, weight)
                self.running_var.lerp_(variance * (count / (count - 1)), weight)
        return _Normalise.apply(x, self.weight, self.bias, mean, variance, count, self.eps)


def _statistics(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return each channel's mean, variance and number of values, over all ranks, in float32 at least."""
    exact = torch.promote_types(x.dtype, torch.float32)
    variance, mean = (value.double() for value in torch.var_mean(x.to(exact), _all_but_channels(x), correction=0))
    # In float64, since the variance comes back as a small difference of large squares.
    sums = torch.stack([torch.ones_like(mean), mean, variance + mean**2]) * (x.numel() // x.shape[1])
    ranks.sum_(sums)
    count = sums[0]
    mean = sums[1] / count
    square = sums[2] / count
    return mean.to(exact), (square - mean**2).clamp(min=0).to(exact), count.to(exact)


class _Normalise(torch.autograd.Function):
    """Only the input is kept for the backward pass, in its own precision and layout."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        gain: Tensor | None,
        bias: Tensor | None,
        mean: Tensor,
        variance: Tensor,
        count: Tensor,
        eps: float,
    ) -> Tensor:
        ctx.save_for_backward(x, gain, mean, (variance + eps).rsqrt(), count)
        return F.batch_norm(x, mean, variance, gain, bias, training=False, eps=eps)

    @staticmethod
    @first_order_only
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, gain, mean, scale, count = ctx.saved_tensors
        per_channel = (-1, *[1] * (x.dim() - 2))
        summed = _all_but_channels(x)
        standard = (x - mean.view(per_channel)).mul_(scale.view(per_channel))
        grad_gain = (standard * grad).sum(summed)
        grad_bias = grad.sum(summed, dtype=mean.dtype)

        # The input's gradient takes every rank's sums. The gain's and bias's are averaged later, like any other.
        means = torch.stack([grad_gain, grad_bias]) / count
        ranks.sum_(means)
        grad_x = standard.mul_(-means[0].view(per_channel)).sub_(means[1].view(per_channel)).add_(grad)
        grad_x *= (scale if gain is None else scale * gain).view(per_channel)
        grads = zip((grad_x.to(x.dtype), grad_gain, grad_bias), ctx.needs_input_grad, strict=False)
        return *(value if needed else None for value, needed in grads), None, None, None, None


def _all_but_channels(x: Tensor) -> list[int]:
    return [0, *range(2, x.dim())]
