"""Weights and images that depend on names and shapes alone, so that two implementations can be given the same ones."""

import math
import zlib

import numpy as np
import torch


def seeded_weights(inputs):
    """Return the state dict for a reference's `Inputs`."""
    return {name: _seeded(inputs.shared.get(name, name), shape, inputs.gain) for name, shape in inputs.layout.items()}


def _seeded(name, shape, gain):
    if name.endswith("num_batches_tracked"):
        return torch.tensor(1)
    values = np.random.RandomState(zlib.crc32(name.encode())).uniform(-1, 1, shape)
    if name.endswith("weight") and len(shape) > 1 and shape[0] > 1:
        values *= gain / math.sqrt(math.prod(shape[1:]))
    elif name.endswith(("weight", "running_var", "coefficient")):
        values = 0.75 + values / 4
    elif name.endswith("bias"):
        values /= 10
    return torch.tensor(values, dtype=torch.float32)


def seeded_image(height, width):
    """A slope in each channel, and noise."""
    rows, columns = np.mgrid[:height, :width]
    slopes = np.stack([rows / height, columns / width, 1 - rows * columns / (height * width)])
    noise = np.random.RandomState(0).uniform(0, 0.4, slopes.shape)
    return torch.tensor(0.6 * slopes + noise, dtype=torch.float32)[None]
