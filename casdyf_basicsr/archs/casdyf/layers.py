"""The layers that the network's parts share."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn
from torch.nn import functional as F

from ... import ops


class Conv(nn.Conv2d):
    """A size-keeping convolution that takes `ops.conv`'s extras: `before`, `slopes` and `residual`."""

    def __init__(self, ins: int, outs: int, side: int, dilation: int = 1, groups: int = 1) -> None:
        super().__init__(ins, outs, side, padding=dilation * (side // 2), dilation=dilation, groups=groups)

    def forward(self, x: Tensor | Sequence[Tensor], weight: Tensor | None = None, **extras: Any) -> Tensor:  # type: ignore[override]
        """`weight` stands in for the layer's own: one for each image, with something folded in."""
        weight = self.weight if weight is None else weight
        return ops.conv(x, weight, self.bias, dilation=self.dilation[0], groups=self.groups, **extras)


class PooledConv(nn.Conv2d):
    """A 1×1 convolution of N×C pooled values."""

    def __init__(self, ins: int, outs: int, bias: bool = True) -> None:
        super().__init__(ins, outs, 1, bias=bias)

    def forward(self, pooled: Tensor) -> Tensor:
        return F.linear(pooled, self.weight.flatten(1), self.bias)


class Mlp(nn.Module):
    """Two 1×1 convolutions with an activation between them, added to `residual`."""

    def __init__(self, ins: int, hidden: int, outs: int, activation: ops.Activation = "gelu", groups: int = 1) -> None:
        super().__init__()
        self.expand = Conv(ins, hidden, 1, groups=groups)
        self.project = Conv(hidden, outs, 1, groups=groups)
        self.activation = activation

    def forward(
        self, x: Tensor | Sequence[Tensor], residual: Tensor | None = None, expand_weight: Tensor | None = None
    ) -> Tensor:
        return self.project(self.expand(x, expand_weight), before=self.activation, residual=residual)
