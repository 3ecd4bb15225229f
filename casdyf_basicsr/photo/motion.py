"""How the picture changed from one frame to the next: the camera's gain, movement, and cuts.

Pictures are 1×3×h×w in [0, 1], on the CPU.
"""

import math

import cv2
import torch
from torch import Tensor
from torch.nn import functional as F

_CELLS = 32  # pictures are compared on a grid with this many cells a side
_MARGIN = 8  # pixels of padding for the optical flow
_MIN_CORRELATION = 0.6  # of two frames of one shot
_LARGEST_GAIN = 1.25  # within one shot
_LARGEST_CHANGE = 0.06  # of the median cell, within one shot
_NOISE = 0.004


def camera_gain(before: Tensor, after: Tensor) -> Tensor:
    """How much brighter each channel became, as 1×3×1×1. It is a median, which ignores whatever passes by.

    Flat cells count most, since movement changes them least. Black and clipped ones, such as borders, don't count.
    """
    before, after = (F.adaptive_avg_pool2d(x, _CELLS) for x in (before, after))
    spread = (F.max_pool2d(before, 3, 1, 1) + F.max_pool2d(-before, 3, 1, 1)).amax(1, keepdim=True)
    usable = (torch.minimum(before, after) > 0.08) & (torch.maximum(before, after) < 0.98)
    ratios, order = torch.where(usable, after / before, 1).flatten(2).sort()
    weights = (usable * before / (spread + 5 * _NOISE)).flatten(2).gather(2, order).cumsum(2)
    weighted_median = torch.searchsorted(weights, weights[..., -1:] / 2)
    return ratios.gather(2, weighted_median)[..., None]


def is_cut(before: Tensor, after: Tensor, gain: Tensor) -> bool:
    """Whether `after` starts a new shot: most of the picture has changed by much, or no longer correlates.

    The correlation is needed because two views in thick fog differ by only a few grey levels.
    Each row's mean is left out of the correlation, since most views are bright above and dark below.
    """
    before, after = (F.adaptive_avg_pool2d(x, _CELLS // 2) for x in (before * gain, after))
    change = (after - before).abs().amax(1).median()
    first, second = (x - x.mean(3, keepdim=True) for x in (before, after))
    spreads = (first.square().mean() + _NOISE**2) * (second.square().mean() + _NOISE**2)
    unlike = (first * second).mean() + _NOISE**2 < _MIN_CORRELATION * spreads.sqrt() and change > _NOISE
    return bool(unlike or change > _LARGEST_CHANGE or gain.log().abs().max() > math.log(_LARGEST_GAIN))


def with_camera(maps: list[Tensor], before: Tensor, after: Tensor) -> list[Tensor]:
    """Move `maps` of the picture `before` to `after`, by the affine motion that most of the optical flow agrees on.

    The flow itself would drag the road along with a car. All these have one size.
    """
    # Farnebäck's method damps the flow where contrast is faint, and invents some at the edges.
    later, earlier = (F.pad(1000 * x.mean(1), [_MARGIN] * 4, "replicate")[0].numpy() for x in (after, before))
    flow = cv2.calcOpticalFlowFarneback(later, earlier, None, 0.5, 1, 15, 2, 5, 1.1, 0)
    grid = F.affine_grid(torch.eye(2, 3)[None], list(after.shape), align_corners=False)
    height, width = after.shape[2:]
    flow_inside = torch.from_numpy(flow)[_MARGIN:-_MARGIN, _MARGIN:-_MARGIN]
    moved = grid + 2 * flow_inside / torch.tensor([width, height])  # the grid runs from -1 to 1
    starts, ends = (x[0, 2::4, 2::4].reshape(-1, 2).numpy() for x in (grid, moved))
    affine = torch.from_numpy(cv2.estimateAffine2D(starts, ends, method=cv2.LMEDS)[0]).float()
    grid = F.affine_grid(affine[None], list(after.shape), align_corners=False)
    return [F.grid_sample(x, grid, padding_mode="border", align_corners=False) for x in maps]
