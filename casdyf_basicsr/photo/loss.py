"""The loss that trained the `photo` weights."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_REGION = 8  # the side, in pixels, of the squares in which hue and contrast are compared
_PATCH = 4  # the same for blotches
_FAINTEST = 0.006  # contrast below this is not seen
_SHADOW = 0.06  # detail below this is lost on most screens
_THICK = 0.6  # the mean loss of log contrast from which haze counts as thick
_EDGE = 0.04  # a step between patches that hides half of an error


class PhotoLoss(nn.Module):
    """L1 on the pixels, with terms on each region's hue and contrast, and on blotches in flat areas.

    L1 alone leaves haze wherever the network is unsure, and barely penalises a colour cast or a halo.
    Too little contrast costs `1 + boldness`, and too much `1 - boldness`.
    `extra_contrast` asks for more than the target's, by that share of the log contrast that thick haze took away.
    `crush_weight` weights a term on pixels that end nearly black. These last two need the hazy image.
    """

    graphs = True

    def __init__(
        self,
        loss_weight: float = 1.0,
        hue_weight: float = 1.0,
        contrast_weight: float = 0.15,
        blotch_weight: float = 2.5,
        boldness: float = 0.65,
        extra_contrast: float = 0.0,
        crush_weight: float = 0.0,
    ) -> None:
        super().__init__()
        if not -1 <= boldness <= 1:
            raise ValueError(f"boldness must be from -1 to 1, not {boldness}")
        self.loss_weight = loss_weight
        self.hue_weight = hue_weight
        self.contrast_weight = contrast_weight
        self.blotch_weight = blotch_weight
        self.boldness = boldness
        self.extra_contrast = extra_contrast
        self.crush_weight = crush_weight

    def forward(self, pred: Tensor, target: Tensor, hazy: Tensor | None = None) -> Tensor:
        error = pred - target
        hue = _hue_error(error)
        contrast = self._contrast_error(pred.to(error.dtype), target, hazy)
        blotches = _blotches(error, target)
        extras = self.hue_weight * hue + self.contrast_weight * contrast + self.blotch_weight * blotches
        if self.crush_weight and hazy is not None:
            extras = extras + self.crush_weight * _crushing(pred, hazy)
        return self.loss_weight * (error.abs().mean() + extras)

    def _contrast_error(self, pred: Tensor, target: Tensor, hazy: Tensor | None) -> Tensor:
        wanted = _log_contrast(target)
        if self.extra_contrast and hazy is not None:
            lost = (wanted - _log_contrast(hazy)).clamp(0, 1)
            wanted = wanted + self.extra_contrast * lost * (lost.mean((2, 3), keepdim=True) / _THICK).clamp(max=1) ** 2
        # Neighbours are averaged first. Asking each region for its own contrast would make blotches.
        lacking = F.avg_pool2d(wanted - _log_contrast(pred), 3, 2, 1, count_include_pad=False)
        return (lacking.abs() + self.boldness * lacking).mean()


def _hue_error(error: Tensor) -> Tensor:
    """Measure how far each region's mean error is from grey."""
    regions = _averaged(error, _REGION)
    return (regions - regions.mean(1, keepdim=True)).abs().mean()


def _blotches(error: Tensor, target: Tensor) -> Tensor:
    """Measure the steps in the error between patches. They count less where the target has an edge that hides them."""
    return (_steps(_averaged(error, _PATCH)) / (1 + _steps(_averaged(target, _PATCH)) / _EDGE)).mean()


def _crushing(pred: Tensor, hazy: Tensor) -> Tensor:
    """Measure how far pixels end below both `_SHADOW` and half of their hazy brightness."""
    darkest_allowed = (hazy.amax(1) / 2).clamp(max=_SHADOW)
    return (darkest_allowed - pred.amax(1)).relu().mean()


def _log_contrast(image: Tensor) -> Tensor:
    return torch.log(_averaged(_steps(image), _REGION) + _FAINTEST)


def _steps(image: Tensor) -> Tensor:
    """How much each pixel's grey differs from the ones above it and to its left."""
    grey = image.mean(1, keepdim=True)
    return (grey[..., 1:, 1:] - grey[..., :-1, 1:]).abs() + (grey[..., 1:, 1:] - grey[..., 1:, :-1]).abs()


def _averaged(image: Tensor, side: int) -> Tensor:
    return F.avg_pool2d(image, side, ceil_mode=True)
