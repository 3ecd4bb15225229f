"""The benchmarks' haze: one grey airlight and one β for each image."""

from collections.abc import Callable

import cv2
import numpy as np
import torch
from torch import Tensor

Range = tuple[float, float]


def simple_haze(
    generator: np.random.Generator, clear: Tensor, depth: Tensor, airlight: Range, beta: Range,
    spread: Callable[[float], float] = float,
) -> dict[str, Tensor]:  # fmt: skip
    """Return the hazy image `lq`, with its transmission `t` and its airlight `A`.

    `spread` turns a uniform draw into β's place in its range, from 0 to 1.
    """
    t = torch.exp(-(beta[0] + (beta[1] - beta[0]) * spread(generator.random())) * depth)
    brightness = generator.uniform(*airlight)
    # Rounded as a file is. Otherwise a network reads `t` from the size of the clear image's 8-bit steps.
    hazy = (clear * t + brightness * (1 - t)).mul_(255).round_().div_(255)
    return {"lq": hazy, "t": t, "A": torch.full((3, 1, 1), brightness)}


def random_depth(generator: np.random.Generator, size: tuple[int, ...]) -> np.ndarray:
    knots = generator.uniform(0.2, 1, (4, 4)).astype(np.float32)
    depth = cv2.resize(knots, (size[1], size[0]), interpolation=cv2.INTER_CUBIC).clip(0)
    return depth / depth.max()
