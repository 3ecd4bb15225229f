"""The parts that the paper's ablations swap in. Their code was not released; docs/paper.md gives our reading."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .cascade import BRANCHES, MakeRefiner, SegmentationUnit
from .layers import BranchPReLU, concat_by_branch, conv2d


class ResidualBlock(nn.Module):
    """Table VI, RB: SRResNet's two convolutions around a PReLU, without BatchNorm."""

    def __init__(self, width: int, branches: int) -> None:
        super().__init__()
        self.first = conv2d(width * branches, width * branches, 3, groups=branches)
        self.prelu = BranchPReLU(branches)
        self.second = conv2d(width * branches, width * branches, 3, groups=branches)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.second(self.prelu(self.first(x)))


class ResidualDenseBlock(nn.Module):
    """Table VI, RDB: three densely connected convolutions, as many as the RMB has, and a 1×1 fusion."""

    def __init__(self, width: int, branches: int) -> None:
        super().__init__()
        self.branches, channels = branches, width * branches
        self.dense = nn.ModuleList(conv2d(inputs * channels, channels, 3, groups=branches) for inputs in (1, 2, 3))
        self.fuse = conv2d(4 * channels, channels, 1, groups=branches)

    def forward(self, x: Tensor) -> Tensor:
        features = [x]
        for conv in self.dense:
            features.append(conv(concat_by_branch(features, self.branches)).relu())
        return x + self.fuse(concat_by_branch(features, self.branches))


class DecomposedLargeKernel(nn.Module):
    """Table VI, DLK: a 7×7 field from a depthwise 3×3 and one dilated by 2, between 1×1 convolutions."""

    def __init__(self, width: int, branches: int) -> None:
        super().__init__()
        channels = width * branches
        self.mix = conv2d(channels, channels, 1, groups=branches)
        self.near = conv2d(channels, channels, 3, groups=channels)
        self.far = conv2d(channels, channels, 3, dilation=2, groups=channels)
        self.project = conv2d(channels, channels, 1, groups=branches)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.project(F.gelu(self.far(self.near(self.mix(x)))))


class FixedFilterUnit(SegmentationUnit):
    """Table VII, Conv: an ordinary convolution gives the low band."""

    def __init__(self, channels: int, branch_width: int) -> None:
        super().__init__(channels, branch_width)
        self.filter = conv2d(channels, channels, 3)

    def low_pass(self, x: Tensor) -> Tensor:
        return self.filter(x)


class ChannelSplit(nn.Module):
    """Table VII, Split: the branches are equal slices of the channels."""

    branches = BRANCHES

    def __init__(self, channels: int, make_refiner: MakeRefiner) -> None:
        super().__init__()
        self.refine = make_refiner(channels // BRANCHES, BRANCHES)

    def forward(self, x: Tensor) -> Tensor:
        return self.refine(x)


class ResolutionBranches(nn.Module):
    """Table VII, Resolution: four branches, refined at 1, 1/2, 1/4 and 1/8 of the block's size."""

    branches = 4

    def __init__(self, channels: int, make_refiner: MakeRefiner) -> None:
        super().__init__()
        self.to_branches = conv2d(channels, channels, 1)
        self.levels = nn.ModuleList(make_refiner(channels // self.branches, 1) for _ in range(self.branches))

    def forward(self, x: Tensor) -> Tensor:
        branches = []
        for level, branch in enumerate(self.to_branches(x).chunk(self.branches, 1)):
            refined = self.levels[level](F.avg_pool2d(branch, 2**level, ceil_mode=True))
            branches.append(F.interpolate(refined, x.shape[2:], mode="bilinear"))
        return torch.cat(branches, 1)
