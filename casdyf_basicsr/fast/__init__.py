"""Everything about speed. Nothing here changes what a network computes, and the networks import nothing from here."""

from .accelerating import accelerate, call, called_through, find_changes, plain, with_twins
from .changes import modules_of
from .graphs import Replayed, ReplayedInference
from .ops.backend import FAST_GPU_VARIABLE, fast_gpu_path, full_float32, using
from .ops.casting import SharedCast
from .recompute import blocks_of, recomputing

__all__ = [
    "FAST_GPU_VARIABLE",
    "Replayed",
    "ReplayedInference",
    "SharedCast",
    "accelerate",
    "blocks_of",
    "call",
    "called_through",
    "fast_gpu_path",
    "find_changes",
    "full_float32",
    "modules_of",
    "plain",
    "recomputing",
    "using",
    "with_twins",
]
