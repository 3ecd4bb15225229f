"""PNG: the bit depths and the chunks that Pillow would lose."""

import zlib

import numpy as np
from PIL import Image

from .photo import Chunk, Photo

_SIGNATURE_BYTES = 8
_HEADER_BYTES = 33
_DEPTH_AT = 24
_COLOUR = {b"gAMA", b"cHRM", b"sRGB", b"cICP", b"mDCV"}
_TEXT = {b"tEXt", b"zTXt", b"iTXt"}
_XMP = b"XML:com.adobe.xmp\0"
# These hold the old orientation, or a preview. EXIF and XMP are written anew.
_STALE = (_XMP, b"exif:", b"exif\0", *(b"Raw profile type %s\0" % kind for kind in (b"exif", b"APP1", b"xmp", b"8bim")))
_METRES_PER_INCH = 0.0254


def chunks_to_keep(content: bytes) -> tuple[tuple[Chunk, ...], tuple[Chunk, ...]]:
    """Its colour chunks and its text chunks. This also tests the checksums, which decoding alone doesn't."""
    view = memoryview(content)
    start = _SIGNATURE_BYTES
    kind = b""
    kept = []
    while kind != b"IEND":
        end = start + 8 + int.from_bytes(view[start : start + 4])
        if end + 4 > len(view) or zlib.crc32(view[start + 4 : end]) != int.from_bytes(view[end : end + 4]):
            raise ValueError("it is cut off or damaged")
        kind = bytes(view[start + 4 : start + 8])
        if kind in _COLOUR or kind in _TEXT:
            kept.append((kind, bytes(view[start + 8 : end])))
        start = end + 4
    text = [(kind, data) for kind, data in kept if kind in _TEXT and not data.startswith(_STALE)]
    return tuple(chunk for chunk in kept if chunk[0] in _COLOUR), tuple(text)


def is_beyond_pillow(content: bytes, image: Image.Image) -> bool:
    """Whether Pillow would cut its colours to 8 bits, or miss the transparent grey of a file with fewer."""
    return content[_DEPTH_AT] == 16 or (image.mode in ("1", "L") and image.has_transparency_data)


def pixels(content: bytes) -> np.ndarray:
    import imagecodecs

    return imagecodecs.png_decode(content)


def encode(samples: np.ndarray, photo: Photo) -> bytes:
    import imagecodecs

    # One filter and the lowest level: on photos this is 3 times as quick as level 3, and 5 to 15% larger.
    encoded = bytes(imagecodecs.png_encode(np.ascontiguousarray(samples), level=1, filter=imagecodecs.PNG.FILTER.UP))
    chunks = [_packed(*chunk) for chunk in _chunks_for(photo)]
    return b"".join([encoded[:_HEADER_BYTES], *chunks, memoryview(encoded)[_HEADER_BYTES:]])


def _chunks_for(photo: Photo) -> list[Chunk]:
    metadata = photo.metadata
    chunks = [*photo.png_colour, *photo.metadata.png_text]
    if photo.profile:
        chunks.append((b"iCCP", b"ICC Profile\0\0" + zlib.compress(photo.profile)))
    if metadata.exif:
        chunks.append((b"eXIf", metadata.exif))
    if metadata.xmp:
        chunks.append((b"iTXt", _XMP + bytes(4) + metadata.xmp))
    if metadata.dpi:
        chunks.append((b"pHYs", b"".join(round(dpi / _METRES_PER_INCH).to_bytes(4) for dpi in metadata.dpi) + b"\1"))
    return chunks


def _packed(kind: bytes, data: bytes) -> bytes:
    return len(data).to_bytes(4) + kind + data + zlib.crc32(kind + data).to_bytes(4)
