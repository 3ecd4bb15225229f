"""The CasDyF block (paper, figure 3b)."""

from collections import OrderedDict
from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor, nn

from . import ablations
from .cascade import BRANCHES, Cascade, MakeRefiner
from .fusion import GlobalFusion, LocalFusion
from .layers import Mlp, conv2d
from .own_parts import OwnPart
from .rmb import ResidualMultiscaleBlock
from .settings import Settings

REFINERS: dict[str, Callable[[int, int], nn.Module]] = {
    "rmb": ResidualMultiscaleBlock,
    "rb": ablations.ResidualBlock,
    "rdb": ablations.ResidualDenseBlock,
    "dlk": ablations.DecomposedLargeKernel,
}
BRANCHINGS: dict[str, Callable[[int, MakeRefiner], nn.Module]] = {
    "dynamic": Cascade,
    "conv": partial(Cascade, unit=ablations.FixedFilterUnit),
    "split": ablations.ChannelSplit,
    "resolution": ablations.ResolutionBranches,
}


class OpeningMix(nn.Module):
    """Opens the block in the authors' release. The paper leaves it out."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.dilated = conv2d(channels, channels, 3, dilation=4)
        self.near = conv2d(channels, channels, 3)
        self.merge = Mlp(channels, 2 * channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.merge(self.dilated(x) + self.near(x))


class CasDyFBlock(nn.Module):
    """Cuts a feature map into branches, refines each, and fuses them again."""

    def __init__(self, channels: int, settings: Settings) -> None:
        super().__init__()
        self.settings = settings
        self.mix = OpeningMix(channels)
        self.branching = _branching(channels, settings)
        self.branches: int = getattr(self.branching, "branches", BRANCHES)
        local_fusion = partial(LocalFusion, branches=self.branches)
        self.local_fusion = _fusion("local_fusion", settings.local_fusion, local_fusion, channels)
        self.global_fusion = _fusion("global_fusion", settings.global_fusion, GlobalFusion, channels)

    def forward(self, x: Tensor) -> Tensor:
        x = self.mix(x)
        x = x + self.local_fusion(self.branching(x))
        return self.global_fusion(x)


def _branching(channels: int, settings: Settings) -> nn.Module:
    def make_refiner(width: int, branches: int) -> nn.Sequential:
        kind = settings.refiner
        make = REFINERS[kind] if isinstance(kind, str) and kind in REFINERS else partial(OwnPart, "refiner", kind)
        return nn.Sequential(*(make(width, branches) for _ in range(settings.num_rmb)))

    kind = settings.branching
    if isinstance(kind, str) and kind in BRANCHINGS:
        return BRANCHINGS[kind](channels, make_refiner)
    cut = OwnPart("branching", kind, channels)
    return nn.Sequential(OrderedDict(cut=cut, refine=make_refiner(channels // BRANCHES, BRANCHES)))


def _fusion(key: str, kind: Any, ours: Callable[[int], nn.Module], channels: int) -> nn.Module:
    return nn.Identity() if kind is False else ours(channels) if kind is True else OwnPart(key, kind, channels)
