"""PSNR, SSIM and CIEDE2000 on clamped float images, as dehazing papers compute them.

An image is a C×H×W RGB tensor in [0, 1], with or without a batch axis of 1, or a BGR array, as BasicSR passes.
"""

import math
from statistics import fmean
from typing import Literal

import cv2
import numpy as np
import torch
from skimage.color import deltaE_ciede2000, rgb2lab
from torch import Tensor
from torch.nn import functional as F

from ..images import to_tensor

Picture = Tensor | np.ndarray
MAX_PSNR = 100.0  # one identical pair would otherwise make a whole average infinite
_PIXELS_AT_ONCE = 2**16  # CIEDE2000 keeps dozens of temporary arrays


def calculate_dehaze_psnr(img: Picture, img2: Picture, crop_border: int = 0) -> float:
    first, second = as_tensors(img, img2, crop_border)
    error = (first - second).square_().mean(dtype=torch.float64).item()
    return MAX_PSNR if error < 10 ** (-MAX_PSNR / 10) else -10 * math.log10(error)


def calculate_dehaze_ssim(
    img: Picture, img2: Picture, crop_border: int = 0, variant: Literal["standard", "paper", "uniform"] = "standard"
) -> float:
    """Compute SSIM, with a Gaussian window of 11.

    The `paper` variant first shrinks both images to about 256 pixels, as CasDyF-Net's authors do. The `uniform` one has
    scikit-image's default window, a flat one of 7, as GridDehazeNet's authors do.
    """
    if variant not in ("standard", "paper", "uniform"):
        raise ValueError(f"variant is 'standard', 'paper' or 'uniform', not {variant!r}")
    images = as_tensors(img, img2, crop_border)
    if variant == "paper":
        height, width = ((side // 8 + 1) * 8 for side in images[0].shape[1:])
        ratio = max(1, round(min(height, width) / 256))
        images = [F.adaptive_avg_pool2d(image, (height // ratio, width // ratio)) for image in images]
    side = min(7 if variant == "uniform" else 11, *((x - 1) | 1 for x in images[0].shape[1:]))  # odd, and in the image
    return fmean(
        _ssim(first.numpy(), second.numpy(), side, variant == "uniform") for first, second in zip(*images, strict=True)
    )


def _ssim(first: np.ndarray, second: np.ndarray, side: int, uniform: bool) -> float:
    """Compute one channel's SSIM (Wang et al., 2004) from the images' sum and difference, which takes four blurs.

    Of two moments p and m of those, p - m is four times the cross term, and p + m twice the sum of the images' own.
    """
    kernel = np.full(side, 1 / side) if uniform else cv2.getGaussianKernel(11, 1.5)
    unbiased = side**2 / max(side**2 - 1, 1) if uniform else 1  # scikit-image takes sample variances there
    valid = (slice(side // 2, -(side // 2) or None),) * 2

    def moments(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the squared mean and the variance. In place, since memory traffic is most of the cost."""
        image -= (centre := float(image[::8].mean()))  # or float32 would lose a small variance beside a large mean
        mean = cv2.sepFilter2D(image, -1, kernel, kernel, borderType=cv2.BORDER_REFLECT)
        variance = cv2.sepFilter2D(np.square(image, out=image), -1, kernel, kernel, borderType=cv2.BORDER_REFLECT)
        variance -= np.square(mean, out=image)
        np.add(mean, centre, out=mean)
        return np.square(mean, out=mean), variance

    def ratio(plus: np.ndarray, minus: np.ndarray, constant: float) -> np.ndarray:
        plus += 2 * constant
        above = plus - minus
        plus += minus
        return np.divide(above, plus, out=above)

    means, variances = zip(moments(first + second), moments(first - second), strict=True)
    similarity = ratio(*means, 0.01**2)
    similarity *= ratio(*variances, 0.03**2 / unbiased)
    return cv2.mean(similarity[valid])[0]


def calculate_dehaze_ciede2000(img: Picture, img2: Picture, crop_border: int = 0) -> float:
    """Average CIEDE2000 (Sharma, Wu and Dalal, 2005) over the pixels, in sRGB under D65."""
    first, second = (
        (image if isinstance(given, Tensor) else image.flip(0)).expand(3, -1, -1).flatten(1).T
        for given, image in zip((img, img2), as_tensors(img, img2, crop_border), strict=True)
    )
    total = 0.0
    for pair in zip(first.split(_PIXELS_AT_ONCE), second.split(_PIXELS_AT_ONCE), strict=True):
        total += deltaE_ciede2000(*(rgb2lab(pixels.double().numpy()) for pixels in pair)).sum()
    return float(total / len(first))


def as_tensors(img: Picture, img2: Picture, border: int) -> list[Tensor]:
    """Return both images as clamped C×H×W floats on the CPU, without their border."""
    images = [x.detach().cpu() if isinstance(x, Tensor) else to_tensor(np.atleast_3d(x)) for x in (img, img2)]
    images = [x.squeeze(0) if x.ndim == 4 else x for x in images]
    if images[0].shape != images[1].shape or images[0].ndim != 3:
        raise ValueError(f"expected two images of one size, not {tuple(images[0].shape)} and {tuple(images[1].shape)}")
    if 2 * border >= min(images[0].shape[1:]):
        raise ValueError(f"a crop_border of {border} leaves nothing of the image")
    return [x[:, border : -border or None, border : -border or None].float().clamp(0, 1) for x in images]
