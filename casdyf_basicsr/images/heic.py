"""HEIC, as phones save it. libheif turns it upright. Depth maps, gain maps and other views are left out."""

import io
from typing import Any

import numpy as np

from ..utils.errors import require_extra
from .colour import srgb_light, undated
from .metadata import upright_exif, upright_xmp
from .photo import Metadata, Photo, check_size, split_alpha

_SEQUENCE_BRANDS = {b"hevc", b"hevx", b"hevm", b"hevs", b"msf1", b"avis"}
_BRANDS = {b"heic", b"heix", b"heim", b"heis", b"mif1", b"mif2", b"mif3", b"avif", b"avci", b"vvic", *_SEQUENCE_BRANDS}
_OTHER_CODEC = "it is a HEIF file with a codec other than HEVC, such as AVIF; convert it to JPEG or PNG"
# Code points of ITU-T H.273, which a file may give in place of an ICC profile.
_HDR_CURVES = {16: "PQ", 18: "HLG"}
_SRGB_PRIMARIES = (0, 1, 2)  # BT.709's, or unstated


def is_heic(content: bytes) -> bool:
    return content[4:8] == b"ftyp" and content[8:12] in _BRANDS


def decode(content: bytes) -> Photo:
    if content[8:12] in _SEQUENCE_BRANDS:
        raise ValueError("it holds several frames; save each as a file of its own")
    require_extra("HEIC", "heic", "pillow_heif")
    import pillow_heif

    file = pillow_heif.open_heif(io.BytesIO(content), convert_hdr_to_8bit=False)
    if not any(image.info["primary"] for image in file):  # it lists only the images that it can decode
        raise ValueError(_OTHER_CODEC)
    check_size(*file.size)
    profile = file.info.get("icc_profile") or _profile_for(file.info.get("nclx_profile") or {})
    try:
        pixels = np.array(file)  # a view would outlive libheif's buffer
    except Exception as error:
        if "not been built in" in str(error):
            raise ValueError(_OTHER_CODEC) from error
        raise
    if pixels.dtype == np.uint16:  # 10 or 12 bits arrive shifted up, which leaves white short of 65535
        pixels |= pixels >> file.info["bit_depth"]
    colour, alpha = split_alpha(pixels, file.premultiplied_alpha)
    if alpha is not None and alpha.min() >= np.iinfo(alpha.dtype).max * 0.99:  # screenshots have an opaque one
        alpha = None
    metadata = Metadata(upright_exif(file.info.get("exif")), upright_xmp(file.info.get("xmp")))
    return Photo(colour, alpha, "HEIC", profile if colour.shape[2] == 3 else None, metadata=metadata)


def _profile_for(stated: dict[str, Any]) -> bytes | None:
    """An ICC profile for wide colours such as Display P3, which would look pale if taken for sRGB."""
    if curve := _HDR_CURVES.get(stated.get("transfer_characteristics", 0)):
        raise ValueError(f"its brightness is HDR ({curve}); export it as a standard JPEG or TIFF")
    if stated.get("color_primaries", 0) in _SRGB_PRIMARIES:
        return None
    import imagecodecs

    def xy_and_luminance(name: str) -> list[float]:
        return [stated[f"color_primary_{name}_x"], stated[f"color_primary_{name}_y"], 1.0]

    profile = imagecodecs.cms_profile(
        "rgb",
        whitepoint=xy_and_luminance("white"),
        primaries=xy_and_luminance("red") + xy_and_luminance("green") + xy_and_luminance("blue"),
        transferfunction=(srgb_light(np.linspace(0, 1, 1024, dtype=np.float32)) * 65535).round().astype(np.uint16),
    )
    return undated(profile)
