"""The layers that the network's parts share, and the one way in which a part calls them."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ... import ops


class BranchPReLU(nn.PReLU):
    """One slope for each branch, where the branches lie side by side in the channels."""

    def forward(self, x: Tensor) -> Tensor:
        return ops.prelu(x, self.weight)


class Conv(nn.Conv2d):
    """A size-keeping convolution that does `call`'s extras in the same pass."""

    bias: Tensor

    def __init__(self, ins: int, outs: int, side: int, dilation: int = 1, groups: int = 1) -> None:
        super().__init__(ins, outs, side, padding=dilation * (side // 2), dilation=dilation, groups=groups)

    def forward(self, x: Tensor | Sequence[Tensor], mixing: Tensor | None = None, **extras: Any) -> Tensor:  # type: ignore[override]
        return ops.conv(x, self.mixed(mixing), self.bias, dilation=self.dilation[0], groups=self.groups, **extras)

    def mixed(self, mixing: Tensor | None) -> Tensor:
        """A weight for each image that does `call`'s `mixing` too, which is cheaper than doing it to the map."""
        if mixing is None:
            return self.weight
        with ops.unrounded(mixing):
            matrix = self.weight.flatten(1)
            return (matrix * mixing[:, None] if mixing.ndim == 2 else matrix @ mixing)[..., None, None]


class PooledConv(nn.Conv2d):
    """A 1×1 convolution of N×C pooled values."""

    def __init__(self, ins: int, outs: int, bias: bool = True) -> None:
        super().__init__(ins, outs, 1, bias=bias)

    def forward(self, pooled: Tensor) -> Tensor:
        return F.linear(pooled, self.weight.flatten(1), self.bias)


class Mlp(nn.Module):
    """Two 1×1 convolutions with an activation between them."""

    def __init__(self, ins: int, hidden: int, outs: int, activation: ops.Activation = "gelu", groups: int = 1) -> None:
        super().__init__()
        self.expand = Conv(ins, hidden, 1, groups=groups)
        self.project = Conv(hidden, outs, 1, groups=groups)
        self.activation, self.groups = activation, groups

    def forward(
        self, x: Tensor | Sequence[Tensor], mixing: Tensor | None = None, residual: Tensor | None = None
    ) -> Tensor:
        def mlp(*maps: Tensor) -> Tensor:
            hidden = call(self.expand, maps[: len(parts)], groups=self.groups, mixing=mixing)
            return call(self.project, hidden, before=self.activation, residual=None if residual is None else maps[-1])

        parts, expand, project = [x] if isinstance(x, Tensor) else x, self.expand, self.project
        if _is_pointwise(expand) and _is_pointwise(project) and ops.fuses_mlp(parts[0], project.out_channels):
            layers = (expand.mixed(mixing), expand.bias), (project.weight, project.bias)
            return ops.mlp(parts, *layers, self.activation, residual)
        # Its hidden map is the widest of all, so within a strip it takes thinner ones.
        return ops.local(mlp, *parts, *([] if residual is None else [residual]), reach=ops.reach(self))


def call(
    layer: nn.Module,
    x: Tensor | Sequence[Tensor],
    *,
    groups: int = 1,
    mixing: Tensor | None = None,
    before: ops.Activation | None = None,
    after: nn.Module | None = None,
    residual: Tensor | None = None,
) -> Tensor:
    """`residual + after(layer(before(x)))`: fused for our own layers, and step by step for any that was swapped in.

    Several maps as `x` are joined in `groups`. `mixing` first scales each image's channels (N×C) or mixes them (N×C×C).
    """
    if type(layer) is Mlp and before is None and after is None:
        return layer(x, mixing, residual)
    if type(layer) is Conv and (after is None or type(after) is BranchPReLU):
        return layer(x, mixing, before=before, slopes=None if after is None else after.weight, residual=residual)

    x = x if isinstance(x, Tensor) else ops.join(x, groups)
    if mixing is not None:
        x = x * mixing[:, :, None, None] if mixing.ndim == 2 else torch.einsum("noc,nchw->nohw", mixing, x)
    x = ops.activate(x, before)
    for module in (layer,) if after is None else (layer, after):
        x = module(x) if is_ours(module) else _channels_last(module(x.clone(memory_format=torch.contiguous_format)))
    return x if residual is None else x + residual


def is_ours(module: nn.Module) -> bool:
    """Others get a contiguous copy of their input, which they may `view` or change in place."""
    return type(module).__module__.startswith(__package__)


def structure(part: nn.Module) -> list[object]:
    """Whatever a user may change short of the weights: each module's class, its arguments, and code hung on it."""
    return [
        (
            type(module).__name__.removeprefix("Shared"),  # BatchNorm across ranks is BatchNorm in eval mode
            type(module).__module__.partition(".")[0] in ("torch", __name__.partition(".")[0]),
            module.extra_repr(),
            ops.has_added_code(module),
        )
        for module in part.modules()
    ]


def _is_pointwise(layer: nn.Module) -> bool:
    return type(layer) is Conv and layer.kernel_size == (1, 1) and layer.groups == 1 and not ops.has_added_code(layer)


def _channels_last(x: Tensor) -> Tensor:
    return x.contiguous(memory_format=torch.channels_last)
