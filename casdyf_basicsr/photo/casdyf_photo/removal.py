"""A haze estimate, and how it is taken out of an image of any size.

An estimate is N×6 small maps that cover the whole image. The first two give the transmission as a linear function of a
pixel's least channel, so that it follows edges far finer than the maps. Then come the lift and the airlight's colour.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from ..photonet.removal import add_softly

_LEAST_TRANSMISSION = 0.15  # below this, noise and JPEG blocks gain more than the scene does
_GUIDE_RADIUS = 2
_GUIDE_EPS = 1e-3
_KNEE = 0.8
_MARGIN = 1e-6  # keeps the room to black and white, a divisor, above 0


def pack(small: Tensor, transmission: Tensor, lift: Tensor, airlight: Tensor) -> Tensor:
    """The estimate for the image `small`, by the fast guided filter (He and Sun, 2015). All four have one size."""
    guide = small.amin(1, keepdim=True)
    means = _box(torch.cat([guide, transmission, guide * transmission, guide * guide], 1))
    mean_guide, mean_transmission, mean_product, mean_square = means.split(1, 1)
    slope = (mean_product - mean_guide * mean_transmission) / (mean_square - mean_guide.square() + _GUIDE_EPS)
    return torch.cat([_box(torch.cat([slope, mean_transmission - slope * mean_guide], 1)), lift, airlight], 1)


def remove(hazy: Tensor, haze: Tensor, strength: Tensor | float = 1) -> Tensor:
    """Undo `hazy = clear · t + A · (1 − t)`, pixel by pixel. `haze` is an estimate enlarged to `hazy`'s size."""
    hazy = hazy.clamp(_MARGIN, 1 - _MARGIN)
    slope, offset, lift, airlight = haze.split([1, 1, 1, 3], 1)
    transmission = torch.addcmul(offset, slope, hazy.amin(1, keepdim=True)).clamp(_LEAST_TRANSMISSION, 1.0)
    if isinstance(strength, Tensor) or strength != 1:
        transmission = transmission.pow(strength).clamp(min=_LEAST_TRANSMISSION / 2)
    clear = add_softly(hazy, hazy - airlight, transmission.reciprocal() - 1, _KNEE)
    # Haze adds to light, not to a file's gamma-coded values, so the formula alone leaves the midtones too dark.
    # This curve raises them. It keeps black and the airlight, and does nothing where there was no haze.
    flatness = (1 + lift * (1 - transmission)).reciprocal()
    return clear / torch.addcdiv(flatness, clear * (1 - flatness), airlight)


def _box(maps: Tensor) -> Tensor:
    return F.avg_pool2d(maps, 2 * _GUIDE_RADIUS + 1, 1, _GUIDE_RADIUS, count_include_pad=False)
