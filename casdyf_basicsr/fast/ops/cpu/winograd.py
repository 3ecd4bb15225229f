"""3×3 convolutions with a quarter of the multiplications: F(4×4, 3×3) of Lavin and Gray (arXiv 1509.09308).

A 6×6 tile of the input and the weight are each transformed, multiplied place by place, and turned into 4×4 outputs.
Across channels, each of the 36 places is then one matrix product. The transforms pay only with many channels.
In float32 they round less than twice as much as the direct sum does. Fewer bits would not do.
"""

import math
from collections.abc import Iterator

import numpy as np
import torch
from numpy.polynomial import polynomial
from torch import Tensor
from torch.nn import functional as F

from ....utils.precision import without_tf32
from ..layout import map_of, pixels_of

_POINTS = np.array([0, 0.625, -0.625, 1.5, -1.5])  # and infinity; these round less than the usual ±1 and ±2
_CHUNK_VALUES = 2**18  # for each thread, so that a chunk's transforms stay in the cache


def _transforms() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Toom-Cook's matrices for 6 inputs, 3 taps and 4 outputs. Each has a row for each point."""
    others = [polynomial.polyfromroots(np.delete(_POINTS, i)) for i in range(5)]
    inputs = np.array([*(np.append(row, 0) for row in others), polynomial.polyfromroots(_POINTS)])
    taps, outputs = (np.vstack([polynomial.polyvander(_POINTS, n - 1), np.eye(n)[-1]]) for n in (3, 4))
    taps[:5] /= [[polynomial.polyval(point, row)] for point, row in zip(_POINTS, others, strict=True)]
    return inputs, np.kron(taps, taps), outputs


_INPUTS, _TAPS, _OUTPUTS = map(torch.from_numpy, _transforms())


@without_tf32()
def convolve(x: Tensor, weight: Tensor, bias: Tensor, dilation: int) -> Tensor:
    out = _room(x, len(weight), dilation)
    factors = _factors(weight)
    bias = bias.repeat(dilation)
    for tiles, target in _chunks(_tiles(_padded(x, dilation, dilation), dilation, 6), _tiles(out, dilation, 4)):
        torch.add(_outputs(_transformed(tiles, _INPUTS), factors, target), bias, out=target)
    return _cropped(out, x)


@without_tf32()
def gradients(x: Tensor, grad: Tensor, weight: Tensor, dilation: int) -> tuple[Tensor, Tensor]:
    """Return the gradients of `x` and `weight`, which share the transformed tiles of `grad`."""
    outs, ins = weight.shape[:2]
    grad_x = _room(x, ins, dilation)
    factors = _factors(weight.transpose(0, 1).flip(2, 3))
    grad_factors = torch.zeros_like(factors)
    for grad_tiles, x_tiles, target in _chunks(
        _tiles(_padded(grad, dilation, dilation), dilation, 6),
        _tiles(_padded(x, dilation, 0), dilation, 4),
        _tiles(grad_x, dilation, 4),
    ):
        grads = _transformed(grad_tiles, _INPUTS).view(36, -1, outs)
        grad_factors.baddbmm_(grads.mT, _transformed(x_tiles, _OUTPUTS).view(36, -1, ins))
        target.copy_(_outputs(grads, factors, target))
    taps = _TAPS.T.to(x.dtype) @ grad_factors.flatten(1)
    return _cropped(grad_x, x), taps.flip(0).T.reshape(outs, ins, 3, 3)


def _outputs(inputs: Tensor, factors: Tensor, like: Tensor) -> Tensor:
    products = torch.bmm(inputs.view(36, -1, factors.shape[1]), factors)
    return _transformed(products.view(6, 6, -1), _OUTPUTS.T).view(like.shape)


def _transformed(tiles: Tensor, matrix: Tensor) -> Tensor:
    """`matrix` applied along each of the first two axes."""
    matrix = matrix.to(tiles.dtype)
    tiles = tiles.contiguous().flatten(2)
    for _ in range(2):
        tiles = torch.bmm(matrix.expand(tiles.shape[1], -1, -1), tiles.transpose(0, 1))
    return tiles


def _factors(weight: Tensor) -> Tensor:
    outs, ins = weight.shape[:2]
    return (_TAPS.to(weight.dtype) @ weight.permute(2, 3, 1, 0).reshape(9, -1)).view(36, ins, outs)


def _tiles(x: Tensor, dilation: int, side: int) -> Tensor:
    """A view of `x` as side×side×images×rows×…. A dilated convolution's tiles are interleaved."""
    batch, channels, height, width = x.shape
    grid = pixels_of(x).view(batch, height // dilation, dilation, width // dilation, dilation * channels)
    return grid.unfold(1, side, 4).unfold(3, side, 4).permute(5, 6, 0, 1, 2, 3, 4)


def _chunks(*tiles: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """Yield the same few rows of tiles, or the same few images, of each feature map."""
    rows = math.ceil(_CHUNK_VALUES * torch.get_num_threads() / tiles[-1][:, :, 0, 0].numel())
    images = max(rows // tiles[-1].shape[3], 1)
    for some in zip(*(each.split(images, 2) for each in tiles), strict=True):
        yield from zip(*(each.split(rows, 3) for each in some), strict=True)


def _padded(x: Tensor, dilation: int, border: int) -> Tensor:
    """With zeros up to a whole number of tiles, and a border of them."""
    below, right = (-side % (4 * dilation) + border for side in x.shape[2:])
    return map_of(F.pad(pixels_of(x), (0, 0, border, right, border, below))) if below or right else x


def _room(x: Tensor, channels: int, dilation: int) -> Tensor:
    """Return an empty feature map of the size of `x`, rounded up to a whole number of tiles."""
    shape = len(x), channels, *(side + -side % (4 * dilation) for side in x.shape[2:])
    return torch.empty(shape, dtype=x.dtype, device=x.device, memory_format=torch.channels_last)


def _cropped(out: Tensor, like: Tensor) -> Tensor:
    if out.shape[2:] == like.shape[2:]:
        return out
    return out[:, :, : like.shape[2], : like.shape[3]].clone(memory_format=torch.channels_last)
