"""Moving between a feature map's shapes. It is N×C×H×W, and channels-last in memory."""

from collections.abc import Sequence

import torch
from torch import Tensor


def pixels_of(x: Tensor) -> Tensor:
    """Return a view as N×H×W×C, which is contiguous."""
    return x.permute(0, 2, 3, 1)


def map_of(pixels: Tensor) -> Tensor:
    return pixels.permute(0, 3, 1, 2)


def dense(x: Tensor) -> Tensor:
    return x.contiguous(memory_format=torch.channels_last)


def plus(out: Tensor, residual: Tensor | None) -> Tensor:
    """Add `residual` if there is one, in place unless a gradient is needed."""
    if residual is None:
        return out
    return out + residual if out.requires_grad else out.add_(residual)


def join(parts: Sequence[Tensor], groups: int = 1) -> Tensor:
    """Concatenate feature maps, group by group."""
    if len(parts) == 1:
        return parts[0]
    if groups == 1:
        return torch.cat(list(parts), 1)
    return map_of(torch.cat([pixels_of(part).unflatten(3, (groups, -1)) for part in parts], 4).flatten(3))


def block_diagonal(weight: Tensor, groups: int, parts: int = 1) -> Tensor:
    """Return the dense weight that does what a grouped one does, to `parts` concatenated feature maps."""
    outs, ins, side, _ = weight.shape
    blocks = weight.view(groups, outs // groups, parts, ins // parts, side, side)
    return blocks.movedim(0, -1).diag_embed(dim1=0, dim2=3).view(outs, groups * ins, side, side)


def per_channel(slopes: Tensor, channels: int) -> Tensor:
    """Repeat each group's value for its channels."""
    return slopes[:, None].expand(-1, channels // slopes.shape[0]).flatten()
