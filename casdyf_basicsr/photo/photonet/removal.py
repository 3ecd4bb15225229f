"""A haze estimate, and how it is taken out of an image of any size, pixel by pixel."""

from typing import NamedTuple

import torch
from torch import Tensor

_KNEE = 0.75
_LUMA_WEIGHT = 0.05  # luma is far noisier than chroma, and has far more detail
_MARGIN = 1e-6  # keeps the room to black and white, a divisor, above 0


class Haze(NamedTuple):
    """Smooth maps that cover the whole image. An estimate is these, concatenated."""

    airlight: Tensor
    """RGB: the haze's colour."""
    target: Tensor
    """RGB: what that colour becomes. This sets the exposure and the white balance."""
    transmission: Tensor
    """The transmission of things that are nearly as bright as the airlight."""
    darker: Tensor
    """How fast the transmission rises as a pixel gets darker than the airlight, as near things are."""
    brighter: Tensor
    """The same as it gets brighter, as lamps are."""
    lift: Tensor
    """How much the midtones are raised."""
    damping: Tensor
    """From 0, where colour gains as much as contrast does, to 1, where it gains nothing."""
    local_mean: Tensor
    """RGB: the hazy image itself, blurred."""
    noise: Tensor
    """The squared distance from that mean at which half of a pixel's difference in chroma is taken for noise."""

    @classmethod
    def of(cls, maps: Tensor) -> "Haze":
        return cls(*maps.split([3, 3, 1, 1, 1, 1, 1, 3, 1], 1))


def only_where(inside: Tensor, maps: Tensor) -> Tensor:
    """Return the estimate `maps` where `inside` is 1, and one of clear air, which changes nothing, where it is 0."""
    airlight = Haze.of(maps).airlight
    zero = torch.zeros_like(inside)
    clear = Haze(
        airlight=airlight,
        target=airlight,
        transmission=zero + 1,
        darker=zero,
        brighter=zero,
        lift=zero,
        damping=zero,
        local_mean=airlight,
        noise=zero,
    )
    return maps * inside + torch.cat(clear, 1) * (1 - inside)


def remove(hazy: Tensor, maps: Tensor, strength: Tensor | float = 1) -> Tensor:
    """Undo `hazy = clear · t + A · (1 − t)`. `maps` is an estimate, enlarged to `hazy`'s size."""
    haze = Haze.of(maps)
    image = hazy.clamp(_MARGIN, 1 - _MARGIN)
    airlight = grey(haze.airlight)
    target = grey(haze.target)
    contrast = _denoised(image, haze) - haze.airlight
    grey_contrast = grey(contrast)
    relative = grey_contrast / airlight
    transmission = haze.transmission + torch.maximum(haze.brighter * relative, -haze.darker * relative)
    clear = relative / transmission
    # Haze adds to light, not to a file's gamma-coded values, so the formula alone leaves the midtones too dark.
    # This curve keeps black and the airlight, and raises what lies between.
    clear = clear / (1 + haze.lift * (1 + clear).clamp(0, 1))
    colour_gain = target / (airlight * torch.addcmul(transmission, 1 - transmission, haze.damping))
    change = torch.addcmul(haze.target, contrast, colour_gain) + (target * clear - grey_contrast * colour_gain) - image
    # Strength up to 1 scales that change. Any more removes further haze.
    extra = (strength - 1).relu() if isinstance(strength, Tensor) else max(strength - 1, 0)  # exports pass a tensor
    result = add_softly(image, change, strength - extra)
    if isinstance(extra, Tensor) or extra:
        haziness = 1 - haze.transmission.square().square()  # thin haze counts nearly in full, and clear air not at all
        return _deepened(result.clamp(_MARGIN, 1 - _MARGIN), target, extra * haziness)
    return result


def add_softly(image: Tensor, direction: Tensor, amount: Tensor | float, knee: float = _KNEE) -> Tensor:
    """`image + direction · amount`, eased off past `knee` of the way to black or white, so that neither is clipped."""
    room = (direction > 0).to(image.dtype) - image
    share = direction * amount / room
    eased = 1 - (1 - knee) ** 2 / (share.clamp(min=knee) - (2 * knee - 1))
    return torch.addcmul(image, torch.minimum(share, eased), room)


def _denoised(image: Tensor, haze: Haze) -> Tensor:
    """Move each pixel's chroma to the local mean's, unless its luma or its chroma stands out. Luma is not changed."""
    detail = image - haze.local_mean
    luma = grey(detail)
    chroma = detail - luma
    distance = grey(chroma * chroma) + _LUMA_WEIGHT * luma * luma
    return image - chroma * (haze.noise / (haze.noise + distance + _MARGIN**2))


def _deepened(image: Tensor, airlight: Tensor, amount: Tensor) -> Tensor:
    """Take a share of each pixel's darkest channel for more haze. That share is at most half, so nothing is crushed."""
    veil = 0.5 * amount * (image.amin(1, keepdim=True) / airlight).clamp(max=1.0)
    return add_softly(image, image - airlight, veil / (1 - veil))


def grey(image: Tensor) -> Tensor:
    """The mean of the channels. `mean` itself takes onnxruntime four times as long."""
    red, green, blue = image.split(1, 1)
    return (red + green + blue) / 3
