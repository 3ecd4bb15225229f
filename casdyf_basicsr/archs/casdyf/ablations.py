"""The parts that the paper's ablations swap in. Their code was not released; docs/paper.md gives our reading."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ... import ops
from .cascade import BRANCHES, MakeRefiner, Split
from .layers import BranchPReLU, Conv, call


class ResidualBlock(nn.Module):
    """Table VI, RB: SRResNet's two convolutions around a PReLU, without BatchNorm."""

    def __init__(self, width: int, branches: int) -> None:
        super().__init__()
        self.first = Conv(width * branches, width * branches, 3, groups=branches)
        self.prelu = BranchPReLU(branches)
        self.second = Conv(width * branches, width * branches, 3, groups=branches)

    def forward(self, x: Tensor) -> Tensor:
        return call(self.second, call(self.first, x, after=self.prelu), residual=x)


class ResidualDenseBlock(nn.Module):
    """Table VI, RDB: three densely connected convolutions, as many as the RMB has, and a 1×1 fusion."""

    def __init__(self, width: int, branches: int) -> None:
        super().__init__()
        self.branches, channels = branches, width * branches
        self.dense = nn.ModuleList(Conv(inputs * channels, channels, 3, groups=branches) for inputs in (1, 2, 3))
        self.fuse = Conv(4 * channels, channels, 1, groups=branches)

    def forward(self, x: Tensor) -> Tensor:
        features = [x]
        for conv in self.dense:
            features.append(call(conv, features, groups=self.branches).relu())
        return call(self.fuse, features, groups=self.branches, residual=x)


class DecomposedLargeKernel(nn.Module):
    """Table VI, DLK: a 7×7 field from a depthwise 3×3 and one dilated by 2, between 1×1 convolutions."""

    def __init__(self, width: int, branches: int) -> None:
        super().__init__()
        channels = width * branches
        self.mix = Conv(channels, channels, 1, groups=branches)
        self.near = Conv(channels, channels, 3, groups=channels)
        self.far = Conv(channels, channels, 3, dilation=2, groups=channels)
        self.project = Conv(channels, channels, 1, groups=branches)

    def forward(self, x: Tensor) -> Tensor:
        return call(self.project, self.far(self.near(self.mix(x))), before="gelu", residual=x)


class FixedSplit(Split):
    """Table VII, Conv: an ordinary convolution gives the low band."""

    def __init__(self, channels: int, branch_width: int) -> None:
        super().__init__(channels, branch_width)
        self.filter = Conv(channels, channels, 3)

    def forward(self, x: Tensor, into: Tensor | None = None) -> tuple[Tensor, Tensor]:
        def split(x: Tensor) -> tuple[Tensor, Tensor]:
            low = self.filter(x)
            high = self.high_norm(x - low)
            return call(self.to_branch, self.low_norm(low), before="lrelu"), call(self.to_next, high, before="lrelu")

        return ops.local(split, x, reach=ops.reach(self), into=into)


class ChannelSplit(nn.Module):
    """Table VII, Split: the branches are equal slices of the channels."""

    branches = BRANCHES

    def __init__(self, channels: int, make_refiner: MakeRefiner) -> None:
        super().__init__()
        self.refine = make_refiner(channels // BRANCHES, BRANCHES)

    def forward(self, x: Tensor) -> Tensor:
        return call(self.refine, x)


class ResolutionBranches(nn.Module):
    """Table VII, Resolution: four branches, refined at 1, 1/2, 1/4 and 1/8 of the block's size."""

    branches = 4

    def __init__(self, channels: int, make_refiner: MakeRefiner) -> None:
        super().__init__()
        self.to_branches = Conv(channels, channels, 1)
        self.levels = nn.ModuleList(make_refiner(channels // self.branches, 1) for _ in range(self.branches))

    def forward(self, x: Tensor) -> Tensor:
        branches = []
        for level, branch in enumerate(self.to_branches(x).chunk(self.branches, 1)):
            refined = self.levels[level](F.avg_pool2d(branch, 2**level, ceil_mode=True))
            branches.append(F.interpolate(refined, x.shape[2:], mode="bilinear").to(refined.dtype))
        return torch.cat(branches, 1)
