"""What Cui et al.'s networks share: a U with an input and an output at each of three scales, and per-image filters."""

from collections.abc import Callable
from itertools import product

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ...utils.precision import in_float32
from ..padding import reflect
from ..spec import Network
from .layers import conv

WIDTH = 32
AUTHORS_NAMES = {
    r"(?<=\w)\.main\.0\.(weight|bias)$": r".\1",
    r"^feat_extract\.0": "stem",
    r"^feat_extract\.5": "heads.0",
    **{rf"^Encoder\.{level}\.layers": f"encoders.{level}" for level in range(3)},
    **{rf"^Decoder\.{2 - level}\.layers": f"decoders.{level}" for level in range(3)},
    **{rf"^ConvsOut\.{1 - level}": f"heads.{level + 1}" for level in (0, 1)},
    **{rf"^feat_extract\.{1 + level}": f"downs.{level}.conv" for level in (0, 1)},
    **{rf"^SCM{2 - level}\.main\.4": f"downs.{level}.norm" for level in (0, 1)},
    **{rf"^SCM{2 - level}\.main": f"downs.{level}.side" for level in (0, 1)},
    **{rf"^FAM{2 - level}\.merge": f"downs.{level}.join" for level in (0, 1)},
    **{rf"^feat_extract\.{4 - level}": f"ups.{level}.conv" for level in (0, 1)},
    **{rf"^Convs\.{1 - level}": f"ups.{level}.join" for level in (0, 1)},
}


class ResidualBlock(nn.Module):
    def __init__(self, channels: int, inner: nn.Module) -> None:
        super().__init__()
        self.conv1 = conv(channels, channels)
        self.inner = inner
        self.conv2 = conv(channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.conv2(self.inner(F.gelu(self.conv1(x))))


def residual_blocks(channels: int, blocks: int, inside_last: Callable[[int], nn.Module] = nn.Identity) -> nn.Module:
    plain = [ResidualBlock(channels, nn.Identity()) for _ in range(blocks - 1)]
    return nn.Sequential(*plain, ResidualBlock(channels, inside_last(channels)))


class Down(nn.Module):
    """Halves the feature map, and joins it with features of the image at that size."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        shapes = [
            (3, channels // 2, 3),
            (channels // 2, channels, 1),
            (channels, channels, 3),
            (channels, 2 * channels, 1),
        ]
        self.conv = nn.Conv2d(channels, 2 * channels, 3, stride=2, padding=1)
        self.side = nn.ModuleList(conv(*shape) for shape in shapes)
        self.norm = nn.InstanceNorm2d(2 * channels, affine=True)
        self.join = conv(4 * channels, 2 * channels)

    def forward(self, x: Tensor, image: Tensor) -> Tensor:
        with in_float32(image.device):  # in dense haze, `norm` stretches a contrast of a few grey levels
            for index, layer in enumerate(self.side):
                image = layer(F.gelu(image) if index else image)
            side = self.norm(image)
        x = F.gelu(self.conv(x))
        return self.join(torch.cat([x, side.to(x.dtype)], 1))


class Up(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv = nn.ConvTranspose2d(2 * channels, channels, 4, stride=2, padding=1)
        self.join = conv(2 * channels, channels, 1)

    def forward(self, x: Tensor, skip: Tensor) -> Tensor:
        return F.gelu(self.join(torch.cat([F.gelu(self.conv(x)), skip], 1)))


class ThreeScales(Network):
    """`stage` makes an encoder or decoder from its channels. Every list runs from full size to quarter size."""

    def __init__(self, stage: Callable[[int], nn.Module], bottleneck: Callable[[int], nn.Module] = nn.Identity) -> None:
        super().__init__()
        widths = [WIDTH, 2 * WIDTH, 4 * WIDTH]
        self.stem = conv(3, WIDTH)
        self.encoders = nn.ModuleList(stage(width) for width in widths)
        self.decoders = nn.ModuleList(stage(width) for width in widths)
        self.downs = nn.ModuleList(Down(width) for width in widths[:2])
        self.ups = nn.ModuleList(Up(width) for width in widths[:2])
        self.heads = nn.ModuleList(conv(width, 3) for width in widths)
        self.bottleneck = bottleneck(widths[2])

    def compute(self, hazy: Tensor) -> list[Tensor]:
        images = [hazy[:, :, ::step, ::step] for step in (1, 2, 4)]
        full = self.encoders[0](F.gelu(self.stem(hazy)))
        half = self.encoders[1](self.downs[0](full, images[1]))
        quarter = self.decoders[2](self.bottleneck(self.encoders[2](self.downs[1](half, images[2]))))
        half = self.decoders[1](self.ups[1](quarter, half))
        full = self.decoders[0](self.ups[0](half, full))
        return [images[level] + self.heads[level](x) for level, x in ((2, quarter), (1, half), (0, full))]


class PerImageFilter(nn.Module):
    """Filters each group of channels with taps that it predicts from the feature map's mean."""

    def __init__(
        self,
        channels: int,
        shape: tuple[int, int],
        squash: Callable[[Tensor], Tensor],
        dilation: int = 1,
        groups: int = 8,
    ) -> None:
        super().__init__()
        self.shape = shape
        self.squash = squash
        self.dilation = dilation
        self.groups = groups
        self.conv = conv(channels, groups * shape[0] * shape[1], 1, bias=False)
        self.norm: nn.Module = nn.Identity()
        if min(shape) > 1:  # strips go without
            self.norm = nn.BatchNorm2d(self.conv.out_channels)
            nn.init.kaiming_normal_(self.conv.weight, mode="fan_out", nonlinearity="relu")

    def forward(self, x: Tensor) -> Tensor:
        with in_float32(x.device):  # `norm` stretches the small differences between the images' means
            logits = self.norm(self.conv(x.mean((2, 3), keepdim=True, dtype=self.conv.weight.dtype)))
            taps = self.squash(logits.flatten(1).unflatten(1, (self.groups, -1)))[..., None, None, None]
        height, width = x.shape[2:]
        rows, columns = (range(0, side * self.dilation, self.dilation) for side in self.shape)
        padded = reflected(x, rows[-1] // 2, columns[-1] // 2).unflatten(1, (self.groups, -1))
        terms = (
            padded.narrow(3, row, height).narrow(4, column, width) * tap
            for (row, column), tap in zip(product(rows, columns), taps.unbind(2), strict=True)
        )
        first = next(terms)
        return sum(terms, start=first).flatten(1, 2)


def reflected(x: Tensor, rows: int, columns: int) -> Tensor:
    """Pad by reflection, as often as it takes. The authors' code reflects once, and so fails on small images."""
    if not torch.compiler.is_compiling() and rows < x.shape[2] and columns < x.shape[3]:
        return F.pad(x, (columns, columns, rows, rows), mode="reflect")
    return reflect(reflect(x, 2, -rows, x.shape[2] + rows), 3, -columns, x.shape[3] + columns)
