"""JPEG. Pillow and OpenCV hide libjpeg's warnings, and so take a broken download for a whole picture."""

import re

import numpy as np
import simplejpeg
from PIL import Image

from .photo import Metadata

_COLOUR_SPACES = {"L": "GRAY", "RGB": "RGB", "CMYK": "CMYK"}
# Warnings about intact files from real cameras: Samsung's scan header, a webcam's few filler bytes, rare subsampling.
_QUIRK = re.compile(
    r"Invalid SOS parameters|unknown JFIF revision|Unknown Adobe color|bad ICC marker|subsampling"
    r"|extraneous bytes before marker 0x(?!d[0-79])|: (1[0-6]|[0-9]) extraneous bytes"
)
_END = b"\xff\xd9"
_HOLE = bytes(512)  # a disk's sector that was never written
_PHOTOSHOP = b"Photoshop 3.0\0"


def checked_pixels(content: bytes, mode: str, header_bytes: int) -> np.ndarray | None:
    """Decodes the image, and raises if it is damaged. None means that it is intact, but that Pillow must decode it."""
    try:
        pixels = simplejpeg.decode_jpeg(content, _COLOUR_SPACES[mode], strict=True)
    except ValueError as error:
        # Only the first warning is reported, so a quirk can hide a missing part.
        end = content.find(_END, header_bytes)
        if end < 0 or content.find(_HOLE, header_bytes, end) >= 0:
            raise ValueError("part of it is missing, as after a broken download") from error
        if not _QUIRK.search(str(error)):
            raise ValueError(f"its pixels are damaged ({error})") from error
        return None
    return None if mode == "CMYK" else pixels


def comments_and_resources(image: Image.Image) -> tuple[tuple[bytes, ...], bytes]:
    """Its comments, and Photoshop's resources, which may be split over several segments."""
    segments = getattr(image, "applist", ())
    parts = [data.removeprefix(_PHOTOSHOP) for _, data in segments if data.startswith(_PHOTOSHOP)]
    return tuple(data for name, data in segments if name == "COM"), b"".join(parts)


def extra_segments(metadata: Metadata) -> bytes:
    """The comments and Photoshop's resources, as they stand in a file."""
    resources = metadata.photoshop
    room = 65533 - len(_PHOTOSHOP)
    segments = [(b"\xff\xed", _PHOTOSHOP + resources[at : at + room]) for at in range(0, len(resources), room)]
    segments += [(b"\xff\xfe", comment) for comment in metadata.comments]
    return b"".join(marker + (len(data) + 2).to_bytes(2) + data for marker, data in segments)
