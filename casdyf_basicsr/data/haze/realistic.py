"""Haze as cameras record it: tinted, uneven, under a real sky, with noise and JPEG. docs/photo-weights.md says why."""

from collections.abc import Callable

import cv2
import numpy as np
from numpy.random import Generator

from .scenes import Scene
from .simple import Range
from .views import Size, View, heights, per_channel, random_view, smooth_noise

_HAZE_FREE, _PLAIN = 0.15, 0.27  # shares of the samples
_LEAST_RECOVERED = 0.2
_RED_TO_BLUE, _GREEN = np.array([-1, 0, 1]), np.array([0, 1, 0])


def realistic_pair(
    rng: Generator, scene: Scene, another: Callable[[], Scene], size: Size, airlight: Range, beta: Range
) -> tuple[np.ndarray, np.ndarray]:
    """A hazy image and its target, 3×H×W float32 in [0, 1]. `another` draws a scene to cut near objects from."""
    view = random_view(rng, scene, another, size)
    kind = rng.random()
    if kind < _HAZE_FREE:
        hazy = clear = _haze_free(rng, view)
    else:
        density = beta[0] + (beta[1] - beta[0]) * rng.random() ** 1.15
        with_haze = _with_plain_haze if kind < _HAZE_FREE + _PLAIN else _with_weather
        hazy, clear = with_haze(rng, view, airlight, density)
    if rng.random() < 0.04:
        hazy, clear = (np.broadcast_to(image.mean(0), image.shape) for image in (hazy, clear))
    return _photographed(rng, hazy), clear.clip(0, 1).astype(np.float32)


def _with_plain_haze(rng: Generator, view: View, airlight: Range, density: float) -> tuple[np.ndarray, np.ndarray]:
    """A bright grey veil over a sunny view and its sky, as in the benchmarks, or through a window."""
    brightness = airlight[1] - (airlight[1] - airlight[0]) * rng.uniform(0, 0.4)
    evenness = rng.uniform(0, 0.7)
    transmission = np.exp(-0.55 * density * (view.depth + evenness * (1 - view.depth)))
    faded = view.image - brightness
    recovered = _recovered(transmission)
    clear = brightness + faded * (transmission / recovered)
    return brightness + faded * transmission, _exposed(clear, brightness, recovered, least=0, wanted_mean=0.3)


def _with_weather(rng: Generator, view: View, airlight: Range, density: float) -> tuple[np.ndarray, np.ndarray]:
    """Fog, smog or distance, with the light and the sky that go with them."""
    brightness = airlight[0] + (airlight[1] - airlight[0]) * rng.beta(2, 1.3)
    light = _airlight(rng, brightness, density, view.sky.shape)
    scene = view.image * min(brightness * rng.uniform(1, 1.6), 1)
    transmission = np.exp(-density * view.depth)
    veil = light * (1 - transmission)
    hazy = scene * transmission + veil
    # Haze adds to light, which a camera's tone curve bends about as a square root does.
    in_light = np.sqrt(scene**2 * (transmission * (2 - transmission)) + veil**2)
    hazy += rng.uniform(0.2, 1) * (in_light - hazy)

    recovered = _recovered(transmission)
    clear = light + (scene - light) * (transmission / recovered)
    clear = _exposed(clear, light, recovered, least=0.6, wanted_mean=0.38)

    # What haze has hidden of a sky can't be had back, so the target keeps that sky, or deepens it a little.
    sky = _hazy_sky(rng, view, light, density)
    sky_transmission = 1 if rng.random() < 0.5 else np.maximum(transmission, 0.6)
    hazy += view.sky * (light + (sky - light) * sky_transmission - hazy)
    clear += view.sky * (sky - clear)
    return hazy, clear


def _exposed(
    clear: np.ndarray, airlight: np.ndarray | float, recovered: np.ndarray, least: float, wanted_mean: float
) -> np.ndarray:
    """Without the haze a camera would have exposed for longer, so midtones rise: by `least`, and more if dark."""
    lift = min(least + 10 * max(wanted_mean - float(clear.mean()), 0), 2.5) * (1 - recovered)
    return clear * (1 + lift) / (1 + lift * clear / airlight)


