"""CasDyF-Net: Image Dehazing via Cascaded Dynamic Filters (Wang and He, arXiv 2409.08510).

This is the function of the authors' released network, which differs from the paper's text in places (docs/network.md).
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ... import ops
from ..spec import Contract, Network, Weights
from . import authors
from .block import CasDyFBlock
from .layers import Conv, call, structure
from .own_parts import OwnPart
from .recognition import recognise
from .rmb import ResidualMultiscaleBlock
from .settings import Settings

# The layers need only multiples of 4, but the network pools over the padding too, and the authors pad to 8.
EVAL_MULTIPLE = 8
_BLOCK = r"(en|de)coders\.\d\."


class WholeMapNorm(nn.InstanceNorm2d):
    """InstanceNorm written out, since PyTorch's would take its statistics from one strip and undo channels-last."""

    def forward(self, x: Tensor) -> Tensor:
        centre = ops.mean(x)[:, :, None, None]
        variance = ops.mean(x, of=lambda x: (x - centre).square())
        scale = (self.weight * torch.rsqrt(variance + self.eps))[:, :, None, None]
        shift = self.bias[:, None, None] - centre * scale
        return ops.local(lambda x: torch.addcmul(shift, x, scale), x, into=x)


class SideInput(nn.Module):
    """Features of the shrunken image."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        half, quarter = channels // 2, channels // 4
        self.convs = nn.ModuleList(
            [Conv(3, quarter, 3), Conv(quarter, half, 1), Conv(half, half, 3), Conv(half, channels, 1)]
        )
        self.norm = WholeMapNorm(channels, affine=True)

    def forward(self, image: Tensor) -> Tensor:
        with ops.unrounded(image):  # in dense haze, `norm` stretches a contrast of a few grey levels
            return call(self.norm, ops.local(self._features, image, reach=ops.reach(self.convs)))

    def _features(self, image: Tensor) -> Tensor:
        first, *others = self.convs
        x = call(first, image)
        for conv in others:
            x = call(conv, x, before="lrelu")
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
            return call(self.join, [F.leaky_relu_(self.conv(x)), side.to(x.dtype)])

        side = self.side(image)
        reach = 1 + ops.reach(self.conv) + 2 * ops.reach(self.join)
        return ops.local(join, x, side, reach=reach, into=side if side.dtype == x.dtype else None)


class Up(nn.Module):
    """Double the map, and join it with the encoder's map of that size."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv = nn.ConvTranspose2d(2 * channels, channels, 4, stride=2, padding=1)
        self.join = Conv(2 * channels, channels, 1)

    def forward(self, x: Tensor, skip: Tensor) -> Tensor:
        def join(x: Tensor, skip: Tensor) -> Tensor:
            return ops.activate(call(self.join, [F.leaky_relu_(self.conv(x)), skip]), "lrelu")

        return ops.local(join, x, skip, reach=ops.reach(self.join) + self.conv.kernel_size[0] // 2, into=skip)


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

    built: list[object] | None  # its structure as built; None with parts of the user's own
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
        as_built=lambda network: type(network) is CasDyFNet and structure(network) == network.built,
        strip_channels=lambda network: None if network.settings.branching == "resolution" else network.settings.width,
        parts={
            "refining blocks (RMB)": _BLOCK + r"branching\.(refine|levels\.\d)",
            "cascade": _BLOCK + "branching",
            "opening mix": _BLOCK + "mix",
            "local fusion": _BLOCK + "local_fusion",
            "global fusion": _BLOCK + "global_fusion",
        },
        filters=_first_rmb_filters,
        branchings=lambda network: [(block.branching, block.branches) for block in network.encoders],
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
        self.built = None if any(isinstance(module, OwnPart) for module in self.modules()) else structure(self)

    def _open(self, image: Tensor) -> Tensor:
        return ops.activate(call(self.stem, image), "lrelu")

    def compute(self, hazy: Tensor) -> list[Tensor]:
        images = [hazy[:, :, ::step, ::step].contiguous(memory_format=torch.channels_last) for step in (1, 2, 4)]

        x = ops.local(self._open, images[0], reach=ops.reach(self.stem))
        skips = []
        for level, encoder in enumerate(self.encoders):
            if level > 0:
                skips.append(x)
                x = self.downs[level - 1](x, images[level])
            x = call(encoder, x)

        outputs = []
        for level in (2, 1, 0):
            if level < 2:
                x = self.ups[level](x, skips.pop())
            x = call(self.decoders[level], x)
            if self.training or level == 0:
                head = self.heads[level]
                outputs.append(images[level] + ops.local(partial(call, head), x, reach=ops.reach(head)))
        return outputs
