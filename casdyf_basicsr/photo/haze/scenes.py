"""Clear photos, made ready once so that each hazy version of them is cheap."""

from dataclasses import dataclass

import cv2
import numpy as np

from ...images import shrink

_SKY_SIDE = 384  # the sky is found at this size
_CLEAR_BLACK = 0.03
_MOST_OWN_HAZE = 0.3
_OWN_HAZE_COLOUR = np.array([1, 1.05, 1.15], np.float32)


@dataclass(frozen=True)
class Scene:
    pixels: np.ndarray
    """H×W×4 uint8: RGB, and how much of each pixel is sky."""
    cleared: np.ndarray
    """The same, with the photo's own faint haze taken out."""
    depth: np.ndarray | None
    """H×W float32 in [0, 1], if it was measured."""


def prepare_scene(rgb: np.ndarray, depth: np.ndarray | None, longest_side: int) -> Scene:
    image = shrink(rgb, longest_side).astype(np.float32) / np.iinfo(rgb.dtype).max
    size = image.shape[1::-1]
    sky = cv2.resize(_find_sky(shrink(image, _SKY_SIDE)), size)
    pixels = _with_sky(image, sky)
    cleared = _with_sky(_without_own_haze(image, sky), sky)
    depth = None if depth is None else cv2.resize(depth, size, interpolation=cv2.INTER_AREA)
    return Scene(pixels, cleared, depth)


def _with_sky(image: np.ndarray, sky: np.ndarray) -> np.ndarray:
    return (np.dstack([image, sky]).clip(0, 1) * 255 + 0.5).astype(np.uint8)


def _find_sky(image: np.ndarray) -> np.ndarray:
    """Smooth, blue or bright areas that touch the top, and pixels of their colour nearby, as between branches."""
    smoothed = cv2.GaussianBlur(image, (3, 3), 0)
    edges = _planes(cv2.morphologyEx(smoothed, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))).max(0)
    red, green, blue = _planes(smoothed)
    coloured_like_sky = (blue > 0.4) & (blue > green - 0.04) & ((blue > red - 0.03) | (blue > 0.7))
    smooth = (coloured_like_sky & (edges < 0.06)).astype(np.uint8)
    _, labels = cv2.connectedComponents(cv2.morphologyEx(smooth, cv2.MORPH_OPEN, np.ones((3, 3), np.uint8)))
    areas = np.bincount(labels.ravel())
    numbers = np.arange(len(areas))
    is_sky = np.isin(numbers, labels[:3]) & (numbers > 0) & (areas > labels.size / 200)
    core: np.ndarray = is_sky.astype(np.float32)[labels.astype(int)]
    core = cv2.morphologyEx(core, cv2.MORPH_CLOSE, np.ones((5, 5), np.uint8)) * coloured_like_sky

    nearby = cv2.blur(core, (41, 41))
    colour = cv2.blur(image * core[..., None], (41, 41)) / nearby[..., None].clip(1e-4)
    alike = (1.4 - 5 * _planes(np.abs(image - colour)).max(0)).clip(0, 1)
    return np.maximum(core, alike * (8 * nearby).clip(0, 1))


def _without_own_haze(image: np.ndarray, sky: np.ndarray) -> np.ndarray:
    """Even a clear view fades toward the horizon. Left in, that would teach a network to leave light haze alone."""
    height, width = sky.shape
    planes = np.where(sky < 0.5, _planes(image), 1)
    red, _, blue = planes
    rows = height // 12 + 1
    window = np.ones((rows, width // 4 + 1), np.uint8)

    def floor(plane: np.ndarray) -> np.ndarray:
        return cv2.morphologyEx(plane, cv2.MORPH_OPEN, window)

    # Haze shows as whole rows without a shadow, or as smaller areas whose shadows are blue.
    darkest = planes.min(0)
    in_rows = cv2.blur(cv2.erode(darkest.min(1, keepdims=True), np.ones((rows, 1), np.uint8)), (1, rows))
    in_areas = floor(darkest) * ((floor(blue) - floor(red)) / 0.06).clip(0, 1)
    veil = (np.maximum(in_rows, cv2.blur(in_areas, (rows, rows))) - _CLEAR_BLACK).clip(0, _MOST_OWN_HAZE)
    veil = (0.85 * veil * (1 - sky))[..., None]
    return (image - veil * _OWN_HAZE_COLOUR) / (1 - veil / 0.75)


def _planes(image: np.ndarray) -> np.ndarray:
    """Channels first, where NumPy compares them ten times as fast."""
    return np.ascontiguousarray(image.transpose(2, 0, 1))
