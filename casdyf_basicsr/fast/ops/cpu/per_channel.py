"""BatchNorm and PReLU, in lanes."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from ....utils.first_order import first_order_only
from ..layout import map_of, pixels_of
from .lanes import lanes_of, new_map, tiled


class Normalise(torch.autograd.Function):
    """The BatchNorm `norm` as in training, and then LeakyReLU if `leaky`."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, norm: Any, leaky: bool) -> Tensor:
        lanes = lanes_of(x)
        channels = x.shape[1]
        count = lanes.numel() // channels
        means, variances = (each.view(-1, channels) for each in torch.batch_norm_update_stats(lanes, None, None, 0))
        mean = means.mean(0)  # a channel has several columns, so its variance is that within them plus that between
        variance = variances.add_(means.sub_(mean).square_()).mean(0)
        norm.running_mean.lerp_(mean, norm.momentum)
        norm.running_var.lerp_(variance * (count / (count - 1)), norm.momentum)
        norm.num_batches_tracked.add_(1)

        inverse = variance.add_(norm.eps).rsqrt_()
        scale = weight * inverse
        rows = tiled(torch.stack([mean, inverse, scale, bias.addcmul(mean, scale, value=-1)]), lanes)
        out = new_map(x)
        torch.addcmul(rows[3], lanes, rows[2], out=lanes_of(out))
        ctx.save_for_backward(lanes, rows, F.leaky_relu_(out) if leaky else None)
        return out

    @staticmethod
    @first_order_only
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        lanes, rows, activated = ctx.saved_tensors
        mean, inverse, scale, _ = rows
        grad_x = new_map(grad)
        grads = lanes_of(grad)
        total = lanes_of(grad_x)
        if activated is not None:
            grads = torch.ops.aten.leaky_relu_backward.grad_input(
                grads, lanes_of(activated), 0.01, True, grad_input=total
            )
        sums = _column_sums(grads, lanes, mean, inverse, grad.shape[1])
        # The gradient is grads · scale, less what the batch's mean and variance take back, which is linear in x.
        slope, offset = tiled(sums, lanes) * (scale * (grad.shape[1] / -lanes.numel()))
        slope = slope * inverse
        torch.addcmul(offset.addcmul(mean, slope, value=-1), grads, scale, out=total).addcmul_(lanes, slope)
        return grad_x, *sums, None, None


class PReLU(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, slopes: Tensor) -> Tensor:
        lanes = lanes_of(x)
        slopes = tiled(slopes, lanes)
        ctx.save_for_backward(lanes, slopes)
        out = map_of(F.prelu(lanes, slopes).view(pixels_of(x).shape))
        return out.detach()  # as a view, it could not be changed in place

    @staticmethod
    @first_order_only
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor]:
        lanes, slopes = ctx.saved_tensors
        grads = lanes_of(grad)
        grad_x = new_map(grad)
        total = torch.clamp_max(lanes, 0, out=lanes_of(grad_x))
        grad_slopes = _column_sums(grads, total, torch.zeros_like(slopes), torch.ones_like(slopes), grad.shape[1])[0]
        torch.ops.aten.threshold_backward.grad_input(grads, lanes, 0, grad_input=total).lerp_(grads, slopes)
        return grad_x, grad_slopes


def _column_sums(grads: Tensor, lanes: Tensor, centre: Tensor, scale: Tensor, channels: int) -> Tensor:
    """Return each channel's sums of `grads · (lanes − centre) · scale` and of `grads`, in one pass."""
    _, *sums = torch.ops.aten.native_batch_norm_backward.default(
        grads, lanes, None, None, None, centre, scale, True, 0, [False, True, True]
    )
    return torch.stack(sums).view(2, -1, channels).sum(1)
