"""A random view of clear photos, with a depth for each pixel: a landscape, and near objects cut from other photos.

Images here are 3×H×W float32 and maps are H×W, since NumPy is several times slower with the channels last.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.random import Generator

from .scenes import Scene

Size = tuple[int, int]
Layer = tuple[np.ndarray, np.ndarray]
"""Colours to put in front of a view, and how much of each pixel they cover."""
_SKIN = np.array([1, 0.76, 0.64], np.float32)


@dataclass
class View:
    image: np.ndarray
    sky: np.ndarray
    """How much of each pixel is sky."""
    depth: np.ndarray
    """0 is at the camera and 1 is farthest."""

    def cover_with(self, layer: Layer, depth: np.ndarray | float | None = None) -> None:
        """Put `layer` in front, at `depth` or at that of what it hides."""
        colours, cover = layer
        self.image = mix(self.image, colours, cover)
        self.sky = self.sky * (1 - cover)
        if depth is not None:
            self.depth = mix(self.depth, depth, cover)


def mix(back: Any, front: Any, share: Any) -> Any:
    """Composite arrays, tensors or numbers. Haze is `mix(airlight, clear, transmission)`."""
    return back + share * (front - back)


def furnished_view(rng: Generator, scene: Scene, another: Callable[[], Scene], size: Size) -> View:
    """Part of the photo without its own haze. Unless its depth was measured, things are put in front of it."""
    view = random_crop(rng, scene.cleared, size, scene.depth)
    if scene.depth is not None:
        return view
    if rng.random() < 0.35:
        view.cover_with(flat_ground(rng, view))
    if rng.random() < 0.5:
        _add_figures(rng, view)
    distance = float(view.depth.mean())
    for _ in range(rng.choice(3, p=[0.5, 0.4, 0.1])):
        distance *= max(rng.uniform(-0.2, 0.7), 0)
        view.cover_with(near_object(rng, another(), size), distance * (1.3 - 0.6 * heights(size)[::-1]))
    return view


def smooth_noise(rng: Generator, size: Size, knots: int) -> np.ndarray:
    """About standard normal, and varying over 1 / `knots` of the image."""
    return cv2.resize(rng.standard_normal((knots, knots), np.float32), size[::-1], interpolation=cv2.INTER_CUBIC)


def heights(size: Size) -> np.ndarray:
    """H×1, from 1 at the top to 0 at the bottom."""
    return np.linspace(1, 0, size[0], dtype=np.float32)[:, None]


def per_channel(values: np.ndarray) -> np.ndarray:
    return values.astype(np.float32)[:, None, None]


def random_crop(rng: Generator, photo: np.ndarray, size: Size, measured_depth: np.ndarray | None = None) -> View:
    sides = np.array(photo.shape[:2])
    shares = rng.uniform(0.45, 1.15) * rng.uniform(0.8, 1.2, 2)
    height, width = (sides * shares).astype(int).clip(1, sides)
    top, left = rng.integers(sides - (height, width) + 1)
    mirror = rng.choice([1, -1])

    def cut(pixels: np.ndarray) -> np.ndarray:
        # Twice the size and then half is as good as OpenCV's slow general averaging.
        doubled = cv2.resize(pixels[top : top + height, left : left + width], (2 * size[1], 2 * size[0]))
        return cv2.resize(doubled, size[::-1], interpolation=cv2.INTER_AREA)[:, ::mirror]

    planes = np.ascontiguousarray(cut(photo).transpose(2, 0, 1)) * np.float32(1 / 255)
    depth = _random_depth(rng, planes[3]) if measured_depth is None else cut(measured_depth)
    return View(_recoloured(rng, planes[:3]), planes[3], depth)


def _recoloured(rng: Generator, image: np.ndarray) -> np.ndarray:
    """Vary the saturation, tone curve and white balance, as other light, cameras and subjects would."""
    grey = image.mean(0)
    saturation = rng.uniform(0.6, 1.35) if rng.random() < 0.9 else rng.uniform(1.2, 2)
    image = mix(grey, image, saturation).clip(0, 1)
    bend = float(np.exp(rng.normal(0, 0.3)))
    image = bend * image / (1 + (bend - 1) * image)
    image += rng.uniform(-0.2, 1) * image * (1 - image) * (2 * image - 1)  # contrast
    if rng.random() < 0.05:  # snow, or white paint: bright and flat, but beside true shadows
        image = mix(image, rng.uniform(0.6, 0.8) + 0.25 * grey, ((grey - rng.uniform(0.15, 0.4)) * 8).clip(0, 1))
    return (image * per_channel(np.exp(rng.normal(0, 0.035) * np.array([1, 0, -1])))).clip(0, 1)


def _random_depth(rng: Generator, sky: np.ndarray) -> np.ndarray:
    """Ground that recedes to the horizon, with hills and hollows."""
    size = sky.shape
    horizon = max(1 - float((sky.mean(1) > 0.6).mean()), 0.2)
    roughness = rng.uniform(0, 0.15) if rng.random() < 0.75 else rng.uniform(0.2, 0.6)
    along = heights(size) / horizon + roughness * smooth_noise(rng, size, int(rng.integers(2, 6)))
    along = ((along - along.min()) / max(min(float(along.max()), 1) - along.min(), 0.1)).clip(0, 1)
    bend = float(np.exp(rng.uniform(-0.9, 1.5)))
    nearest = max(rng.uniform(-0.2, 0.9), 0)
    return nearest + (1 - nearest) * along / (bend - (bend - 1) * along)


def flat_ground(rng: Generator, view: View) -> Layer:
    """A road, a square, a lawn or water. They have little contrast even in clear air, and the photos have few."""
    size = view.sky.shape
    grey = view.image.mean(0)
    sideways = np.linspace(-1, 1, size[1], dtype=np.float32)
    edge = rng.uniform(0.15, 0.65) - max(rng.uniform(-0.3, 0.4), 0) * np.abs(sideways - rng.uniform(-0.7, 0.7))
    cover = ((edge - heights(size)) * rng.uniform(10, 80)).clip(0, 1)
    colour = rng.uniform(0.3, 0.75) * np.exp(rng.normal(0, 0.04, 3))
    if rng.random() < 0.15:
        colour *= rng.uniform((0.5, 0.7, 0.25), (0.8, 0.9, 0.5))
    texture = 1 + rng.uniform(0.1, 0.7) * (grey - grey.mean()) + 0.04 * smooth_noise(rng, size, 5)
    texture += max(rng.uniform(-0.06, 0.16), 0) * smooth_noise(rng, size, int(rng.integers(60, 160)))  # grass or gravel
    return (per_channel(colour) * texture).clip(0, 1), cover


def _add_figures(rng: Generator, view: View) -> None:
    """Upright shapes that stand on the ground, as people, cars and poles do. Haze must clear up to their edges."""
    height, width = view.sky.shape
    texture = 0.5 + view.image.mean(0)[::-1]
    for foot in np.sort(rng.uniform(0.6, 1, rng.integers(1, 7))):
        tall = height * (foot - 0.5) * rng.uniform(0.15, 0.6)
        row = int(foot * (height - 1))
        column = int(rng.integers(width))
        shape = np.zeros((height, width), np.uint8)
        axes = int(tall * np.exp(rng.uniform(-2.5, 0))), int(tall)
        cv2.ellipse(shape, (column, int(row - tall)), axes, 0, 0, 360, (255,), -1, cv2.LINE_AA)
        grey = rng.uniform(0.15, 0.9) ** 3
        is_coloured = rng.random() < 0.3
        tint = rng.uniform(0, 0.85, 3) ** 3
        colour = grey + tint if is_coloured else np.full(3, grey)
        figure = (per_channel(colour) * texture).clip(0, 1), shape * np.float32(1 / 255)
        view.cover_with(figure, float(view.depth[row, column]) * rng.uniform(0.4, 1))


def object_at_edge(rng: Generator, scene: Scene, size: Size) -> Layer:
    """A small thing that reaches into the picture, as a branch, a shoulder, a sign or a window's frame does."""
    image, _ = near_object(rng, scene, size)
    grey = image.mean(0)
    reach = np.exp(rng.uniform(-1.9, -0.6, 2))
    centre = rng.choice([0, 0, 0.3, 1], 2) * rng.uniform(0.8, 1, 2)
    down = np.abs(heights(size) - float(centre[0])) / float(reach[0])
    mirror = rng.choice([1, -1])
    across = np.abs(heights(size[::-1]).T - float(centre[1]))[:, ::mirror] / float(reach[1])
    outline = np.hypot(down, across) + rng.uniform(0, 1.5) * (grey - grey.mean())
    distance = np.maximum(down, across) if rng.random() < 0.35 else outline
    image = mix(grey, image, rng.uniform(0.8, 2.5)) * min(rng.uniform(0.15, 2.5), 1.7)  # as dark or as vivid as any
    return image.clip(0, 1), (25 * (1 - distance)).clip(0, 1)


