"""Tensor operations. Each has a plain form and faster ones; `backend` chooses."""

from .backend import FAST_GPU_VARIABLE, fast_gpu_path, plainly, using
from .conv import Activation, activate, conv, groups_at_a_time, prelu
from .filtering import filter_reflect, split_bands
from .fused_mlp import fuses_mlp, mlp
from .graphs import Replayed
from .layout import join
from .norms import has_added_code, normalise
from .padding import pad_to_multiple, padded_side
from .pooling import mean
from .precision import SharedCast, full_float32, unrounded
from .strips import in_strips, local, reach, scratch

__all__ = [
    "FAST_GPU_VARIABLE",
    "Activation",
    "Replayed",
    "SharedCast",
    "activate",
    "conv",
    "fast_gpu_path",
    "filter_reflect",
    "full_float32",
    "fuses_mlp",
    "groups_at_a_time",
    "has_added_code",
    "in_strips",
    "join",
    "local",
    "mean",
    "mlp",
    "normalise",
    "pad_to_multiple",
    "padded_side",
    "plainly",
    "prelu",
    "reach",
    "scratch",
    "split_bands",
    "unrounded",
    "using",
]
