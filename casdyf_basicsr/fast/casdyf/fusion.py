"""Local and global fusion, with what they predict for each image folded into the next convolution's weight."""

from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ...utils.precision import in_float32
from .. import ops, strips
from ..twins import twin_of
from .layers import conv, linear, mlp

_neighbours: WeakKeyDictionary[nn.Module, dict[object, Tensor]] = WeakKeyDictionary()


@twin_of("LocalFusion", lambda part: {"channels": part.branches * part.width, "branches": part.branches})
def local_fusion(part: Any, branches: Tensor, residual: Tensor | None = None) -> Tensor:
    pooled = ops.mean(branches)
    with in_float32(pooled.device):
        mixing = _mixing(part, pooled)
    maps = [branches] if residual is None else [branches, residual]
    return strips.local(lambda x, *residual: mlp(part.merge, x, mixing, *residual), *maps, into=maps[-1])


def _mixing(part: Any, pooled: Tensor) -> Tensor:
    """Return all the dynamic convolutions and their residuals as one matrix for each image, N × outputs × inputs."""
    n = part.branches
    k = part.width
    picks = _one_hot_neighbours(part, pooled)
    triples = torch.einsum("itj,bjc->bitc", picks, pooled.view(-1, n, k)).flatten(2)
    weight = part.logits.weight.view(n, -1, 3 * k)
    bias = part.logits.bias.view(n, 1, -1)
    logits = torch.baddbmm(bias, triples.transpose(0, 1), weight.mT).transpose(0, 1)
    weights = part.smooth(logits).reshape(-1, n, 3 * k, k).softmax(2).view(-1, n, 3, k, k)
    mixing = torch.einsum("bitco,itj->biojc", weights, picks).reshape(-1, n * k, n * k)
    return mixing + torch.eye(n * k, dtype=pooled.dtype, device=pooled.device)


def _one_hot_neighbours(part: Any, like: Tensor) -> Tensor:
    """Return which branches each one is fused with. It is cached: a CUDA graph can't copy a tensor to the GPU."""
    made = _neighbours.setdefault(part, {})
    key = (like.device, like.dtype)
    if key not in made:
        with torch.inference_mode(False):  # training may follow
            made[key] = F.one_hot(torch.tensor(part.neighbours, device="cpu"), part.branches).to(*key)
    return made[key]


@twin_of("GlobalFusion", lambda part: {"channels": part.value.in_channels})
def global_fusion(part: Any, x: Tensor) -> Tensor:
    # With its statistics fixed, BatchNorm commutes with the mean, so strips need no whole feature map of its output.
    normed = ops.normalise(x, part.norm) if part.norm.training else None
    pooled = ops.mean(x if normed is None else normed)
    with in_float32(pooled.device):
        if normed is None:
            pooled = part.norm(pooled[:, :, None, None]).flatten(1)
        value_gate = linear(part.value_gate, pooled).sigmoid()
        channel_gate = linear(part.channel_gate, F.leaky_relu(linear(part.channel_hidden, pooled))).sigmoid()
        gates = torch.cat([value_gate, channel_gate, torch.ones_like(pooled)], 1)

    def step(x: Tensor) -> Tensor:
        u = part.norm(x) if normed is None else normed
        spatial = ops.filter_reflect(
            conv(part.value, u), part.value_filter.weight.view(1, -1, 9), part.value_filter.bias
        )
        pixel = u * mlp(part.pixel_gate, u).sigmoid()
        return mlp(part.merge, mlp(part.combine, [spatial, u, pixel], gates, residual=x), residual=x)

    return strips.local(step, x, reach=1, into=x)
