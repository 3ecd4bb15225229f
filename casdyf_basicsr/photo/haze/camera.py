"""What happens to a picture between the scene and the file: vignetting, noise, JPEG, captions and borders."""

import cv2
import numpy as np
from numpy.random import Generator

from .views import Size, per_channel, smooth_noise


def vignetting(rng: Generator, size: Size) -> np.ndarray:
    """H×W gains. Many lenses darken the corners, and that must not pass for something seen through the haze."""
    down, across = (np.linspace(-1, 1, side, dtype=np.float32) + rng.uniform(-0.4, 0.4) for side in size)
    return 1 / (1 + max(rng.uniform(-0.25, 0.25), 0) * (down[:, None] ** 2 + across**2))


def photographed(rng: Generator, image: np.ndarray) -> np.ndarray:
    """Noise, blotches of colour, 8 bits and JPEG. They are what makes a flat area not worth stretching."""
    size = image.shape[1:]
    image = image + rng.uniform(0, 0.07) ** 2 * rng.standard_normal(size, np.float32)
    if np.ptp(image.mean((1, 2))) > 0:  # a grey photo stays grey
        blotches = smooth_noise(rng, size, int(rng.integers(6, 48)))
        image += per_channel(rng.normal(0, 0.004, 3)) * blotches
    planes = (image.clip(0, 1) * 255 + 0.5).astype(np.uint8)
    if rng.random() < 0.15:
        quality = [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(75, 98))]
        bgr = cv2.merge(list(planes[::-1]))
        _, encoded = cv2.imencode(".jpg", bgr, quality)
        planes = np.stack(cv2.split(cv2.imdecode(encoded, cv2.IMREAD_COLOR))[::-1])  # type: ignore[arg-type]
    return planes * np.float32(1 / 255)


def add_overlays(rng: Generator, *images: np.ndarray) -> None:
    """Draw the same borders and caption, or none, on each image. Their black and white say nothing about the haze."""
    height, width = images[0].shape[1:]
    if rng.random() < 0.06:
        rows, columns = (int(side * max(rng.uniform(-0.08, 0.15), 0)) for side in (height, width))
        border = np.ones((height, width), bool)
        border[rows : height - rows, columns : width - columns] = False
        _paint(images, border, rng.choice([0, 0, 1, rng.random()]))
    if rng.random() < 0.1:
        letters = np.zeros((height, width), np.uint8)
        text = "".join(map(chr, rng.integers(48, 123, rng.integers(3, 14))))
        corner = int(width * rng.uniform(0, 0.7)), int(height * rng.choice([0.1, 0.97]))
        cv2.putText(letters, text, corner, cv2.FONT_HERSHEY_SIMPLEX, height * rng.uniform(0.001, 0.003), (255,))
        _paint(images, letters > 100, rng.choice([0, 1, 1]))


def _paint(images: tuple[np.ndarray, ...], where: np.ndarray, grey: float) -> None:
    for image in images:
        image[:, where] = grey