def _recovered(transmission: np.ndarray) -> np.ndarray:
    """The part of it that the target undoes. The farthest things stay faint, since they are mostly noise."""
    return np.sqrt(np.sqrt(np.square(transmission**2) * (1 - _LEAST_RECOVERED**4) + _LEAST_RECOVERED**4))


def _airlight(rng: Generator, brightness: float, density: float, size: Size) -> np.ndarray:
    """Fog is nearly grey, thin distant haze is blue, and dust is yellow. All are brighter toward the sun."""
    kind = rng.random()
    blueness = rng.normal(0.015, 0.04)
    if kind < 0.4 / (1 + density**2 / 2):
        blueness = rng.uniform(0.05, 0.35)
    elif kind > 0.92:
        blueness = rng.uniform(-0.2, -0.03)
    colour = np.exp(blueness * _RED_TO_BLUE + rng.normal(0, 0.012) * _GREEN)
    glow = 1 + rng.uniform(0, 0.07) * smooth_noise(rng, size, 2) + rng.uniform(0, 0.2) * (heights(size) - 0.7)
    return per_channel(brightness * colour / colour.max()) * glow


def _hazy_sky(rng: Generator, view: View, airlight: np.ndarray, density: float) -> np.ndarray:
    """The photo's own sky behind thin haze, and an overcast one behind thick, with a trace of its clouds."""
    red = view.image[0]
    clouds = rng.uniform(0, 0.4) * (red - float((red * view.sky).sum() / (view.sky.sum() + 1)))
    overcast = airlight + max(rng.uniform(-0.6, 0.9), 0) / (1 + density / 2) * (1 - airlight) + clouds
    hidden = min(max(rng.uniform(-0.6, 1) + 0.7 * density, 0), 1)
    return (view.image + hidden * (overcast - view.image)).clip(0, 1)


def _haze_free(rng: Generator, view: View) -> np.ndarray:
    """Among these are the photos that are easiest to take for hazy, or to harm."""
    kind, image, size = rng.random(), view.image, view.sky.shape
    if kind < 0.1:  # a wall or an empty sky
        colour = rng.uniform(0, 1) + rng.uniform(0, 0.5) ** 2 * rng.normal(0, 1, 3)
        return per_channel(colour) + max(rng.uniform(-0.03, 0.1), 0) * smooth_noise(rng, size, 2)
    if kind < 0.2:  # night
        return image**2 * image.mean(0) * rng.uniform(0.5, 2) + per_channel(rng.uniform(0, 0.06, 3))
    if kind < 0.35:  # high key
        return 3 * image / (1 + 2 * image)
    if kind < 0.5:  # out of focus behind its subject
        blurred = np.stack([cv2.GaussianBlur(plane, (0, 0), 3) for plane in image])
        return np.where(view.depth > view.depth.mean(), blurred, image)
    if kind < 0.7:
        return image + view.sky * (_hazy_sky(rng, view, _airlight(rng, rng.uniform(0.6, 1), 1, size), 1) - image)
    return image


def _photographed(rng: Generator, image: np.ndarray) -> np.ndarray:
    """Noise, 8 bits and JPEG, as much of each as is left in a shrunken photo."""
    if rng.random() < 0.3:
        image = image + rng.uniform(0, 0.015) * rng.standard_normal(image.shape[1:], np.float32)
    planes = (image.clip(0, 1) * 255 + 0.5).astype(np.uint8)
    if rng.random() < 0.2:
        quality = [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(60, 98))]
        encoded = cv2.imencode(".jpg", cv2.merge(list(planes[::-1])), quality)[1]
        planes = np.stack(cv2.split(cv2.imdecode(encoded, cv2.IMREAD_COLOR))[::-1])  # type: ignore[arg-type]
    return planes * np.float32(1 / 255)
