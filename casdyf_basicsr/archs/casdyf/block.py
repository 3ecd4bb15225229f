"""The CasDyF block (paper, figure 3b)."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from ... import ops
from .ablations import BRANCHINGS, REFINERS
from .fusion import GlobalFusion, LocalFusion
from .layers import Conv, Mlp
from .rmb import Refiner
from .settings import Settings


class OpeningMix(nn.Module):
    """Opens the block in the authors' release. The paper leaves it out."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.dilated = Conv(channels, channels, 3, dilation=4)
        self.near = Conv(channels, channels, 3)
        self.merge = Mlp(channels, 2 * channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        return ops.local(lambda x: self.merge(self.near(x, residual=self.dilated(x)), residual=x), x, reach=4)


class CasDyFBlock(nn.Module):
    def __init__(self, channels: int, settings: Settings) -> None:
        super().__init__()

        def make_refiner(width: int, branches: int) -> Refiner:
            return Refiner(*(REFINERS[settings.refiner](width, branches) for _ in range(settings.num_rmb)))

        self.mix = OpeningMix(channels)
        self.branching = BRANCHINGS[settings.branching](channels, make_refiner)
        self.local_fusion = LocalFusion(channels, self.branching.branches) if settings.local_fusion else None
        self.global_fusion = GlobalFusion(channels) if settings.global_fusion else None

    def forward(self, x: Tensor) -> Tensor:
        for stage in self.stages():
            x = stage(x)
        return x

    def stages(self) -> list[Callable[[Tensor], Tensor]]:
        """To be applied in turn. One call around them all would keep the block's input alive: 1.4 GiB at 12 MP."""
        return [self.mix, self._branch_and_fuse, *([] if self.global_fusion is None else [self.global_fusion])]

    def _branch_and_fuse(self, x: Tensor) -> Tensor:
        if self.local_fusion is None:
            return ops.local(torch.add, self.branching(x), x)
        return self.local_fusion(self.branching(x), x)
