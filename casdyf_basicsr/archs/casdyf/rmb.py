"""The residual multiscale block (paper, section III-C)."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ... import ops
from .layers import BranchPReLU, Conv, Mlp, call, structure

DILATIONS = (5, 1, 3)
Step = Callable[[Tensor], Tensor]


class ResidualMultiscaleBlock(nn.Module):
    """The RMBs of all `branches` at once: each has its own weights, as one group of `width` channels."""

    def __init__(self, width: int, branches: int) -> None:
        super().__init__()
        self.branches, channels = branches, width * branches
        self.convs = nn.ModuleList(Conv(channels, channels, 3, dilation, branches) for dilation in DILATIONS)
        self.prelus = nn.ModuleList(BranchPReLU(branches) for _ in DILATIONS)
        self.merge = Mlp(4 * channels, 2 * channels, channels, groups=branches)
        self.built = structure(self)

    def forward(self, x: Tensor) -> Tensor:
        scales = [x]
        for conv, prelu in zip(self.convs, self.prelus, strict=True):
            scales.append(call(conv, scales[-1], after=prelu, residual=scales[-1]))
        return call(self.merge, scales, groups=self.branches, residual=x)

    def pieces(self, together: int) -> list[Step]:
        """The same block as separate functions, each for `together` branches."""

        def cut(whole: Tensor) -> Sequence[Tensor]:
            size = len(whole) // self.branches * together
            return _filled(whole, 0, size).split(size)

        layers: list[Any] = [*self.convs, self.merge.expand, self.merge.project]
        weights = zip(*(zip(cut(layer.weight), cut(layer.bias), strict=True) for layer in layers), strict=True)
        slopes = zip(*(cut(prelu.get_parameter("weight")) for prelu in self.prelus), strict=True)
        return [partial(_piece, *own) for own in zip(weights, slopes, strict=True)]


def _piece(weights: Sequence[tuple[Tensor, Tensor]], slopes: Sequence[Tensor], x: Tensor) -> Tensor:
    *convs, expand, project = weights
    scales, conv = [x], partial(ops.conv, groups=len(slopes[0]))
    for own, slope, dilation in zip(convs, slopes, DILATIONS, strict=True):
        scales.append(conv(scales[-1], *own, dilation=dilation, slopes=slope, residual=scales[-1]))
    return conv(conv(scales, *expand), *project, before="gelu", residual=x)


class Refiner(nn.Sequential):
    """The blocks that refine each branch, one after another."""

    def forward(self, x: Tensor, into: Tensor | None = None) -> Tensor:
        rmbs = [block for block in self if type(block) is ResidualMultiscaleBlock]
        if rmbs and len(rmbs) == len(self):
            together = ops.groups_at_a_time(x, rmbs[0].branches)
            if together != rmbs[0].branches and all(structure(block) == block.built for block in rmbs):
                return _in_pieces(rmbs, together, x, into)
        for block in self:
            x = ops.local(partial(_refine, [partial(call, block)]), x, reach=ops.reach(block), into=into)
        return x


def _in_pieces(blocks: list[ResidualMultiscaleBlock], together: int, x: Tensor, into: Tensor | None) -> Tensor:
    """Branches never meet in an RMB, so a few can pass through all the blocks before the next few start."""
    channels = x.shape[1] // blocks[0].branches * together
    pieces = x.split(channels, 1)
    rooms: Sequence[Tensor | None] = [None] * len(pieces) if into is None else into.split(channels, 1)
    chains = zip(*(block.pieces(together) for block in blocks), strict=True)

    def refine(chain: Sequence[Step], piece: Tensor) -> Tensor:
        refined = _refine(chain, _filled(piece, 1, channels))
        return refined if piece.shape[1] == channels else refined[:, : piece.shape[1]]

    refined = [
        ops.local(partial(refine, chain), piece, reach=ops.reach(*blocks), into=room)
        for chain, piece, room in zip(chains, pieces, rooms, strict=True)
    ]
    return torch.cat(refined, 1) if into is None else into


def _filled(x: Tensor, axis: int, multiple: int) -> Tensor:
    spare = -x.shape[axis] % multiple
    return F.pad(x, (0, 0) * (x.ndim - axis - 1) + (0, spare)) if spare else x


def _refine(steps: Sequence[Step], x: Tensor) -> Tensor:
    for step in steps:
        x = step(x.contiguous(memory_format=torch.channels_last))
    return x
