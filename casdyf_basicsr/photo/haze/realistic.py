"""Haze as cameras record it: dim, tinted and uneven, under a real sky. docs/photo-weights.md says why."""

from collections.abc import Callable

import cv2
import numpy as np
from numpy.random import Generator

from ...data.haze import Range
from . import views
from .camera import add_overlays, photographed, vignetting
from .scenes import Scene
from .views import Layer, Size, View, heights, mix, per_channel, smooth_noise

# The shares of the samples that get each kind of haze. The rest get weather.
_HAZE_FREE = 0.2
_PLAIN = 0.36
_DISTANT = 0.04

_AT_EDGE = 0.55  # the share of each kind that gets an object at its edge
_LEAST_RECOVERED = 0.05  # the target undoes no lower transmission than this
_BRIGHT_SKY = 0.82  # a sky's brightness in daylight
_BRIGHTENING = 0.85  # how much of the way to that exposure the target goes
_BALANCING = 0.42  # the same for the white balance
_RED_TO_BLUE = np.array([-1, 0, 1])
_GREEN = np.array([0, 1, 0])
_LIGHTS = np.array([[1, 0.62, 0.4], [1, 0.7, 0.2], [1, 0.55, 0.55], [0.4, 0.65, 1], [0.15, 0.7, 1], [0.6, 0.5, 1]])
_LANDS = np.array([[0.45, 0.7, 0.3], [0.3, 0.45, 0.3], [0.7, 0.8, 0.25], [0.95, 0.7, 0.35], [0.8, 0.45, 0.3]])
Pair = tuple[np.ndarray, np.ndarray]


def realistic_pair(
    rng: Generator, scene: Scene, another: Callable[[], Scene], size: Size, airlight: Range, beta: Range
) -> Pair:
    """A hazy image and its target, 3×H×W float32 in [0, 1]. `another` draws a scene to cut near objects from."""
    kind = rng.random()
    density = rng.uniform(*beta)
    if kind < _HAZE_FREE:
        hazy = clear = _with_no_haze(rng, views.random_crop(rng, scene.pixels, size, scene.depth), another)
    elif kind < _HAZE_FREE + _PLAIN:
        hazy, clear = _with_plain_haze(rng, views.random_crop(rng, scene.pixels, size, scene.depth), airlight, density)
    elif kind < _HAZE_FREE + _PLAIN + _DISTANT and scene.depth is None:
        hazy, clear = _with_distant_haze(rng, views.random_crop(rng, scene.cleared, size), another, airlight, density)
    else:
        hazy, clear = _with_weather(rng, views.furnished_view(rng, scene, another, size), airlight, density)
    if rng.random() < _AT_EDGE and scene.depth is None:  # in every kind alike, so that it says nothing of the rest
        layer = views.object_at_edge(rng, another(), size)
        hazy = mix(hazy, *layer)
        clear = mix(clear, *layer)
    if rng.random() < (0.35 if kind < _HAZE_FREE else 0.015):  # without its colour, much that is pale looks hazy
        hazy, clear = (np.broadcast_to(image.mean(0), image.shape) for image in (hazy, clear))
    hazy = photographed(rng, hazy)
    clear = clear.clip(0, 1).astype(np.float32)
    add_overlays(rng, hazy, clear)
    return hazy, clear


def _with_no_haze(rng: Generator, view: View, another: Callable[[], Scene]) -> np.ndarray:
    """A picture that is its own target."""
    if rng.random() < 0.45:  # or any picture with such a foreground would pass for distant haze
        if rng.random() < 0.25:
            view.image = _backdrop(rng, view.sky.shape)
            view.sky = np.zeros_like(view.sky)
        for layer in _foreground(rng, view, another()):
            view.cover_with(layer)
    return _in_clear_air(rng, view, overcast=0.3) if rng.random() < 0.85 else _indoors(rng, view)


