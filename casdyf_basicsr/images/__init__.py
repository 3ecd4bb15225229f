"""Finding, decoding and encoding images, for training, scoring and dehazing alike."""

from .arrays import shrink, side_by_side, to_array, to_tensor
from .decoding import MAX_PIXELS, Photo, decode, read_photo
from .encoding import write_photo
from .names import SUFFIXES, list_images, natural_key, png_names

__all__ = [
    "MAX_PIXELS",
    "SUFFIXES",
    "Photo",
    "decode",
    "list_images",
    "natural_key",
    "png_names",
    "read_photo",
    "shrink",
    "side_by_side",
    "to_array",
    "to_tensor",
    "write_photo",
]
