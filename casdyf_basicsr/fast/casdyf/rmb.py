"""The residual multiscale block, and a chain of refining blocks."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from .. import ops, strips
from ..twins import run, twin_of
from .layers import conv, mlp

_RMB = "ResidualMultiscaleBlock"
Step = Callable[[Tensor], Tensor]


def refine(blocks: Sequence[Any], x: Tensor, into: Tensor | None = None) -> Tensor:
    """Pass `x` through refining blocks of one kind. In strips, the result goes `into` that tensor if one is given."""
    if len(blocks) and type(blocks[0]).__name__ == _RMB:
        together = ops.groups_at_a_time(x, blocks[0].branches)
        if together != blocks[0].branches:
            return _in_pieces(blocks, together, x, into)
    for block in blocks:
        step = partial(_all_branches if type(block).__name__ == _RMB else run, block)
        x = strips.local(partial(_chained, [step]), x, reach=strips.reach(block), into=into)
    return x


@twin_of(_RMB, lambda part: {"width": part.convs[0].in_channels // part.branches, "branches": part.branches})
def rmb(part: Any, x: Tensor) -> Tensor:
    return refine([part], x)


def _all_branches(part: Any, x: Tensor) -> Tensor:
    scales = [x]
    for layer, prelu in zip(part.convs, part.prelus, strict=True):
        scales.append(conv(layer, scales[-1], slopes=prelu.weight, residual=scales[-1]))
    return mlp(part.merge, scales, residual=x)


def _in_pieces(blocks: Sequence[Any], together: int, x: Tensor, into: Tensor | None) -> Tensor:
    """Branches never meet in an RMB, so a few can pass through all the blocks before the next few start."""
    channels = x.shape[1] // blocks[0].branches * together
    pieces = x.split(channels, 1)
    targets: Sequence[Tensor | None] = [None] * len(pieces) if into is None else into.split(channels, 1)
    chains = zip(*(_pieces(block, together) for block in blocks), strict=True)

    def step(chain: Sequence[Step], piece: Tensor) -> Tensor:
        refined = _chained(chain, _padded(piece, 1, channels))
        return refined if piece.shape[1] == channels else refined[:, : piece.shape[1]]

    refined = [
        strips.local(partial(step, chain), piece, reach=strips.reach(*blocks), into=target)
        for chain, piece, target in zip(chains, pieces, targets, strict=True)
    ]
    return torch.cat(refined, 1) if into is None else into


def _pieces(part: Any, together: int) -> list[Step]:
    """Return the block as separate functions, each for `together` branches."""

    def cut(whole: Tensor) -> Sequence[Tensor]:
        size = len(whole) // part.branches * together
        return _padded(whole, 0, size).split(size)

    layers = [*part.convs, part.merge.expand, part.merge.project]
    dilations = [each.dilation[0] for each in part.convs]
    weights = [list(zip(cut(layer.weight), cut(layer.bias), strict=True)) for layer in layers]
    slopes = [cut(prelu.weight) for prelu in part.prelus]
    return [
        partial(_some_branches, [pairs[piece] for pairs in weights], [each[piece] for each in slopes], dilations)
        for piece in range(len(slopes[0]))
    ]


def _some_branches(weights: Sequence[Any], slopes: Sequence[Tensor], dilations: Sequence[int], x: Tensor) -> Tensor:
    *convs, expand, project = weights
    scales = [x]
    grouped = partial(ops.conv, groups=len(slopes[0]))
    for own, slope, dilation in zip(convs, slopes, dilations, strict=True):
        scales.append(grouped(scales[-1], *own, dilation=dilation, slopes=slope, residual=scales[-1]))
    return grouped(grouped(scales, *expand), *project, before="gelu", residual=x)


def _padded(x: Tensor, axis: int, multiple: int) -> Tensor:
    spare = -x.shape[axis] % multiple
    return F.pad(x, (0, 0) * (x.ndim - axis - 1) + (0, spare)) if spare else x


def _chained(steps: Sequence[Step], x: Tensor) -> Tensor:
    for step in steps:
        x = step(x.contiguous(memory_format=torch.channels_last))
    return x
