"""The twin of PhotoNet's `remove`: the same function for an H×W×3 array, compiled for the CPU."""

import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor

from ...fast.twin_hashes import functions_hash
from ...images import white_of
from ...utils.errors import one_line
from ..enlarging import row_positions
from ..photonet.removal import Haze

CODE_HASH = "db827a95"
"""The hash of the `remove` that the kernel was written for."""
_BAND_PIXELS = 2**18


@cache
def _kernels() -> Any:
    """Import the compiled loops on first use, since Numba is slow to import. Return None if it doesn't work."""
    try:
        from . import kernels
    except Exception as error:  # such as a NumPy that is too new for it, or a library that llvmlite lacks
        print(f"Warning: dehazing is slower, since Numba doesn't work: {one_line(error)}", file=sys.stderr)
        return None
    return kernels


def has_twin(network: Any) -> bool:
    """Whether `without_haze` can run, and computes this network's `remove`: PhotoNet's, unedited."""
    return functions_hash(network.remove, vars(Haze)["of"].__func__) == CODE_HASH and bool(_kernels())


def without_haze(image: np.ndarray, haze: Tensor, strength: float) -> np.ndarray:
    """Return the image with the 1×15×h×w estimate `haze` removed. It uses as many threads as PyTorch does."""
    height, width = image.shape[:2]
    channels, cells = haze.shape[1:3]
    result = np.empty(image.shape, image.dtype)
    # The columns are enlarged here, and the rows in the kernel.
    maps = haze.float().reshape(channels * cells, -1).numpy()
    maps = cv2.resize(maps, (width, len(maps)), interpolation=cv2.INTER_LINEAR).reshape(channels, cells, width)
    positions = row_positions(cells, height)

    def remove(rows: slice) -> None:
        # Each other type or layout would be compiled anew. The usual array is not copied.
        hazy = np.require(image[rows], image.dtype if image.dtype.kind == "u" else np.float32, ["C", "W", "A"])
        hazy = hazy.reshape(len(hazy), -1)
        clear = np.empty_like(hazy)
        _kernels().remove(hazy, maps, positions[rows], np.float32(strength), np.float32(white_of(image)), clear)
        result[rows] = clear.reshape(-1, width, 3)

    step = max(_BAND_PIXELS // width, 1)
    bands = [slice(top, top + step) for top in range(0, height, step)]
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        list(pool.map(remove, bands))  # reading the results raises any thread's error
    return result
