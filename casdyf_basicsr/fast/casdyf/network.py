"""The U shape around the blocks."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ...utils.precision import in_float32
from .. import ops, strips
from ..twins import run, twin_of
from .layers import conv


def full_size_channels(network: Any) -> int:
    """Return the channels of CasDyF-Net's full-size feature maps, or 0 for another network."""
    return network.settings.width if "CasDyFNet" in (kind.__name__ for kind in type(network).__mro__) else 0


@twin_of("SideInput", lambda part: {"channels": part.norm.num_features})
def side_input(part: Any, image: Tensor) -> Tensor:
    def step(x: Tensor) -> Tensor:
        for index, layer in enumerate(part.convs):
            x = conv(layer, x, before="lrelu" if index else None)
        return x

    with in_float32(strips.device_for(image)):
        return _instance_norm(part.norm, strips.local(step, image, reach=strips.reach(part)))


def _instance_norm(norm: nn.InstanceNorm2d, x: Tensor) -> Tensor:
    """Apply `norm`. PyTorch's own would take its statistics from one strip, and undo channels-last."""
    centre = ops.mean(x)[:, :, None, None]
    variance = ops.mean(x, of=lambda x: (x - centre).square())
    scale = (norm.weight * torch.rsqrt(variance + norm.eps))[:, :, None, None]
    shift = norm.bias[:, None, None] - centre * scale
    return strips.local(lambda x: torch.addcmul(shift, x, scale), x, into=x)


@twin_of("Down", lambda part: {"channels": part.conv.in_channels})
def down(part: Any, x: Tensor, image: Tensor) -> Tensor:
    def step(x: Tensor, side: Tensor) -> Tensor:
        return conv(part.join, [F.leaky_relu_(part.conv(x)), side.to(x.dtype)])

    side = run(part.side, image)
    return strips.local(step, x, side, reach=4, into=side if side.dtype == x.dtype else None)


@twin_of("Up", lambda part: {"channels": part.conv.out_channels})
def up(part: Any, x: Tensor, skip: Tensor) -> Tensor:
    def step(x: Tensor, skip: Tensor) -> Tensor:
        return ops.activate(conv(part.join, [F.leaky_relu_(part.conv(x)), skip]), "lrelu")

    return strips.local(step, x, skip, reach=2, into=skip)


@twin_of("CasDyFNet", lambda part: dict(part.settings))
def network(part: Any, hazy: Tensor) -> list[Tensor]:
    images = [hazy[:, :, ::step, ::step].contiguous(memory_format=torch.channels_last) for step in (1, 2, 4)]
    x = strips.local(lambda image: ops.activate(conv(part.stem, image), "lrelu"), images[0], reach=1)
    skips = []
    outputs = []
    for level in (0, 1, 2):
        if level > 0:
            skips.append(x)
            x = run(part.downs[level - 1], x, images[level])
        x = run(part.encoders[level], x)
    for level in (2, 1, 0):
        if level < 2:
            x = run(part.ups[level], x, skips.pop())
        x = run(part.decoders[level], x)
        if part.training or level == 0:
            outputs.append(images[level] + strips.local(partial(conv, part.heads[level]), x, reach=1))
    return outputs
