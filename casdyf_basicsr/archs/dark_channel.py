"""The dark channel prior (He, Sun and Tang, CVPR 2009), refined by their guided filter (ECCV 2010)."""

import cv2
import numpy as np
import psutil
import torch
from torch import Tensor

from ..images import to_array, to_tensor
from .spec import Network

_PATCH = 15
_HAZE_REMOVED = 0.95
_MIN_TRANSMISSION = 0.1
_GUIDE_WINDOW = 81
_GUIDE_EPS = 1e-3
_BYTES_PER_PIXEL = 80


class DarkChannelPrior(Network):
    """The prior as a module, so that it runs wherever a network does. It has no parameters, and computes on the CPU."""

    def compute(self, hazy: Tensor) -> Tensor:
        # Checked first, since Linux would rather kill the process than refuse it memory.
        if hazy[0, 0].numel() * _BYTES_PER_PIXEL > psutil.virtual_memory().available:
            raise MemoryError
        return torch.stack([to_tensor(dark_channel_prior(to_array(image, np.float32))) for image in hazy]).to(hazy)


def dark_channel_prior(hazy: np.ndarray) -> np.ndarray:
    """H×W×3 floats in [0, 1], in and out."""
    dark = _dark_channel(hazy).ravel()
    count = max(dark.size // 1000, 1)  # the airlight is the brightest of the haziest 0.1% of the pixels
    haziest = hazy.reshape(-1, 3)[np.argsort(dark, kind="stable")[-count:]]
    airlight = haziest[haziest.sum(1).argmax()].clip(1e-3)
    transmission = _guided_filter(1 - _HAZE_REMOVED * _dark_channel(hazy / airlight), guide=hazy.mean(2))
    return ((hazy - airlight) / transmission.clip(_MIN_TRANSMISSION)[..., None] + airlight).clip(0, 1)


def _dark_channel(image: np.ndarray) -> np.ndarray:
    return cv2.erode(image.min(2), np.ones((_PATCH, _PATCH), np.uint8))


def _guided_filter(values: np.ndarray, guide: np.ndarray) -> np.ndarray:
    def mean(x: np.ndarray) -> np.ndarray:
        return cv2.blur(x, (_GUIDE_WINDOW, _GUIDE_WINDOW))

    mean_guide = mean(guide)
    mean_values = mean(values)
    slope = (mean(guide * values) - mean_guide * mean_values) / (mean(guide * guide) - mean_guide**2 + _GUIDE_EPS)
    return mean(slope) * guide + mean(mean_values - slope * mean_guide)
