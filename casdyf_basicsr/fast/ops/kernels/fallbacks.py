"""The kernels' gradients by PyTorch's own operations, for a backward pass in which a kernel fails."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from ..backend import KernelError
from ..generic import conv, filter_reflect


def or_else(fallback: Callable[..., Any]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Decorate a `backward`. Both functions get the saved tensors, which `checkpoint` hands out only once."""

    def decorate(backward: Callable[..., Any]) -> Callable[..., Any]:
        def guarded(ctx: Any, *grads: Tensor) -> Any:
            saved = ctx.saved_tensors
            try:
                return backward(ctx, saved, *grads)
            except KernelError:
                return fallback(ctx, saved, *grads)

        return guarded

    return decorate


def conv_gradients(ctx: Any, saved: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
    x, weight, slopes, before_prelu = saved
    grad = grad_out
    grad_slopes = None
    if slopes is not None:
        grad, grad_slopes = _gradients(F.prelu, [before_prelu, slopes], [grad_out])
    inputs = [x, weight, weight.new_zeros(grad.shape[1])]
    grads = _gradients(lambda *own: conv(*own, dilation=ctx.dilation, before=ctx.before), inputs, [grad])
    return *grads, grad_slopes, grad_out if ctx.needs_input_grad[4] else None, None, None, None


def filter_gradients(ctx: Any, saved: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    x, taps = saved
    grad_x, grad_kernels, grad_bias = _gradients(filter_reflect, [x, taps.mT, taps.new_zeros(x.shape[1])], [grad])
    return grad_x, grad_kernels, grad_bias if ctx.needs_input_grad[2] else None


def band_gradients(ctx: Any, saved: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
    x, taps, norms = saved

    def bands(x: Tensor, kernels: Tensor, *affine: Tensor) -> list[Tensor]:
        low = filter_reflect(x, kernels)
        rows = [*norms[:4].clone(), *affine]  # the two bands' values alternate
        outputs = []
        for index, band in enumerate((low, x - low)):
            mean, variance, gain, bias = rows[index::2]
            outputs.append(F.leaky_relu(F.batch_norm(band, mean, variance, gain, bias, ctx.training, eps=ctx.eps)))
        return outputs

    return *_gradients(bands, [x, taps.mT, *norms[4:]], grads), None, None


def _gradients(function: Callable[..., Any], inputs: Sequence[Tensor], grads: Sequence[Tensor]) -> Any:
    inputs = [x.detach().float().requires_grad_() for x in inputs]
    with torch.enable_grad():
        outputs = function(*inputs)
    return torch.autograd.grad(outputs, inputs, [grad.float() for grad in grads])
