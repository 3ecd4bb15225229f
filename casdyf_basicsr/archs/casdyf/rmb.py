"""The residual multiscale block (paper, section III-C)."""

from functools import partial

import torch
from torch import Tensor, nn

from ... import ops
from .layers import BranchPReLU, Conv, Mlp, call

DILATIONS = (5, 1, 3)


class ResidualMultiscaleBlock(nn.Module):
    """The RMBs of all `branches` at once: each has its own weights, as one group of `width` channels."""

    def __init__(self, width: int, branches: int) -> None:
        super().__init__()
        self.branches, channels = branches, width * branches
        self.convs = nn.ModuleList(Conv(channels, channels, 3, dilation, branches) for dilation in DILATIONS)
        self.prelus = nn.ModuleList(BranchPReLU(branches) for _ in DILATIONS)
        self.merge = Mlp(4 * channels, 2 * channels, channels, groups=branches)

    def forward(self, x: Tensor) -> Tensor:
        scales = [x]
        for conv, prelu in zip(self.convs, self.prelus, strict=True):
            scales.append(call(conv, scales[-1], after=prelu, residual=scales[-1]))
        return call(self.merge, scales, groups=self.branches, residual=x)


class Refiner(nn.Sequential):
    """The blocks that refine each branch, one after another."""

    def forward(self, x: Tensor, into: Tensor | None = None) -> Tensor:
        for block in self:
            x = ops.local(partial(_refine, block), x, reach=ops.reach(block), into=into)
        return x


def _refine(block: nn.Module, x: Tensor) -> Tensor:
    return call(block, x.contiguous(memory_format=torch.channels_last))
