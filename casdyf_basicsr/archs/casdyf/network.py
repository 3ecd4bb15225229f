"""CasDyF-Net: Image Dehazing via Cascaded Dynamic Filters (Wang and He, arXiv 2409.08510).

This is the function of the authors' released network, which differs from the paper's text in places (docs/network.md).
"""

from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ... import ops
from ..spec import Contract, Network, Weights
from . import authors
from .block import CasDyFBlock
from .layers import Conv
from .recognition import recognise
from .rmb import ResidualMultiscaleBlock
from .settings import Settings

# The layers need only multiples of 4, but the network pools over the padding too, and the authors pad to 8.
EVAL_MULTIPLE = 8
_BLOCK = r"(en|de)coders\.\d\."


class SideInput(nn.Module):
    """Features of the shrunken image."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        half, quarter = channels // 2, channels // 4
        self.convs = nn.ModuleList(
            [Conv(3, quarter, 3), Conv(quarter, half, 1), Conv(half, half, 3), Conv(half, channels, 1)]
        )
        self.norm = nn.InstanceNorm2d(channels, affine=True)

    def forward(self, image: Tensor) -> Tensor:
        with ops.unrounded(image):  # in dense haze, `norm` stretches a contrast of a few grey levels
            x = ops.local(self._features, image, reach=2)
        # `norm` written out, since it would take its statistics from one strip and undo channels-last.
        centre = ops.mean(x)[:, :, None, None]
        variance = ops.mean(x, of=lambda x: (x - centre).square())
        scale = (self.norm.weight * torch.rsqrt(variance + self.norm.eps))[:, :, None, None]
        shift = self.norm.bias[:, None, None] - centre * scale
        return ops.local(lambda x: x * scale + shift, x)

    def _features(self, image: Tensor) -> Tensor:
        first, *others = self.convs
        x = first(image)
        for conv in others:
            x = conv(x, before="lrelu")
        return x


class Down(nn.Module):
    """Halve the map, and join it with features of the image at that size."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(channels, 2 * channels, 3, stride=2, padding=1)
        self.side = SideInput(2 * channels)
        self.join = Conv(4 * channels, 2 * channels, 3)

    def forward(self, x: Tensor, image: Tensor) -> Tensor:
        def join(x: Tensor, side: Tensor) -> Tensor:
            return self.join([F.leaky_relu_(self.conv(x)), side.to(x.dtype)])

        return ops.local(join, x, self.side(image), reach=4)


class Up(nn.Module):
    """Double the map, and join it with the encoder's map of that size."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv = nn.ConvTranspose2d(2 * channels, channels, 4, stride=2, padding=1)
        self.join = Conv(2 * channels, channels, 1)

    def forward(self, x: Tensor, skip: Tensor) -> Tensor:
        return ops.local(
            lambda x, skip: F.leaky_relu_(self.join([F.leaky_relu_(self.conv(x)), skip])), x, skip, reach=1
        )


def _from_authors(weights: Weights) -> Weights:
    if not authors.is_authors_layout(weights):
        return weights
    with torch.device("meta"):
        like = CasDyFNet(**authors.authors_settings(weights)).state_dict()
    return authors.from_authors(weights, like)


def _to_authors(network: "CasDyFNet") -> dict[str, Any]:
    if network.settings != Settings(width=network.settings.width, num_rmb=network.settings.num_rmb):
        raise ValueError("the authors released no ablation")
    return {"model": authors.to_authors(network.state_dict())}


def _first_rmb_filters(network: "CasDyFNet") -> list[Any]:
    return next((list(module.convs) for module in network.modules() if isinstance(module, ResidualMultiscaleBlock)), [])


class CasDyFNet(Network):
    """Dehazes RGB in [0, 1]. The keyword arguments are those of `Settings`.

    In eval mode it takes any size and returns one tensor of that size, not clamped.
    In train mode sides are multiples of 4, and it returns `[quarter, half, full]`.
    """

    contract = Contract(
        settings=Settings,
        recognise=recognise,
        convert=_from_authors,
        to_authors=_to_authors,
        multiple=EVAL_MULTIPLE,
        train_multiple=4,
        train_smallest=8,
        least_batch=2,  # it normalises pooled values over the batch
        half=True,
        graphs=True,
        strip_channels=lambda network: None if network.settings.branching == "resolution" else network.settings.width,
        parts={
            "refining blocks (RMB)": _BLOCK + r"branching\.(refine|levels\.\d)",
            "cascade": _BLOCK + "branching",
            "opening mix": _BLOCK + "mix",
            "local fusion": _BLOCK + "local_fusion",
            "global fusion": _BLOCK + "global_fusion",
        },
        filters=_first_rmb_filters,
        branchings=lambda network: [(block.branching, block.branching.branches) for block in network.encoders],
    )

    def __init__(self, **settings: Any) -> None:
        super().__init__()
        self.settings = Settings(**settings)
        widths = [self.settings.width * scale for scale in (1, 2, 4)]
        # Every list runs from full size to quarter size.
        self.stem = Conv(3, widths[0], 3)
        self.encoders = nn.ModuleList(CasDyFBlock(width, self.settings) for width in widths)
        self.downs = nn.ModuleList(Down(width) for width in widths[:2])
        self.decoders = nn.ModuleList(CasDyFBlock(width, self.settings) for width in widths)
        self.ups = nn.ModuleList(Up(width) for width in widths[:2])
        self.heads = nn.ModuleList(Conv(width, 3, 3) for width in widths)

    def compute(self, hazy: Tensor) -> list[Tensor]:
        images = [hazy[:, :, ::step, ::step].contiguous(memory_format=torch.channels_last) for step in (1, 2, 4)]

        x = ops.local(lambda image: F.leaky_relu_(self.stem(image)), images[0], reach=1)
        skips = []
        for level, encoder in enumerate(self.encoders):
            if level > 0:
                skips.append(x)
                x = self.downs[level - 1](x, images[level])
            for stage in cast(CasDyFBlock, encoder).stages():
                x = stage(x)

        outputs = []
        for level in (2, 1, 0):
            if level < 2:
                x = self.ups[level](x, skips.pop())
            for stage in cast(CasDyFBlock, self.decoders[level]).stages():
                x = stage(x)
            if self.training or level == 0:
                outputs.append(images[level] + ops.local(self.heads[level], x, reach=1))
        return outputs
