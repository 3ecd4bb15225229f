"""Dehazing an image that is in memory."""

import numpy as np
from torch import nn

from ..images import to_array, to_tensor
from ..utils.errors import CasdyfError
from .restorer import Restorer


def dehaze(network: nn.Module, image: np.ndarray) -> np.ndarray:
    """Dehaze an H×W×3 RGB array (uint8, uint16, or float in [0, 1]). The result has its shape and type."""
    return restore_array(Restorer(network), image)


def restore_array(restorer: Restorer, image: np.ndarray) -> np.ndarray:
    image = np.asarray(image)
    if image.ndim != 3 or image.shape[2] != 3 or image.size == 0:
        raise CasdyfError(f"Expected an H×W×3 RGB array, not one of shape {image.shape}.")
    in_unit_range = image.dtype.kind == "f" and image.min() > -0.5 and image.max() < 1.5
    if image.dtype not in (np.uint8, np.uint16) and not in_unit_range:
        span = f"{image.dtype} from {image.min()} to {image.max()}"
        raise CasdyfError(f"Expected uint8, uint16 or floats in [0, 1], not {span}.")
    return to_array(restorer(to_tensor(image)[None])[0], image.dtype)
