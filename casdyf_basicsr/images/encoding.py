"""Writing a photo with its depth, alpha, colour profile and EXIF."""

import io
import zlib
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import tifffile
from PIL import Image, PngImagePlugin

from ..utils.files import write_atomically
from .decoding import Photo
from .exif import PREFIX
from .names import SUFFIXES

_SETTINGS: dict[str, dict[str, Any]] = {
    "JPEG": {"quality": 95, "subsampling": 0},
    "WEBP": {"lossless": True, "exact": True},
    "PNG": {"compress_level": 3},
}
_PNG_HEADER_BYTES = 33


def write_photo(path: Path, photo: Photo) -> None:
    """In the format that the name promises, unless the photo was misnamed and only its own format can hold it."""
    kind = SUFFIXES.get(path.suffix.lower(), photo.format)
    deep = photo.colour.dtype == np.uint16
    if (deep and kind not in ("PNG", "TIFF")) or (photo.alpha is not None and kind in ("JPEG", "BMP")):
        kind = photo.format
    pixels = photo.colour if photo.alpha is None else np.concatenate([photo.colour, photo.alpha], 2)
    file = io.BytesIO()
    if not deep:
        metadata = {key: value for key, value in {"icc_profile": photo.profile, "exif": photo.exif}.items() if value}
        image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
        image.save(file, kind, **_SETTINGS.get(kind, {}), **metadata)
    elif kind == "PNG":
        _write_deep_png(file, pixels, photo)
    else:
        _write_deep_tiff(file, pixels, photo)
    write_atomically(path, file.getbuffer())


def _write_deep_png(file: io.BytesIO, pixels: np.ndarray, photo: Photo) -> None:
    order = {1: [0], 2: [0, 0, 0, 1], 3: [2, 1, 0], 4: [2, 1, 0, 3]}[pixels.shape[2]]
    encoded = cv2.imencode(".png", pixels[..., order])[1].tobytes()
    file.write(encoded[:_PNG_HEADER_BYTES])
    if photo.profile:
        PngImagePlugin.putchunk(file, b"iCCP", b"ICC Profile\0\0" + zlib.compress(photo.profile))
    if photo.exif:
        PngImagePlugin.putchunk(file, b"eXIf", photo.exif.removeprefix(PREFIX))
    file.write(encoded[_PNG_HEADER_BYTES:])


def _write_deep_tiff(file: io.BytesIO, pixels: np.ndarray, photo: Photo) -> None:
    exif = Image.Exif()
    exif.load(photo.exif or b"")
    # tifffile writes no EXIF sub-directory, so only the text tags (camera, date, author) carry over.
    text = [(tag, "s", 0, value.encode(), True) for tag, value in exif.items() if isinstance(value, str)]
    tifffile.imwrite(
        file,
        pixels[..., 0] if pixels.shape[2] == 1 else pixels,
        photometric="rgb" if photo.colour.shape[2] == 3 else "minisblack",
        extrasamples=None if photo.alpha is None else ["unassalpha"],
        iccprofile=photo.profile,
        extratags=text,
        metadata=None,
        software=False,
    )
