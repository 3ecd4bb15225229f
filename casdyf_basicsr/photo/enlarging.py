"""Enlarging small maps to the size of a picture."""

import torch
from torch import Tensor


def enlarged(maps: Tensor, like: Tensor) -> Tensor:
    """Resize `maps` bilinearly to the size of `like`. onnxruntime's own resizing takes three times as long."""

    def matrix(cells: int, size: int) -> Tensor:
        return (1 - (pixel_centres(cells, size, maps).clamp(0, cells - 1) - counting(cells, maps)).abs()).relu()

    with torch.autocast(maps.device.type, enabled=False):
        return matrix(maps.shape[2], like.shape[2]) @ (maps @ matrix(maps.shape[3], like.shape[3]).T)


def pixel_centres(cells: int, size: int, like: Tensor) -> Tensor:
    """`size`×1: where each pixel's centre lies among `cells` cells."""
    edges = counting(size + 1, like)[:, None]
    return (edges[:-1] + 0.5) * (cells / edges[-1]) - 0.5


def counting(length: int, like: Tensor) -> Tensor:
    return torch.arange(length, device=like.device).to(like.dtype)
