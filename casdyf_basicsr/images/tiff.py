"""TIFF. tifffile gives the samples as they are stored, and this file gives them their meaning."""

import io
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np
from PIL import ExifTags, Image

from .metadata import EXIF_PREFIX, UNREADABLE_EXIF, portable_tags, turn_upright, upright_xmp
from .photo import Metadata, Photo, check_size, plain_pixels, split_alpha
from .previews import resources_in

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_MAX_PAGES = 64  # a picture, its overviews and their masks
# Each kind of colour that we read, with its number of samples.
_COLOURS = {"MINISWHITE": 1, "MINISBLACK": 1, "PALETTE": 1, "RGB": 3, "YCBCR": 3, "CIELAB": 3, "SEPARATED": 4}
_PILLOW_MODES = {"YCBCR": "YCbCr", "CIELAB": "LAB", "SEPARATED": "CMYK"}
_JPEG_COMPRESSIONS = (6, 7)
_PREMULTIPLIED, _STRAIGHT = 1, 2
_GDAL_NO_DATA, _IPTC_RESOURCE = 42113, 0x404
_Tag = ExifTags.Base


def decode(content: bytes) -> Photo:
    import tifffile

    with tifffile.TiffFile(io.BytesIO(content)) as file:
        pages: list[Any] = list(islice(file.pages, _MAX_PAGES + 1))
        page = _picture(pages)
        check_size(page.imagewidth, page.imagelength)
        _check(page, len(content))
        stored = np.moveaxis(page.asarray(squeeze=False)[:, 0], 0, -1).reshape(page.imagelength, page.imagewidth, -1)
        pixels, profile = _interpret(page, stored)
        colour, alpha = split_alpha(pixels, _PREMULTIPLIED in page.extrasamples[:1])
        masks = [each.asarray() > 0 for each in pages if each.is_mask and each.shape == stored.shape[:2]]
        no_data, samples = _no_data(page), stored[..., : _COLOURS[page.photometric.name]]
        if no_data is not None and not np.array_equal(samples, colour):  # converted colours no longer have that value
            masks, no_data = [*masks, (samples != no_data).any(2)], None
        for mask in masks:
            alpha = mask[..., None] * (~colour.dtype.type(0) if alpha is None else alpha)
        orientation, xmp = page.tags.valueof(_Tag.Orientation), upright_xmp(page.tags.valueof(_Tag.XMLPacket))
        metadata = Metadata(_exif(content, file, page), xmp, photoshop=_resources(content, page))
    colour = np.atleast_3d(turn_upright(colour, orientation))
    alpha = None if alpha is None else np.atleast_3d(turn_upright(alpha, orientation))
    return Photo(colour, alpha, "TIFF", profile, metadata=metadata, no_data=no_data)


def _picture(pages: list[Any]) -> Any:
    """The one page that is no thumbnail, overview or mask."""
    if not pages:
        raise ValueError("it is cut off or damaged")
    if _Tag.DNGVersion in pages[0].tags or (pages[0].subifds and all(page.is_reduced for page in pages)):
        raise ValueError("its main picture is a preview, as in a camera raw file; export it as a plain TIFF")
    largest = max(pages, key=lambda page: (not page.is_mask, page.imagewidth * page.imagelength))

    def is_copy(page: Any) -> bool:
        small = 2 * page.imagewidth <= largest.imagewidth + 1 and 2 * page.imagelength <= largest.imagelength + 1
        return page is largest or page.is_reduced or page.is_mask or small

    if len(pages) > _MAX_PAGES or largest.imagedepth > 1 or not all(map(is_copy, pages)):
        raise ValueError("it holds several frames; save each as a file of its own")
    return largest


def _check(page: Any, file_bytes: int) -> None:
    colours = _COLOURS.get(getattr(page.photometric, "name", ""))
    if page.dtype is None or page.dtype.kind not in "bu" or page.dtype.itemsize > 2:
        raise ValueError("it has 32-bit, signed or floating-point samples; save it with 8 or 16 bits")
    if colours is None or not colours <= page.samplesperpixel <= colours + (1 if colours == 1 else 4):
        raise ValueError(f"its {page.samplesperpixel} bands are not marked as grey, RGB, CMYK or Lab")
    if any(start + size > file_bytes for start, size in zip(page.dataoffsets, page.databytecounts, strict=True)):
        raise ValueError("it is cut off")
    if page.is_tiled:
        check_size(page.tilewidth, page.tilelength)


def _no_data(page: Any) -> int | None:
    """GDAL's no-data value, if a sample can have it."""
    with suppress(ValueError):
        if (value := float(page.tags.valueof(_GDAL_NO_DATA, ""))).is_integer() and 0 <= value < 2**page.bitspersample:
            return int(value)
    return None


