"""From Pillow's many modes to grey or RGB."""

import io

import numpy as np
from PIL import Image


def plain_pixels(image: Image.Image, profile: bytes | None) -> tuple[np.ndarray, bytes | None]:
    """Its 8-bit pixels, with alpha if it has any, and the colour profile that then describes them."""
    image.load()
    if image.mode in ("CMYK", "LAB") and profile:
        from PIL import ImageCms

        srgb = ImageCms.createProfile("sRGB")
        image = ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode="RGB") or image
        profile = None
    mode = ("L" if image.mode in ("1", "L", "LA") else "RGB") + "A" * image.has_transparency_data
    return np.asarray(image if image.mode == mode else image.convert(mode)), profile
