"""A paired set's transmission maps, such as ITS's `trans` folder, and the airlight that follows from them."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from ..images import to_tensor
from ..utils.errors import CasdyfError
from .naming import best_rule, folder_and_stem
from .pairing import Partners
from .sources import Source

_STRIDE = 4  # thousands of pixels are plenty for three numbers


class Transmissions:
    """Finds the map of each of `hazy_names` in `source`, by one rule for all."""

    def __init__(self, source: Source, hazy: Source, hazy_names: Sequence[str]) -> None:
        self.source = source
        places = list(map(folder_and_stem, hazy_names))
        rule = best_rule([stem for _, stem in places], [folder_and_stem(name)[1] for name in source.names])
        partners = Partners(source.names, source.root, hazy_names, rule)
        self.names = {
            name: partners.find(folder, [rule.hazy_key(stem)], hazy.path(name))
            for name, (folder, stem) in zip(hazy_names, places, strict=True)
        }

    def read(self, hazy_name: str, hazy: np.ndarray) -> np.ndarray:
        """Return the H×W×1 map of that image."""
        name = self.names[hazy_name]
        stored = self.source.rgb(name)
        path = self.source.path(name)
        if stored.shape != hazy.shape:
            raise CasdyfError(f"{path} is {_size_of(stored)}, but its hazy image {hazy_name} is {_size_of(hazy)}.")
        if not np.array_equal(stored[..., 0], stored[..., 2]):
            raise CasdyfError(f"{path} is in colour; a transmission map has one value for each pixel.")
        return stored[..., :1]


def _size_of(image: np.ndarray) -> str:
    height, width = image.shape[:2]
    return f"{width}×{height}"


def fit_airlight(*hazy_clear_and_t: np.ndarray) -> Tensor:
    """Return the 3×1×1 A that best explains `hazy = clear · t + A · (1 − t)`, by least squares."""
    hazy, clear, t = (to_tensor(image[::_STRIDE, ::_STRIDE]) for image in hazy_clear_and_t)
    scattered = ((hazy - clear * t) * (1 - t)).sum((1, 2), keepdim=True)
    return (scattered / (1 - t).square().sum().clamp(min=1e-12)).clamp(0, 1)