def _with_plain_haze(rng: Generator, view: View, airlight: Range, density: float) -> Pair:
    """A bright grey veil over a view and its sky, as in the benchmarks, or through a window. The view is the target."""
    brightness = airlight[1] - (airlight[1] - airlight[0]) * rng.uniform(0, 0.32)
    clear = _in_clear_air(rng, view, overcast=0.6)
    black = min(float(clear.min()), 0.15) / 2
    clear = (clear - black) / (1 - black)
    if rng.random() < 0.5:  # exposed for the sky
        clear = clear * (1 - rng.uniform(0, 0.6) * (1 - view.sky) * (1 - clear))
    thickness = 1 - rng.uniform(0, 0.6) * (1 - view.depth)
    thickness *= np.exp(rng.uniform(0, 0.4) * smooth_noise(rng, thickness.shape, int(rng.integers(2, 5))))
    transmission = np.exp(-(0.09 + 0.18 * density) * thickness)
    return mix(brightness, clear, transmission), clear


def _with_distant_haze(
    rng: Generator, view: View, another: Callable[[], Scene], airlight: Range, density: float
) -> Pair:
    """A fine day. The foreground is clear, with true blacks and full colours, and only the distance is hazy."""
    blueness = rng.uniform(0.02, 0.25)
    brightness = airlight[1] - (airlight[1] - airlight[0]) * rng.uniform(0, 0.35)
    light = per_channel(brightness * np.exp(blueness * (_RED_TO_BLUE - 1)))
    clear = mix(_in_the_country(rng, view.image), _hazy_sky(rng, view, light ** rng.uniform(0.2, 1), density), view.sky)
    thickness = (0.4 + 0.25 * density) * (1 - rng.uniform(0, 0.5) * (1 - view.depth))
    hazy = mix(clear, light, (1 - np.exp(-thickness)) * (1 - view.sky))
    for layer in _foreground(rng, view, another()):
        hazy = mix(hazy, *layer)
        clear = mix(clear, *layer)
    return hazy, clear


def _foreground(rng: Generator, view: View, other: Scene) -> list[Layer]:
    """Something near, on pale ground or as a slope."""
    size = view.sky.shape
    ground = [views.flat_ground(rng, view)] if rng.random() < 0.65 else []
    image, cover = views.near_object(rng, other, size)
    if not ground and rng.random() < 0.7:
        ridge = rng.uniform(0.3, 0.65) + 0.1 * smooth_noise(rng, (1, size[1]), 4) - 0.1 * image.mean(0)
        cover = (60 * (ridge - heights(size))).clip(0, 1)
    return [*ground, (_in_the_country(rng, image) * min(rng.uniform(0.1, 1.6), 1), cover)]


def _with_weather(rng: Generator, view: View, airlight: Range, density: float) -> Pair:
    """Fog, smog or distance, with the light and the sky that go with them."""
    brightness = airlight[0] + (airlight[1] - airlight[0]) * rng.beta(1.6, 1.2)
    colour = _haze_colour(rng, density)
    night = rng.random() < 0.07
    if night or rng.random() < 0.08:
        colour = _LIGHTS[rng.integers(len(_LIGHTS))] ** rng.uniform(0.1 if night else 0.45, 1.3)
    if night:
        brightness *= 0.4
    size = view.sky.shape
    if rng.random() < 0.1:  # smoke in a room
        room = _indoors(rng, view) * 1.3
        depth = (0.4 + 0.12 * smooth_noise(rng, size, 2)).clip(0.1, 1)
        view = View(room, sky=np.zeros_like(view.sky), depth=depth)
    glow = 1 + rng.uniform(0, 0.08) * smooth_noise(rng, size, 3) + rng.uniform(0, 0.3) * (heights(size) - 0.7)
    light = brightness * glow * _colour_map(rng, colour, view.depth)
    lighting = per_channel(colour ** rng.uniform(0.2, 1))
    scene = _in_the_country(rng, view.image) * min(brightness * rng.uniform(0.8, 1.25), 1) * lighting

    transmission = np.exp(-density * view.depth)
    # Haze adds to light, which a camera's tone curve bends about as a square root does.
    in_light = np.sqrt(scene**2 * (transmission * (2 - transmission)) + (light * (1 - transmission)) ** 2)
    hazy = mix(mix(light, scene, transmission), in_light, rng.uniform(0, 0.8))
    clear = mix(light, scene, transmission / _recovered(transmission))
    # What haze has hidden of a sky can't be had back, so the target keeps that sky, or deepens it a little.
    sky = _hazy_sky(rng, view, light, density)
    sky_transmission = 1 if rng.random() < 0.5 else np.maximum(transmission, 0.6)
    hazy = mix(hazy, mix(light, sky, sky_transmission), view.sky)
    clear = mix(clear, sky, view.sky)
    if night or rng.random() < 0.1:
        lamps = _lamps(rng, size, colour)
        hazy = mix(hazy, 1, lamps)
        clear = mix(clear, 1, lamps)
    lens = vignetting(rng, size)
    haziness = float(np.clip(3 * (0.9 - transmission.mean()), 0, 1))
    return lens * hazy, lens * _exposed(clear, brightness, colour, haziness)


