"""Tensor operations. Each is plain PyTorch here; on a recent NVIDIA GPU it hands over to its twin in `kernels`."""

from .backend import full_float32, use_kernels
from .conv import Activation, conv
from .filtering import filter_reflect, split_bands
from .graphs import Replayed
from .padding import pad_to_multiple
from .pooling import mean, pooled_precision
from .strips import in_strips, local

__all__ = [
    "Activation",
    "Replayed",
    "conv",
    "filter_reflect",
    "full_float32",
    "in_strips",
    "local",
    "mean",
    "pad_to_multiple",
    "pooled_precision",
    "split_bands",
    "use_kernels",
]
