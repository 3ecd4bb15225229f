"""Enlarging small maps bilinearly to the size of a picture. An element of a small map is called a cell.

Everything here samples as `F.interpolate` does with `align_corners=False`. Pixel `i` of `size` lies at the position
`(i + 0.5) · cells / size − 0.5`, where the centre of cell `j` lies at `j`.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F


def interpolated(maps: Tensor, like: Tensor) -> Tensor:
    """Resize `maps` to the size of `like`, with PyTorch's own operation."""
    return F.interpolate(maps, like.shape[2:], mode="bilinear", align_corners=False)


def enlarged(maps: Tensor, like: Tensor) -> Tensor:
    """Resize `maps` to the size of `like`, with matrices. onnxruntime's own resizing takes three times as long."""

    def matrix(cells: int, size: int) -> Tensor:
        return bilinear_weights(pixel_positions(cells, size, maps), cells)

    with torch.autocast(maps.device.type, enabled=False):
        return matrix(maps.shape[2], like.shape[2]) @ (maps @ matrix(maps.shape[3], like.shape[3]).T)


def bilinear_weights(positions: Tensor, cells: int) -> Tensor:
    """Return the size×`cells` matrix of each cell's weight at each of the size×1 `positions`."""
    distances = (positions.clamp(0, cells - 1) - indices(cells, positions)).abs()
    return (1 - distances).relu()


def pixel_positions(cells: int, size: int, like: Tensor) -> Tensor:
    """Return the position of each pixel, as a `size`×1 tensor of `like`'s type."""
    edges = indices(size + 1, like)[:, None]
    return (edges[:-1] + 0.5) * (cells / edges[-1]) - 0.5  # `edges[-1]` is `size` as a tensor, for ONNX's sake


def row_positions(cells: int, height: int) -> np.ndarray:
    """Return `pixel_positions` in float64 and clipped to the map, for code that uses them as indices.

    The two round differently, so writing either in the other's way would change results in their last bit.
    """
    return ((np.arange(height) + 0.5) * cells / height - 0.5).clip(0, cells - 1)


def indices(length: int, like: Tensor) -> Tensor:
    """Return 0, 1, ..., `length` − 1, with `like`'s type and device."""
    return torch.arange(length, device=like.device).to(like.dtype)