def _in_the_country(rng: Generator, image: np.ndarray) -> np.ndarray:
    """Recolour some images as woods and fields, whose one colour is no cast. The photos are mostly of pale stone."""
    grey = image.mean(0)
    image = mix(grey, image, rng.uniform(1, 1.4)).clip(0, 1)
    if rng.random() < 0.25:
        land = rng.dirichlet(np.full(len(_LANDS), 0.3)) @ _LANDS
        cover = (0.8 + 0.7 * smooth_noise(rng, grey.shape, 4)).clip(0, 1)
        image = mix(image, per_channel(land) * mix(grey, image, 0.3), cover)
    return image


def _exposed(clear: np.ndarray, brightness: float, colour: np.ndarray, haziness: float) -> np.ndarray:
    """Move the target toward daylight's exposure and white balance. Dark or vivid light is the scene's, and stays."""
    daylight = haziness * np.exp(-((np.ptp(colour) / 0.35) ** 4)) * np.clip((brightness - 0.22) / 0.13, 0, 1)
    grey = max(brightness * colour.mean(), 0.01)
    gain = 1 + daylight * _BRIGHTENING * max(_BRIGHT_SKY / grey - 1, 0)
    logs = np.log(colour / colour.mean())
    tint = (logs[1] - logs[::2].mean()) * (_GREEN - 1 / 3)  # no daylight is green or purple
    gains = per_channel(gain * np.exp(-daylight * (_BALANCING * (logs - tint) + 0.9 * tint)))
    clear = clear * gains / (1 + (gains - 1).clip(0) * clear**4)
    sky = float(gain * grey)
    # A camera exposed for the haze, so what is left would be dark.
    lift = float(daylight * min(6 * max(0.62 - float(clear.mean()) / sky, 0), 1.5))
    return clear * (1 + lift) / (1 + lift * (clear.mean(0) / sky).clip(max=1))


def _recovered(transmission: np.ndarray) -> np.ndarray:
    """The transmission that the target undoes. The farthest things stay faint, since they are mostly noise."""
    return np.sqrt(np.sqrt(np.square(transmission**2) * (1 - _LEAST_RECOVERED**4) + _LEAST_RECOVERED**4))


def _haze_colour(rng: Generator, density: float) -> np.ndarray:
    """Fog is nearly grey, thin distant haze is blue, and dust is yellow."""
    kind = rng.random()
    blueness = rng.normal(0.005, 0.035)
    if kind < 0.1 + 0.3 / (1 + density**2):
        blueness = rng.uniform(0.04, 0.22)
    elif kind > 0.86:
        blueness = rng.uniform(-0.2, -0.03)
    colour = np.exp(blueness * _RED_TO_BLUE + rng.laplace(0, 0.018) * _GREEN)
    return colour / colour.max()


def _colour_map(rng: Generator, colour: np.ndarray, depth: np.ndarray) -> np.ndarray:
    """The haze is often greyer nearby than at the horizon, and above a sunset it turns blue."""
    tint = per_channel(colour - colour.mean()) * (1 - rng.uniform(0, 0.8) * (1 - depth))
    blueing = rng.normal(0, 0.02) + rng.uniform(0, 1.5) * max(colour[0] - colour[2], 0)
    return float(colour.mean()) + tint + per_channel(blueing * _RED_TO_BLUE) * (heights(depth.shape) - 0.6).clip(0)


