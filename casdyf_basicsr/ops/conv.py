"""A size-keeping convolution, together with the element-wise steps around it."""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional as F

from .backend import wants_kernels

Activation = Literal["gelu", "lrelu"]


def conv(
    x: Tensor | Sequence[Tensor],
    weight: Tensor,
    bias: Tensor | None,
    *,
    dilation: int = 1,
    groups: int = 1,
    before: Activation | None = None,
    slopes: Tensor | None = None,
    residual: Tensor | None = None,
) -> Tensor:
    """`residual + prelu(conv(before(x)), slopes)`, with zero padding.

    Several maps as `x` are joined group by group. A 5-D `weight` holds one weight for each image.
    `slopes` holds one PReLU slope for each group.
    """
    parts = [x] if isinstance(x, Tensor) else list(x)
    if slopes is not None:
        slopes = slopes[:, None].expand(-1, weight.shape[-4] // groups).flatten()
    fused = wants_kernels(parts[0])
    # A few channels per group fill neither a tensor core nor the CPU's 1×1 backward pass: zeros cost less.
    if groups > 1 and (fused or (weight.shape[-1] == 1 and torch.is_grad_enabled())):
        weight, groups = _block_diagonal(weight, groups, len(parts)), 1
    joined = _join_groups(parts, groups)
    if fused:
        from .kernels.conv import fused_conv

        return fused_conv(joined, weight, bias, dilation, before, slopes, residual)

    if before is not None:
        joined = F.gelu(joined) if before == "gelu" else F.leaky_relu(joined)
    padding = dilation * (weight.shape[-1] // 2)
    if weight.ndim == 5:
        out = conv_per_image(joined, weight, bias, padding, dilation, groups)
    else:
        out = F.conv2d(joined, weight, bias, 1, padding, dilation, groups)
    if slopes is not None:
        out = F.prelu(out, slopes.to(out.dtype))
    return out if residual is None else out.add_(residual)


def conv_per_image(
    x: Tensor, weights: Tensor, bias: Tensor | None, padding: int = 0, dilation: int = 1, groups: int = 1
) -> Tensor:
    # Folding the batch into the channels would cost two transposes of a channels-last map.
    if x.shape[0] == 1:
        return F.conv2d(x, weights[0], bias, 1, padding, dilation, groups)
    images = zip(x.split(1), weights.unbind(), strict=True)
    return torch.cat([F.conv2d(image, weight, bias, 1, padding, dilation, groups) for image, weight in images])


def _join_groups(parts: list[Tensor], groups: int) -> Tensor:
    if len(parts) == 1:
        return parts[0]
    if groups == 1:
        return torch.cat(parts, 1)
    grouped = [part.permute(0, 2, 3, 1).unflatten(3, (groups, -1)) for part in parts]
    return torch.cat(grouped, 4).flatten(3).permute(0, 3, 1, 2)


def _block_diagonal(weight: Tensor, groups: int, parts: int) -> Tensor:
    """The dense weight that does the same to `parts` maps joined end to end."""
    outs, ins, side, _ = weight.shape
    blocks = weight.view(groups, outs // groups, parts, 1, ins // parts, side, side)
    same_group = torch.eye(groups, device=weight.device).view(groups, 1, 1, groups, 1, 1, 1)
    return (blocks * same_group).view(outs, groups * ins, side, side)
