"""What every launcher needs to know about a feature map."""

import math

from torch import Tensor


def new_map(like: Tensor, channels: int) -> Tensor:
    batch, _, height, width = like.shape
    strides = (height * width * channels, 1, width * channels, channels)
    return like.new_empty_strided((batch, channels, height, width), strides)


def vector_width(channels: int) -> int:
    """How many channels one load can take. Kernels get the count in such vectors, which tells Triton the alignment."""
    return math.gcd(channels, 8)


def tile_side(size: int, least: int, most: int) -> int:
    """Return `size` rounded up to a power of 2, and held between `least` and `most`."""
    return min(max(1 << (size - 1).bit_length(), least), most)


def tiles(size: int, side: int) -> int:
    """Return how many tiles of this `side` cover `size`."""
    return (size + side - 1) // side
