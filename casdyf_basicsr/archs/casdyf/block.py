"""The CasDyF block (paper, figure 3b)."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from ... import ops
from . import ablations
from .cascade import BRANCHES, Cascade, MakeRefiner
from .fusion import GlobalFusion, LocalFusion
from .layers import Conv, Mlp, call
from .own_parts import OwnPart
from .rmb import Refiner, ResidualMultiscaleBlock
from .settings import Settings

REFINERS: dict[str, Callable[[int, int], nn.Module]] = {
    "rmb": ResidualMultiscaleBlock,
    "rb": ablations.ResidualBlock,
    "rdb": ablations.ResidualDenseBlock,
    "dlk": ablations.DecomposedLargeKernel,
}
BRANCHINGS: dict[str, Callable[[int, MakeRefiner], nn.Module]] = {
    "dynamic": Cascade,
    "conv": partial(Cascade, split=ablations.FixedSplit),
    "split": ablations.ChannelSplit,
    "resolution": ablations.ResolutionBranches,
}


class OpeningMix(nn.Module):
    """Opens the block in the authors' release. The paper leaves it out."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.dilated = Conv(channels, channels, 3, dilation=4)
        self.near = Conv(channels, channels, 3)
        self.merge = Mlp(channels, 2 * channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        def mix(x: Tensor) -> Tensor:
            return call(self.merge, call(self.near, x, residual=call(self.dilated, x)), residual=x)

        reach = max(ops.reach(self.dilated), ops.reach(self.near)) + ops.reach(self.merge)
        return ops.local(mix, x, reach=reach, into=x)


class CasDyFBlock(nn.Module):
    """Cuts a map into branches, refines each, and fuses them again. In strips it overwrites its input."""

    def __init__(self, channels: int, settings: Settings) -> None:
        super().__init__()
        self.mix = OpeningMix(channels)
        self.branching = _branching(channels, settings)
        self.branches: int = getattr(self.branching, "branches", BRANCHES)
        local_fusion = partial(LocalFusion, branches=self.branches)
        self.local_fusion = _fusion("local_fusion", settings.local_fusion, local_fusion, channels)
        self.global_fusion = _fusion("global_fusion", settings.global_fusion, GlobalFusion, channels)

    def forward(self, x: Tensor) -> Tensor:
        x = call(self.mix, x)
        x = self._fuse_locally(call(self.branching, x), x)
        return x if self.global_fusion is None else call(self.global_fusion, x)

    def _fuse_locally(self, branches: Tensor, residual: Tensor) -> Tensor:
        if isinstance(self.local_fusion, LocalFusion):
            return self.local_fusion(branches, residual)
        if self.local_fusion is None:
            return ops.local(torch.add, branches, residual, into=residual)
        return call(self.local_fusion, branches, residual=residual)


class _OwnBranching(nn.Module):
    """The user's module, whose output is taken for 8 equal branches, and a refiner for each."""

    def __init__(self, own: OwnPart, refine: Refiner) -> None:
        super().__init__()
        self.cut, self.refine = own, refine

    def forward(self, x: Tensor) -> Tensor:
        return self.refine(self.cut(x))


def _branching(channels: int, settings: Settings) -> nn.Module:
    def make_refiner(width: int, branches: int) -> Refiner:
        kind = settings.refiner
        make = REFINERS[kind] if isinstance(kind, str) and kind in REFINERS else partial(OwnPart, "refiner", kind)
        return Refiner(*(make(width, branches) for _ in range(settings.num_rmb)))

    kind = settings.branching
    if isinstance(kind, str) and kind in BRANCHINGS:
        return BRANCHINGS[kind](channels, make_refiner)
    return _OwnBranching(OwnPart("branching", kind, channels), make_refiner(channels // BRANCHES, BRANCHES))


def _fusion(key: str, kind: Any, ours: Callable[[int], nn.Module], channels: int) -> nn.Module | None:
    return None if kind is False else ours(channels) if kind is True else OwnPart(key, kind, channels)
