"""Shrinking an array and removing its haze in little memory: one band of rows at a time is converted to floats.

The result is the network's own, to within rounding.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ..images import white_of
from . import twin
from .enlarging import bilinear_weights, row_positions

_BAND_PIXELS = 2**16  # so that a band and its temporaries stay in the cache
_GPU_BAND_PIXELS = 2**21


def shrunken(image: np.ndarray, side: int) -> Tensor:
    """Return the image as 1×3×h×w floats in [0, 1], with any side that is longer than `side` averaged down to it."""
    height, width = image.shape[:2]
    short = np.empty((min(height, side), width * 3), np.float32)
    # The bands are half as large here, since a matrix product's cost grows with the square of a band's height.
    step = max(_BAND_PIXELS // 2 * len(short) // (height * width), 1)
    for cells, rows, shares in _row_shares(height, len(short), step):
        floats = torch.from_numpy(image[rows].astype(np.float32, order="C")).flatten(1)
        torch.mm(shares, floats, out=torch.from_numpy(short[cells]))
    small = cv2.resize(short.reshape(-1, width, 3), (min(width, side), len(short)), interpolation=cv2.INTER_AREA)
    return torch.from_numpy(small).permute(2, 0, 1)[None].contiguous().div_(white_of(image))


@lru_cache(4)
def _row_shares(height: int, cells: int, step: int) -> list[tuple[slice, slice, Tensor]]:
    """Return bands of `step` cells, each with the rows that it covers and their weights in each cell's mean."""
    edges = np.linspace(0, height, cells + 1)[:, None]
    tops = np.arange(height)
    bands = []
    for first in range(0, cells, step):
        ends = edges[first : first + step + 1]
        rows = slice(int(ends[0, 0]), int(np.ceil(ends[-1, 0])))
        overlaps = np.diff(ends.clip(tops[rows], tops[rows] + 1), axis=0) * cells / height
        bands.append((slice(first, first + step), rows, torch.from_numpy(overlaps).float()))
    return bands


def without_haze(network: Any, image: np.ndarray, haze: Tensor, strength: float, may_compile: bool) -> np.ndarray:
    """Return the H×W×3 `image`, with the 1×C×h×w estimate `haze` removed."""
    is_thumbnail = image.size <= 3 * _BAND_PIXELS  # which is never worth compiling for
    if may_compile and not is_thumbnail and haze.is_cpu and twin.has_twin(network):
        return twin.without_haze(image, haze, strength)
    result = np.empty(image.shape, image.dtype)
    white = white_of(image)
    for rows, band in _enlarged(haze, *image.shape[:2]):
        hazy = torch.from_numpy(np.array(image[rows].transpose(2, 0, 1), np.float32, order="C")).to(haze.device)
        clear = network.remove(hazy[None].mul_(1 / white), band, strength)[0].clamp_(0, 1)
        if image.dtype.kind == "u":
            clear = clear.mul_(white).add_(0.5)
        for channel, plane in enumerate(clear.cpu().numpy()):
            result[rows, :, channel] = plane
    return result


def _enlarged(haze: Tensor, height: int, width: int) -> Iterator[tuple[slice, Tensor]]:
    """Yield bands of rows, each with its part of `haze` enlarged. The columns are enlarged once, for all bands."""
    cells = haze.shape[2]
    positions = row_positions(cells, height)
    weights = bilinear_weights(torch.from_numpy(positions)[:, None], cells).float().to(haze)
    wide = F.interpolate(haze[0], width, mode="linear")
    step = max((_BAND_PIXELS if haze.is_cpu else _GPU_BAND_PIXELS) // width, 1)
    for top in range(0, height, step):
        rows = slice(top, top + step)
        near = slice(int(positions[rows][0]), int(positions[rows][-1]) + 2)  # the cells that these rows lie between
        yield rows, torch.bmm(weights[rows, near].expand(len(wide), -1, -1), wide[:, near])[None]
