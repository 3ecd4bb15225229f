"""Tensor operations. Each is plain PyTorch here; on the fast GPU path it hands over to its twin in `kernels`."""

from .backend import FAST_GPU_VARIABLE, fast_gpu_path, full_float32, unrounded, use_kernels
from .conv import Activation, conv
from .filtering import filter_reflect, split_bands
from .graphs import Replayed
from .padding import pad_to_multiple, padded_side
from .pooling import mean
from .strips import in_strips, local

__all__ = [
    "FAST_GPU_VARIABLE",
    "Activation",
    "Replayed",
    "conv",
    "fast_gpu_path",
    "filter_reflect",
    "full_float32",
    "in_strips",
    "local",
    "mean",
    "pad_to_multiple",
    "padded_side",
    "split_bands",
    "unrounded",
    "use_kernels",
]
