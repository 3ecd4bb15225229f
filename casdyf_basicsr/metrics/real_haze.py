"""Metrics for photos that have no clear partner: how much haze is left, and how much was crushed to black."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..images import to_array
from ..utils.errors import CasdyfError, one_line
from .fidelity import Picture, as_rgb_tensors, as_tensors
from .registry import ShortName, register_metric

# Levels of 255.
VISIBLE = 24
BLACK = 8


def import_fade() -> Callable[[np.ndarray], Any]:
    try:
        from pyfade import fade
    except ImportError as error:
        raise CasdyfError(f'FADE needs pip install ".[iqa]", or ".[fade]" for it alone: {one_line(error)}') from error
    return fade


@register_metric(ShortName("fade", label="FADE"), better="lower", backend=import_fade)
def calculate_dehaze_fade(img: Picture, img2: Picture | None = None) -> float:
    """Rate the haze by FADE (Choi, You and Bovik, 2015), in 8 bits. A tensor is RGB; an array is BGR.

    `img2` is not used. BasicSR passes it to every metric.
    """
    image = as_rgb_tensors(img, img, 0)[0]
    with np.errstate(all="ignore"):
        value = float(import_fade()(to_array(image)))
    return value if math.isfinite(value) else math.nan


@register_metric(ShortName("crushed", label="Crushed %", decimals=2, arguments={"against": "input"}), better="lower")
def calculate_dehaze_crushed(img: Picture, img2: Picture, crop_border: int = 0) -> float:
    """Return the percentage of all pixels whose brightest channel is 24 or more in `img2`, and under 8 in `img`."""
    after, before = (image.amax(0).mul(255).round() for image in as_tensors(img, img2, crop_border))
    return 100 * ((before >= VISIBLE) & (after < BLACK)).double().mean().item()
