"""From a file's bytes to upright pixels."""

import io
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageCms

from ..utils.errors import CasdyfError, one_line
from .exif import read_exif, turn_upright
from .names import SUFFIXES

MAX_PIXELS = 250_000_000
Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS) if Image.MAX_IMAGE_PIXELS else None
_FORMATS = sorted(set(SUFFIXES.values()))


@dataclass(frozen=True)
class Photo:
    colour: np.ndarray
    """H×W×3 RGB or H×W×1 grey, uint8 or uint16."""
    alpha: np.ndarray | None = None
    format: str = "PNG"
    profile: bytes | None = None
    exif: bytes | None = None

    @property
    def rgb(self) -> np.ndarray:
        return self.colour if self.colour.shape[2] == 3 else self.colour.repeat(3, 2)

    def with_rgb(self, rgb: np.ndarray) -> "Photo":
        grey = self.colour.shape[2] == 1
        return replace(self, colour=cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)[..., None] if grey else rgb)


def read_photo(path: Path) -> Photo:
    try:
        return decode(path.read_bytes(), str(path))
    except OSError as error:
        raise CasdyfError(f"Cannot read {path}: {error.strerror}.") from error


def decode(content: bytes, name: str) -> Photo:
    try:
        with Image.open(io.BytesIO(content), formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            if image.format != "MPO" and getattr(image, "n_frames", 1) > 1:  # phones add previews to a JPEG
                raise ValueError("it holds several frames; save each as a file of its own")
            if image.mode in ("I", "F"):
                raise ValueError("it has 32-bit or signed samples; save it with 8 or 16 bits")
            return _decode(image, content)
    except Image.DecompressionBombError:
        raise CasdyfError(f"{name} is larger than the limit of {MAX_PIXELS // 10**6} megapixels.") from None
    except Image.UnidentifiedImageError:
        raise CasdyfError(f"{name} is damaged, or is not an 8- or 16-bit {', '.join(_FORMATS)} image.") from None
    except (OSError, ValueError, SyntaxError, EOFError, cv2.error, ImageCms.PyCMSError) as error:
        raise CasdyfError(f"Cannot decode {name}: {one_line(error)}.") from error


def _decode(image: Image.Image, content: bytes) -> Photo:
    kind, profile = "JPEG" if image.format == "MPO" else str(image.format), image.info.get("icc_profile")
    sixteen_bits = kind in ("PNG", "TIFF") and any(";16" in str(tile.args) for tile in getattr(image, "tile", ()))
    if kind == "PNG":  # decoding alone doesn't test the checksums
        Image.open(io.BytesIO(content)).verify()
    orientation, exif = read_exif(image)
    if sixteen_bits:
        pixels = _sixteen_bit_pixels(content)
    else:
        image.load()
        if image.mode in ("CMYK", "LAB") and profile:
            srgb = ImageCms.createProfile("sRGB")
            image = ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode="RGB") or image
            profile = None
        mode = ("L" if image.mode in ("1", "L", "LA") else "RGB") + "A" * image.has_transparency_data
        pixels = np.atleast_3d(np.asarray(image if image.mode == mode else image.convert(mode)))
    pixels = turn_upright(pixels, orientation)
    if pixels.shape[2] in (2, 4):
        return Photo(pixels[..., :-1], pixels[..., -1:], kind, profile, exif)
    return Photo(pixels, None, kind, profile, exif)


def _sixteen_bit_pixels(content: bytes) -> np.ndarray:
    """Pillow would cut colour to 8 bits."""
    pixels = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED)
    if pixels is None:
        raise ValueError("its pixels are damaged")
    return pixels[..., None] if pixels.ndim == 2 else pixels[..., [2, 1, 0, 3][: pixels.shape[2]]]
