"""Writing a photo with its depth, alpha, colour space and metadata."""

import io
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ..utils.errors import CasdyfError, one_line
from ..utils.files import write_atomically
from . import jpeg, png, tiff
from .metadata import EXIF_PREFIX, UNREADABLE_EXIF, exif_for_jpeg
from .names import SUFFIXES
from .photo import Photo, in_8_bits
from .previews import without_previews

_SETTINGS: dict[str, dict[str, Any]] = {
    "JPEG": {"quality": 95, "subsampling": 0},
    "WEBP": {"lossless": True, "exact": True},
}


def write_photo(path: Path, photo: Photo, convert: bool = False) -> str:
    """Write in the format of the name's suffix, and return the format that was written.

    If that format can't hold the photo, its source is taken to be misnamed, and its own format is written. With
    `convert`, the suffix was asked for: 16 bits then become 8, further bands are left out, and losing transparency
    is an error.
    """
    kind = _format_for(path, photo, convert)
    try:
        encoded = encode(photo, kind)
    except (OSError, *UNREADABLE_EXIF) as error:  # such as more pixels or metadata than the format has room for
        raise CasdyfError(f"Cannot write {path} as {kind}: {one_line(error)}. Try --png.") from error
    write_atomically(path, encoded)
    return kind


def encode(photo: Photo, kind: str) -> bytes:
    """The bytes of a file in the format `kind`, such as "PNG", which must be able to hold the photo's alpha."""
    photo = replace(photo, metadata=without_previews(photo.metadata))
    if not _holds_colour_space(kind, photo):
        photo = photo.in_srgb()
    if kind == "TIFF":
        return tiff.encode(photo)
    samples = photo.colour if photo.alpha is None else np.concatenate([photo.colour, photo.alpha], 2)
    samples = samples[..., 0] if samples.shape[2] == 1 else samples
    return png.encode(samples, photo) if kind == "PNG" else _encode_with_pillow(samples, photo, kind)


def _holds_colour_space(kind: str, photo: Photo) -> bool:
    """Whether a file of this format can state the photo's colour space in the way that its source did."""
    if kind == "PNG":
        return True
    # Other formats have only profiles. Of PNG's own chunks, only cICP outranks one.
    if not photo.profile or b"cICP" in dict(photo.png_colour):
        return False
    becomes_rgb = kind == "WEBP" and photo.colour.shape[2] == 1  # which a grey profile doesn't fit
    return kind != "BMP" and not becomes_rgb


def _format_for(path: Path, photo: Photo, convert: bool) -> str:
    kind = SUFFIXES.get(path.suffix.lower(), photo.format).replace("HEIC", "JPEG")
    loses_alpha = photo.alpha is not None and kind in ("JPEG", "BMP")
    if convert or photo.format == "HEIC":  # which is never written
        if loses_alpha:
            raise CasdyfError(f"Cannot write {path}: {kind} can't hold its transparency. Pass --png or -o NAME.png.")
        return kind
    loses_depth = photo.colour.dtype == np.uint16 and kind not in ("PNG", "TIFF")
    loses_bands = photo.bands is not None and kind != "TIFF"
    return photo.format if loses_alpha or loses_depth or loses_bands else kind


def _encode_with_pillow(samples: np.ndarray, photo: Photo, kind: str) -> bytes:
    metadata = photo.metadata
    exif = metadata.exif
    if exif and kind == "JPEG":
        exif = exif_for_jpeg(exif)
    kept = {
        "icc_profile": photo.profile,
        "exif": EXIF_PREFIX + exif if exif else None,
        "xmp": metadata.xmp,
        "dpi": metadata.dpi,
        "extra": jpeg.extra_segments(metadata),
    }
    image = Image.fromarray(in_8_bits(samples))
    file = io.BytesIO()
    image.save(file, kind, **_SETTINGS.get(kind, {}), **{key: value for key, value in kept.items() if value})
    return file.getvalue()
