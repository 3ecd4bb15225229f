"""The cascade of dynamic filters."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ...utils.precision import in_float32
from .. import ops, strips
from ..twins import run, twin_of
from .layers import conv, linear
from .rmb import refine


class _RefinerOf(NamedTuple):
    """Builds a chain of refining blocks of these classes."""

    kinds: list[type]

    def __call__(self, width: int, branches: int) -> nn.Sequential:
        return nn.Sequential(*(kind(width, branches) for kind in self.kinds))


@twin_of("DFSUnit", lambda part: {"channels": part.to_branch.in_channels, "branch_width": part.to_branch.out_channels})
def dfs_unit(part: Any, x: Tensor, into: Tensor | None = None) -> tuple[Tensor, Tensor]:
    pooled = ops.mean(x)
    with in_float32(pooled.device):
        kernels = part.kernels.norm(linear(part.kernels.conv, pooled)).unflatten(1, (-1, 9)).softmax(2)

    def step(x: Tensor) -> tuple[Tensor, Tensor]:
        low, high = ops.split_bands(x, kernels, part.low_norm, part.high_norm)
        return conv(part.to_branch, low), conv(part.to_next, high)

    return strips.local(step, x, reach=2, into=into)


def _cascade_arguments(part: Any) -> dict[str, Any]:
    refiner = _RefinerOf([type(part.refine[0]) for _ in part.refine])
    return {"channels": part.splits[0].to_branch.in_channels, "make_refiner": refiner}


@twin_of("Cascade", _cascade_arguments)
def cascade(part: Any, x: Tensor) -> Tensor:
    if strips.are_on():
        return _in_one_map(part, x)
    branches = []
    for unit in part.splits:
        branch, x = run(unit, x)
        branches.append(branch)
    return torch.cat([refine(part.refine, torch.cat(branches, 1)), x], 1)


def _in_one_map(part: Any, x: Tensor) -> Tensor:
    """Each unit overwrites the channels that it read. The block still needs `x`, so the first writes elsewhere."""
    joined = rest = torch.empty_like(x, memory_format=torch.channels_last)
    for unit in part.splits:
        _, x = run(unit, x, into=rest)
        rest = x
    branches = joined[:, : -x.shape[1]]
    refine(part.refine, branches, into=branches)
    return joined
