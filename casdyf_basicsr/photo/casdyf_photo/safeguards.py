"""Corrections to the network's estimate, for what real photos have and its synthetic haze lacks.

They apply outside training. All maps are N×C×h×w, the size of the image `small`.
"""

import torch
from torch import Tensor

from . import removal

_LEAST_DETAIL = 0.005
_BRIGHT_SHARE = 0.04
_MOST_ABOVE_BRIGHT = 1.15
_MOST_VEIL = 0.88
_LEAST_MEAN = 0.33
_MOST_EXTRA_LIFT = 3.0


def safeguarded(
    small: Tensor, detail: Tensor, transmission: Tensor, lift: Tensor, airlight: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the corrected transmission, lift and airlight. `detail` is the image's local contrast, at any size."""
    # Where nothing shows through, as on a blank wall, there is nothing to bring back.
    veil = (1 - transmission) * (detail.amax((2, 3), keepdim=True) / _LEAST_DETAIL - 1).clamp(0, 1)

    # A lamp in fog is taken for the airlight, which is seldom far above what a good part of the picture shows.
    grey = small.mean(1).flatten(1)
    bright = grey.topk(round(_BRIGHT_SHARE * grey.shape[1])).values[:, -1, None, None, None]
    excess = (_mean(airlight) / (_MOST_ABOVE_BRIGHT * bright + 0.01)).clamp(1.0, 1.5)
    airlight = airlight / excess
    # Haze only adds light, so a region holds no more of it than its darkest channel does. More would crush it.
    veil = torch.minimum(veil, _MOST_VEIL * (small / airlight).amin(1, keepdim=True).clamp(max=1.0))
    transmission = 1 - veil
    veil = veil.relu()

    clear = removal.remove(small, torch.cat([torch.zeros_like(veil), transmission, lift, airlight], 1))
    # Few landscapes are purple, so purple that the removal adds to the hazy parts was the haze's own colour.
    added = (_purple(clear, veil) - _purple(small, veil).relu()).relu()
    gain = _mean(veil * veil / (1 - veil)) / (_mean(veil) + 0.01)
    shift = (added / (gain + 0.05)).clamp(max=0.06)
    airlight = airlight + torch.cat([shift, -2 * shift, shift], 1) / 3

    # A camera exposes for the haze, so the picture can be left dark once that has gone.
    shortfall = ((0.85 * _mean(small)).clamp(max=_LEAST_MEAN) - _mean(clear)).relu()
    response = _mean(veil * clear * (1 - clear / airlight).relu() / (1 + lift * veil))
    return transmission, lift + (shortfall / (response + 0.005)).clamp(max=_MOST_EXTRA_LIFT), airlight


def _purple(image: Tensor, weights: Tensor) -> Tensor:
    """How far the weighted mean colour's green is below both its red and its blue."""
    red, green, blue = ((image * weights).mean((2, 3), keepdim=True) / (_mean(weights) + 0.01)).split(1, 1)
    return torch.minimum(red, blue) - green


def _mean(maps: Tensor) -> Tensor:
    return maps.mean((1, 2, 3), keepdim=True)
