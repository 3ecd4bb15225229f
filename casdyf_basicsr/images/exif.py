"""Turning pixels upright, and the EXIF that then goes with them."""

import struct

import numpy as np
from PIL import ExifTags, Image

PREFIX = b"Exif\0\0"
_ORIENTATION = ExifTags.Base.Orientation
# For each orientation: whether to transpose, then which axes to flip.
_UPRIGHT = {2: (0, (1,)), 3: (0, (0, 1)), 4: (0, (0,)), 5: (1, ()), 6: (1, (1,)), 7: (1, (0, 1)), 8: (1, (0,))}
# In a TIFF these describe the stored pixels, not the photograph.
_LAYOUT_TAGS = {*range(254, 269), 273, 274, *range(277, 282), 284, 297, 317, *range(320, 348), *range(513, 533), 34675}
_SHORT, _ENTRY_BYTES = 3, 12


def turn_upright(pixels: np.ndarray, orientation: int | None) -> np.ndarray:
    if orientation not in _UPRIGHT:
        return pixels
    transpose, flips = _UPRIGHT[orientation]
    return np.ascontiguousarray(np.flip(pixels.swapaxes(0, 1) if transpose else pixels, flips))


def read_exif(image: Image.Image) -> tuple[int | None, bytes | None]:
    """The turn that the decoded pixels need, and the EXIF for after it. Unreadable EXIF costs nobody their photo."""
    try:
        orientation = None if image.format == "TIFF" else image.getexif().get(_ORIENTATION)  # TIFF's decoders turn it
        block = image.info.get("exif")
        return orientation, _patched(bytearray(block.removeprefix(PREFIX))) if block else _from_tags(image)
    except (struct.error, SyntaxError, TypeError):
        return None, None


def _from_tags(image: Image.Image) -> bytes | None:
    stored, exif = image.getexif(), Image.Exif()
    for tag in stored.keys() - _LAYOUT_TAGS:
        exif[tag] = stored.get_ifd(tag) if tag in (ExifTags.IFD.Exif, ExifTags.IFD.GPSInfo) else stored[tag]
    exif.get(ExifTags.IFD.Exif, {}).pop(ExifTags.IFD.Interop, None)  # an offset into the old file
    return exif.tobytes() if exif else None


def _patched(block: bytearray) -> bytes:
    """Changed in place, since writing it anew would mangle accents and makers' notes, and fail on their quirks."""
    order = "<" if block.startswith(b"II") else ">"
    (directory,) = struct.unpack_from(f"{order}I", block, 4)
    end = directory + 2 + _ENTRY_BYTES * struct.unpack_from(f"{order}H", block, directory)[0]
    for entry in range(directory + 2, min(end, len(block) - _ENTRY_BYTES + 1), _ENTRY_BYTES):
        if struct.unpack_from(f"{order}H", block, entry)[0] == _ORIENTATION:
            struct.pack_into(f"{order}HIHH", block, entry + 2, _SHORT, 1, 1, 0)
    block[end : end + 4] = bytes(4)  # unlinks the thumbnail, which shows the old picture
    return PREFIX + block
