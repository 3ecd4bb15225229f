"""The `cpu` backend: PyTorch's own calls, steered around the shapes that they are slow on."""

from .conv import convolve, groups_at_a_time
from .filtering import filter_images, fixed_bands
from .lanes import Mean
from .per_channel import Normalise, PReLU
from .pointwise import mlp

__all__ = ["Mean", "Normalise", "PReLU", "convolve", "filter_images", "fixed_bands", "groups_at_a_time", "mlp"]
