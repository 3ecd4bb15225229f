"""Applying the EXIF orientation, and updating EXIF and XMP to match. Unreadable EXIF is dropped."""

import re
import struct
from contextlib import suppress
from typing import Any

import cv2
import numpy as np
from PIL import ExifTags, Image

from .colour import undated
from .jpeg import comments_and_resources
from .photo import Chunk, Metadata

EXIF_PREFIX = b"Exif\0\0"
UNREADABLE_EXIF = (struct.error, SyntaxError, TypeError, ValueError, AttributeError)
_ORIENTATION = ExifTags.Base.Orientation
_XMP_ORIENTATION = re.compile(rb"""(tiff:Orientation(?:\s*=\s*["']|>\s*))[2-8]""")
# For each orientation: whether to transpose, then OpenCV's flip (0 reverses the rows, 1 the columns, -1 both).
_UPRIGHT = {2: (False, 1), 3: (False, -1), 4: (False, 0), 5: (True, None), 6: (True, 1), 7: (True, -1), 8: (True, 0)}
# In a TIFF these describe the stored pixels, not the photograph. Those from 700 up are read and written separately.
_LAYOUT_TAGS = {*range(254, 269), 273, 274, *range(277, 282), 284, 292, 293, 297, 317, *range(320, 348)}
_LAYOUT_TAGS |= {*range(512, 533), 700, 33723, 34377, 34675, 37724, 42113}
_SHORT = 3  # EXIF's number for the type uint16
_ENTRY_BYTES = 12
# JPEG's limits.
_MAX_DPI = 65535
_JPEG_EXIF_BYTES = 65527


def turn_upright(pixels: np.ndarray, orientation: int | None) -> np.ndarray:
    if orientation not in _UPRIGHT:
        return pixels
    transpose, flip = _UPRIGHT[orientation]
    pixels = cv2.transpose(pixels) if transpose else pixels
    return pixels if flip is None else cv2.flip(pixels, flip)


def read_metadata(image: Image.Image, png_text: tuple[Chunk, ...]) -> tuple[int | None, Metadata]:
    """The EXIF orientation, and the metadata as it should be once that has been applied."""
    try:
        tags = image.getexif()
        orientation = tags.get(_ORIENTATION)
        exif = upright_exif(image.info.get("exif") or (tags.tobytes() if tags else None))
    except UNREADABLE_EXIF:
        orientation = None
        exif = None
    dpi = tuple(map(float, image.info.get("dpi", (0, 0))))
    resolution = (dpi[0], dpi[1]) if all(1 <= value <= _MAX_DPI for value in dpi) else None
    xmp = image.info.get("xmp")
    with suppress(ValueError):  # ImageMagick keeps a PNG's in hexadecimal, after three lines
        xmp = xmp or bytes.fromhex(image.info.get("Raw profile type xmp", "").split("\n", 3)[-1]) or None
    return orientation, Metadata(exif, upright_xmp(xmp), resolution, png_text, *comments_and_resources(image))


def implied_profile(image: Image.Image) -> bytes | None:
    """Return Adobe RGB's profile if EXIF names that space. Cameras do so in place of embedding it."""
    with suppress(KeyError, *UNREADABLE_EXIF):
        tags = image.getexif()
        is_srgb = tags.get_ifd(ExifTags.IFD.Exif).get(ExifTags.Base.ColorSpace) == 1
        if image.mode == "RGB" and not is_srgb and tags.get_ifd(ExifTags.IFD.Interop).get(1) == "R03":
            import imagecodecs

            return undated(imagecodecs.cms_profile("adobergb"))
    return None


def upright_xmp(xmp: bytes | str | None) -> bytes | None:
    packet = xmp.encode() if isinstance(xmp, str) else xmp
    return _XMP_ORIENTATION.sub(rb"\g<1>1", packet.rstrip(b"\0")) if isinstance(packet, bytes) else None


def upright_exif(exif: bytes | None) -> bytes | None:
    """Reset the orientation in place. Writing anew would mangle accents and makers' notes, and fail on their quirks."""
    block = bytearray((exif or b"").removeprefix(EXIF_PREFIX))
    order = byte_order(block)
    try:
        entries, _ = exif_directory(bytes(block), 4)
    except struct.error:
        return None
    for entry in entries:
        if struct.unpack_from(f"{order}H", block, entry)[0] == _ORIENTATION:
            struct.pack_into(f"{order}HIHH", block, entry + 2, _SHORT, 1, 1, 0)
    return bytes(block)


def byte_order(exif: bytes | bytearray) -> str:
    """Return `struct`'s character for the byte order of an EXIF block."""
    return "<" if exif.startswith(b"II") else ">"


def exif_directory(exif: bytes, link: int) -> tuple[range, int]:
    """Follow the link at the offset `link` to a directory. Return its entries' offsets, and that of its own link."""
    order = byte_order(exif)
    (start,) = struct.unpack_from(f"{order}I", exif, link)
    (count,) = struct.unpack_from(f"{order}H", exif, start)
    if start == 0:  # the link leads to no directory
        count = 0
    end = start + 2 + _ENTRY_BYTES * count
    return range(start + 2, min(end, len(exif) - _ENTRY_BYTES + 1), _ENTRY_BYTES), end


def exif_for_jpeg(exif: bytes) -> bytes:
    """Fit EXIF into a JPEG's 64 KB, by leaving out the large private tags of some phones' HEICs."""
    if len(exif) <= _JPEG_EXIF_BYTES:
        return exif
    tags = Image.Exif()
    tags.load(exif)
    tags = portable_tags(tags)
    for directory in (tags, tags.get(ExifTags.IFD.Exif, {})):
        large = [tag for tag, value in directory.items() if isinstance(value, bytes | str) and len(value) > 4096]
        for tag in large:
            del directory[tag]
    return tags.tobytes().removeprefix(EXIF_PREFIX)


def portable_tags(stored: Image.Exif) -> Image.Exif:
    """The tags that still hold in another file."""
    tags = Image.Exif()
    for tag in stored.keys() - _LAYOUT_TAGS:
        if tag in (ExifTags.IFD.Exif, ExifTags.IFD.GPSInfo):
            parts = stored.get_ifd(tag).items()  # Interop is an offset into the old file
            tags[tag] = {key: _as_stored(value) for key, value in parts if key != ExifTags.IFD.Interop}
        else:
            tags[tag] = _as_stored(stored[tag])
    return tags


def _as_stored(value: Any) -> Any:
    """Turn text back into its bytes: Pillow reads it as Latin-1, but writes it as ASCII."""
    return value.encode("latin-1") if isinstance(value, str) and not value.isascii() else value