def _resources(content: bytes, page: Any) -> bytes:
    """Photoshop's resources, with IPTC's fields among them, as in a JPEG. Writers disagree on these tags' types."""
    tags = map(page.tags.get, (_Tag.ImageResources, _Tag.IPTCNAA))
    resources, iptc = (content[tag.valueoffset : tag.valueoffset + tag.valuebytecount] if tag else b"" for tag in tags)
    if not iptc:
        return resources
    others = b"".join(whole for number, _, whole in resources_in(resources) if number != _IPTC_RESOURCE)
    return b"8BIM" + _IPTC_RESOURCE.to_bytes(2) + len(iptc).to_bytes(6) + iptc + bytes(len(iptc) % 2) + others


def _interpret(page: Any, samples: np.ndarray) -> tuple[np.ndarray, bytes | None]:
    """Grey or RGB with any alpha, and the colour profile that then holds. Other bands are dropped."""
    kind = page.photometric.name
    colours, profile = _COLOURS[kind], page.iccprofile
    colour, alpha = samples[..., :colours], samples[..., colours : colours + 1]
    if page.extrasamples and page.extrasamples[0] not in (_PREMULTIPLIED, _STRAIGHT):
        alpha = alpha[..., :0]
    alpha = _full_range(alpha, page.bitspersample)
    if kind == "PALETTE":
        palette = page.colormap.T
        colour = _as_type(palette if palette.max() > 255 else palette * 257, alpha.dtype)[colour[..., 0].astype(int)]
    else:
        colour = _full_range(colour, page.bitspersample)
    if kind == "MINISWHITE":
        colour = ~colour
    elif kind in _PILLOW_MODES and not (kind == "YCBCR" and page.compression in _JPEG_COMPRESSIONS):
        image = Image.frombytes(_PILLOW_MODES[kind], colour.shape[1::-1], _as_type(colour, np.uint8).tobytes())
        colour, profile = plain_pixels(image, profile)
        alpha = _as_type(alpha, np.uint8)
    return np.concatenate([colour, alpha], 2) if alpha.size else colour, profile


def _full_range(samples: np.ndarray, bits: int) -> np.ndarray:
    if bits in (8, 16):
        return samples
    dtype = np.uint8 if bits < 8 else np.uint16
    return np.linspace(0, np.iinfo(dtype).max, 2**bits).round().astype(dtype)[samples.astype(dtype)]


def _as_type(samples: np.ndarray, dtype: Any) -> np.ndarray:
    return samples if samples.dtype == dtype else (samples >> 8).astype(np.uint8)


def _exif(content: bytes, file: Any, page: Any) -> bytes | None:
    if file.is_bigtiff and file.byteorder == ">":  # Pillow misreads these tags
        return None
    stored = Image.Exif()
    stored.endian, stored.bigtiff = file.byteorder, file.is_bigtiff
    try:
        stored.load_from_fp(io.BytesIO(content), page.offset)
        tags = portable_tags(stored)
        tags.pop(_Tag.ImageDescription, None)
        layouts = (page.shaped_description, page.imagej_description, page.is_ome and page.description)
        if captions := [text for text in (page.description, page.description1) if text and text not in layouts]:
            tags[_Tag.ImageDescription] = captions[0].encode()
        return tags.tobytes().removeprefix(EXIF_PREFIX) if tags else None
    except UNREADABLE_EXIF:
        return None


def encode(samples: np.ndarray, photo: Photo) -> bytes:
    """Write an EXIF block as the header. Neither library writes 16-bit colour with EXIF's camera and GPS parts."""
    stored, metadata = Image.Exif(), photo.metadata
    stored.load(metadata.exif or b"")
    tags, (height, width, channels) = portable_tags(stored), np.atleast_3d(samples).shape
    iptc = b"".join(data for number, data, _ in resources_in(metadata.photoshop) if number == _IPTC_RESOURCE)
    optional = {
        _Tag.ExtraSamples: _STRAIGHT if photo.alpha is not None else None,
        _Tag.InterColorProfile: photo.profile,
        _Tag.XMLPacket: metadata.xmp,
        _Tag.IPTCNAA: iptc,
        _Tag.ImageResources: metadata.photoshop,
        _GDAL_NO_DATA: None if photo.no_data is None else str(photo.no_data),
    }
    tags.update({tag: value for tag, value in optional.items() if value})
    tags.update(
        {
            _Tag.ImageWidth: width,
            _Tag.ImageLength: height,
            _Tag.BitsPerSample: (8 * samples.itemsize,) * channels,
            _Tag.Compression: 1,
            _Tag.PhotometricInterpretation: 2 if channels > 2 else 1,
            _Tag.StripOffsets: 0,  # Pillow counts it from the header's end
            _Tag.SamplesPerPixel: channels,
            _Tag.RowsPerStrip: height,
            _Tag.StripByteCounts: samples.nbytes,
        }
    )
    tags.endian = "<"
    return tags.tobytes().removeprefix(EXIF_PREFIX) + samples.astype(f"<u{samples.itemsize}", copy=False).tobytes()
