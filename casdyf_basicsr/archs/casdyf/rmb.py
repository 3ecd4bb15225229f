"""The residual multiscale block (paper, section III-C)."""

from torch import Tensor, nn

from .layers import Conv, Mlp

DILATIONS = (5, 1, 3)


class ResidualMultiscaleBlock(nn.Module):
    """The RMBs of all `branches` at once: each has its own weights, as one group of `width` channels."""

    reach = sum(DILATIONS)

    def __init__(self, width: int, branches: int) -> None:
        super().__init__()
        channels = width * branches
        self.convs = nn.ModuleList(Conv(channels, channels, 3, dilation, branches) for dilation in DILATIONS)
        self.prelus = nn.ModuleList(nn.PReLU(branches) for _ in DILATIONS)
        self.merge = Mlp(4 * channels, 2 * channels, channels, groups=branches)

    def forward(self, x: Tensor) -> Tensor:
        scales = [x]
        for conv, prelu in zip(self.convs, self.prelus, strict=True):
            scales.append(conv(scales[-1], slopes=prelu.weight, residual=scales[-1]))
        return self.merge(scales, residual=x)


class Refiner(nn.Sequential):
    """The blocks that refine each branch, one after another."""

    @property
    def reach(self) -> int:
        return sum(block.reach for block in self)  # type: ignore[misc]
