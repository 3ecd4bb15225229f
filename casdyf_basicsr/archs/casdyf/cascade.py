"""The cascade of dynamic filters that cuts a map into frequency branches (paper, section III-B)."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from ... import ops
from .layers import Conv, PooledConv, call
from .rmb import Refiner

BRANCHES = 8
MakeRefiner = Callable[[int, int], Refiner]


class KernelPredictor(nn.Module):
    """Equation 1: a low-pass 3×3 kernel for each image and channel, as N×C×9."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv = PooledConv(channels, 9 * channels, bias=False)
        self.norm = nn.BatchNorm1d(9 * channels)
        nn.init.kaiming_normal_(self.conv.weight, mode="fan_out", nonlinearity="relu")

    def forward(self, x: Tensor) -> Tensor:
        pooled = ops.mean(x)
        with ops.unrounded(pooled):
            return self.norm(self.conv(pooled)).unflatten(1, (-1, 9)).softmax(2)


class Split(nn.Module):
    """Equations 3 and 5: the layers that turn a low band into a branch, and the high band into the next X."""

    def __init__(self, channels: int, branch_width: int) -> None:
        super().__init__()
        self.low_norm = nn.BatchNorm2d(channels)
        self.to_branch = Conv(channels, branch_width, 1)
        self.high_norm = nn.BatchNorm2d(channels)
        self.to_next = Conv(channels, channels - branch_width, 3)


class DynamicSplit(Split):
    """One DFS unit: the low band is X filtered by its own kernels (equation 2)."""

    def __init__(self, channels: int, branch_width: int) -> None:
        super().__init__(channels, branch_width)
        self.kernels = KernelPredictor(channels)

    def forward(self, x: Tensor, into: Tensor | None = None) -> tuple[Tensor, Tensor]:
        kernels = self.kernels(x)

        def split(x: Tensor) -> tuple[Tensor, Tensor]:
            low, high = ops.split_bands(x, kernels, self.low_norm, self.high_norm)
            return call(self.to_branch, low), call(self.to_next, high)

        return ops.local(split, x, reach=1 + ops.reach(self.to_branch, self.to_next), into=into)


class Cascade(nn.Module):
    """Equation 6: seven splits give seven branches to refine, and what remains is the eighth."""

    branches = BRANCHES

    def __init__(self, channels: int, make_refiner: MakeRefiner, split: type[Split] = DynamicSplit) -> None:
        super().__init__()
        width = channels // BRANCHES
        self.splits = nn.ModuleList(split(channels - stage * width, width) for stage in range(BRANCHES - 1))
        self.refine = make_refiner(width, BRANCHES - 1)

    def forward(self, x: Tensor) -> Tensor:
        if (joined := ops.scratch(x)) is not None:
            return self._in_place(x, joined)
        branches = []
        for split in self.splits:
            branch, x = split(x)
            branches.append(branch)
        return torch.cat([call(self.refine, torch.cat(branches, 1)), x], 1)

    def _in_place(self, x: Tensor, joined: Tensor) -> Tensor:
        """The same in strips, with one map's memory: each split overwrites the channels that it read."""
        rest = joined
        for split in self.splits:
            _, x = split(x, into=rest)
            rest = x
        branches = joined[:, : -x.shape[1]]
        self.refine(branches, into=branches)
        return joined