def near_object(rng: Generator, scene: Scene, size: Size) -> Layer:
    """A skyline or another shape, cut from `scene`."""
    view = random_crop(rng, scene.cleared, size)
    image = view.image
    kind = rng.random()
    if view.sky.mean() > 0.1 and kind < 0.75:  # a real skyline, moved down
        drop = rng.integers(size[0] * 2 // 3 + 1)
        planes = np.roll(np.concatenate([image, 1 - view.sky[None]]), drop, 1)
        planes[3, :drop] = 0
        return planes[:3], (2 * planes[3] - 1).clip(0, 1)

    if rng.random() < 0.15:  # the photos are mostly stone, so some lend their colours to flowers and clothes
        image = image[rng.permutation(3)]
    grey = image.mean(0)
    sideways = np.linspace(-1, 1, size[1], dtype=np.float32)
    # A shape that leans to the bottom or a side. The photo's own dark parts make its outline ragged, as foliage is.
    shape = rng.uniform(0.2, 1) * smooth_noise(rng, size, int(rng.integers(3, 8)))
    shape += rng.normal(0, 0.8) * sideways + rng.normal(0, 0.8) * sideways**2 - rng.uniform(-1, 4) * heights(size)
    if kind < 0.85:
        shape -= rng.uniform(0, 4) * grey + 3 * view.sky
    else:  # a smooth thing, such as a face, a coat or a car
        colour = np.stack([_SKIN, np.ones(3), rng.uniform(0.1, 1, 3)])[rng.integers(3)] * rng.uniform(0.4, 1)
        shading = 0.7 + 0.4 * cv2.blur(grey, (5, 5)) + 0.08 * smooth_noise(rng, size, 6)
        image = (per_channel(colour) * shading * (0.2 + 8 * grey).clip(0, 1)).clip(0, 1)
    level = float(np.quantile(shape[::4, ::4], rng.uniform(0.5, 0.92)))
    return image, (0.5 + 12 * (shape - level)).clip(0, 1)