def _hazy_sky(rng: Generator, view: View, airlight: np.ndarray, density: float) -> np.ndarray:
    """The photo's own sky behind thin haze, and an overcast one behind thick, with a trace of its clouds."""
    red = view.image[0]
    clouds = max(rng.uniform(-0.2, 0.3), 0) * (red - float((red * view.sky).sum() / (view.sky.sum() + 1)))
    clouds += max(rng.uniform(-0.04, 0.04), 0) * sum(smooth_noise(rng, red.shape, 2**n) / n for n in (2, 3, 4))
    overcast = airlight + max(rng.uniform(-0.9, 0.7), 0) / (1 + density) * (1 - airlight) + clouds / (0.5 + density / 2)
    hidden = min(max(rng.uniform(-0.3, 1) + 0.8 * density, 0), 1)
    return mix(view.image, overcast, hidden).clip(0, 1)


def _lamps(rng: Generator, size: Size, colour: np.ndarray) -> np.ndarray:
    """A few lights, each in its glow."""
    down, across = np.ogrid[: size[0], : size[1]]
    glow = np.zeros(size, np.float32)
    for row, column, radius in rng.random((rng.integers(1, 5), 3)) * (*size, 0.05 * size[0]):
        glow += 1 / (1 + ((down - row) ** 2 + (across - column) ** 2) / (radius + 1) ** 2)
    return (1.3 * per_channel(np.sqrt(colour * _LIGHTS[rng.integers(3)])) * glow).clip(0, 1)


def _in_clear_air(rng: Generator, view: View, overcast: float) -> np.ndarray:
    """The view in clear air. Some become the kinds of photo that are easiest to take for hazy, or to harm."""
    kind = rng.random()
    image = view.image
    size = view.sky.shape
    if rng.random() < overcast:
        light = per_channel(rng.uniform(0.7, 1) * _haze_colour(rng, 3))
        image = mix(image, image.mean(0), rng.uniform(0, 0.5))
        image = mix(image, _hazy_sky(rng, view, light, 2), np.maximum(view.sky, rng.uniform(0, 0.2) * view.depth**2))
    if kind < 0.04:  # a wall or an empty sky
        colour = rng.uniform(0, 1) + rng.uniform(0, 0.5) ** 2 * rng.normal(0, 1, 3)
        return per_channel(colour) + max(rng.uniform(-0.03, 0.1), 0) * smooth_noise(rng, size, 2)
    if kind < 0.1:  # night
        return image**2 * image.mean(0) * rng.uniform(0.5, 2) + per_channel(rng.uniform(0, 0.06, 3))
    if kind < 0.17:  # high key
        return 2.5 * image / (1 + 1.5 * image)
    if kind < 0.25:  # out of focus behind its subject
        blurred = np.stack([cv2.GaussianBlur(plane, (0, 0), 3) for plane in image])
        return np.where(view.depth > view.depth.mean(), blurred, image)
    return image


def _backdrop(rng: Generator, size: Size) -> np.ndarray:
    """A pale, mottled wall, as behind a portrait."""
    colour = rng.uniform(0.45, 0.85) * _LIGHTS[0] ** rng.uniform(0, 0.4)
    mottling = sum(smooth_noise(rng, size, 2**n) / n for n in (1, 2, 3, 4))
    return (per_channel(colour) * (1 + rng.uniform(0.03, 0.15) * mottling)).clip(0, 1)


def _indoors(rng: Generator, view: View) -> np.ndarray:
    """The view as a dim room, with a shaded wall."""
    size = view.sky.shape
    wall = (30 * smooth_noise(rng, size, 2) - rng.uniform(0, 10)).clip(0, 1)
    image = mix(view.image, rng.uniform(0.5, 0.9) * (1 + 0.12 * smooth_noise(rng, size, 3)), wall)
    return image * rng.uniform(0.5, 0.9) * per_channel(_LIGHTS[0] ** rng.uniform(0, 0.4))
