"""The shared layers, fused with the steps around them."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn
from torch.nn import functional as F

from ...utils.precision import in_float32
from .. import ops, strips
from ..twins import twin_of


def conv(layer: Any, x: Tensor | Sequence[Tensor], mixing: Tensor | None = None, **steps: Any) -> Tensor:
    """Apply a size-keeping convolution with the `steps` of `ops.conv`.

    `mixing` first scales each image's channels (N×C) or mixes them (N×C×C).
    """
    return ops.conv(x, _mixed(layer, mixing), layer.bias, dilation=layer.dilation[0], groups=layer.groups, **steps)


def linear(layer: Any, pooled: Tensor) -> Tensor:
    """Apply a 1×1 convolution to N×C pooled values."""
    return F.linear(pooled, layer.weight.flatten(1), layer.bias)


def _mlp_arguments(part: Any) -> dict[str, Any]:
    sizes = {
        "inputs": part.expand.in_channels,
        "hidden": part.expand.out_channels,
        "outputs": part.project.out_channels,
    }
    return sizes | {"activation": nn.GELU if _is_gelu(part) else nn.LeakyReLU, "groups": part.expand.groups}


@twin_of("Mlp", _mlp_arguments)
def mlp(
    part: Any, x: Tensor | Sequence[Tensor], mixing: Tensor | None = None, residual: Tensor | None = None
) -> Tensor:
    inputs = [x] if isinstance(x, Tensor) else x
    expand = part.expand
    project = part.project
    activation: ops.Activation = "gelu" if _is_gelu(part) else "lrelu"
    if expand.groups == 1 and ops.fuses_mlp(inputs[0], project.out_channels):
        layers = (_mixed(expand, mixing), expand.bias), (project.weight, project.bias)
        return ops.cpu.mlp(inputs, *layers, activation, residual)

    def step(*maps: Tensor) -> Tensor:
        hidden = conv(expand, maps[: len(inputs)], mixing)
        return conv(project, hidden, before=activation, residual=None if residual is None else maps[-1])

    # Its hidden feature map is the widest of all, so within a strip it takes thinner ones.
    if residual is None:
        return strips.local(step, *inputs)
    return strips.local(step, *inputs, residual)


def _is_gelu(part: Any) -> bool:
    return isinstance(part.activation, nn.GELU)


def _mixed(layer: Any, mixing: Tensor | None) -> Tensor:
    """Fold `mixing` into a weight for each image, which is cheaper than applying it to the feature map."""
    if mixing is None:
        return layer.weight
    with in_float32(mixing.device):
        matrix = layer.weight.flatten(1)
        return (matrix * mixing[:, None] if mixing.ndim == 2 else matrix @ mixing)[..., None, None]
