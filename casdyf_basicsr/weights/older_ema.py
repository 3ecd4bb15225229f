"""Completing the EMA of a checkpoint from 0.4.0 or earlier.

Those releases averaged the parameters and BatchNorm's statistics. Every other buffer, such as spectral normalisation's
vectors, kept the value that it had before the first step.
"""

from torch import nn

from ..utils.networks import running_statistics


def buffers_left_behind(network: nn.Module) -> set[str]:
    """Return the names of the buffers that those releases never updated in an EMA of `network`."""
    averaged = set(map(id, running_statistics(network)))
    return {name for name, buffer in network.named_buffers(remove_duplicate=False) if id(buffer) not in averaged}
