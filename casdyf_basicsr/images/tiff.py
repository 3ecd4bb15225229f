"""TIFF. tifffile gives the samples as they are stored, and this file gives them their meaning."""

import io
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
from PIL import ExifTags, Image

from .metadata import EXIF_PREFIX, UNREADABLE_EXIF, portable_tags, turn_upright, upright_xmp
from .photo import Bands, Metadata, Photo, check_size, masked_alpha, plain_pixels, split_alpha
from .previews import resources_in

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_MAX_PAGES = 64  # a picture, its overviews and their masks
# Each kind of colour that we read, with its number of samples.
_COLOURS = {"MINISWHITE": 1, "MINISBLACK": 1, "PALETTE": 1, "RGB": 3, "YCBCR": 3, "CIELAB": 3, "SEPARATED": 4}
_PILLOW_MODES = {"YCBCR": "YCbCr", "CIELAB": "LAB", "SEPARATED": "CMYK"}
_JPEG_COMPRESSIONS = (6, 7)
# The kinds of sample that may follow the colours.
_UNSPECIFIED = 0
_PREMULTIPLIED = 1
_STRAIGHT = 2
_MOST_EXTRA_SAMPLES = 16
_GDAL_NO_DATA = 42113
_IPTC_RESOURCE = 0x404
_Tag = ExifTags.Base


def decode(content: bytes) -> Photo:
    import tifffile

    with tifffile.TiffFile(io.BytesIO(content)) as file:
        pages: list[Any] = list(islice(file.pages, _MAX_PAGES + 1))
        page = _picture(pages)
        check_size(page.imagewidth, page.imagelength)
        _check(page, len(content))
        stored = _stored_samples(page)
        colour, extras, profile = _interpret(page, stored)
        colour, alpha, bands = _split_extras(page, colour, extras)
        masks = [each.asarray() > 0 for each in pages if each.is_mask and each.shape == stored.shape[:2]]
        no_data = _no_data(page)
        samples = stored[..., : _COLOURS[page.photometric.name]]
        if no_data is not None and not np.array_equal(samples, colour):  # converted colours no longer have that value
            masks.append((samples != no_data).any(2))
            no_data = None
        for mask in masks:
            alpha = masked_alpha(mask[..., None], colour, alpha)
        orientation = page.tags.valueof(_Tag.Orientation)
        xmp = upright_xmp(page.tags.valueof(_Tag.XMLPacket))
        metadata = Metadata(_exif(content, file, page), xmp, photoshop=_resources(content, page))
    photo = Photo(colour, alpha, "TIFF", profile, metadata=metadata, no_data=no_data, bands=bands)
    return _upright(photo, orientation)


def _stored_samples(page: Any) -> np.ndarray:
    """Return H×W×samples, whether the file stores them plane by plane or pixel by pixel."""
    planes = page.asarray(squeeze=False)[:, 0]
    return np.moveaxis(planes, 0, -1).reshape(page.imagelength, page.imagewidth, -1)


def _split_extras(
    page: Any, colour: np.ndarray, extras: np.ndarray
) -> tuple[np.ndarray, np.ndarray | None, Bands | None]:
    """Return the colours, the alpha and the further bands. The colours are not multiplied by the alpha."""
    alpha_at = _alpha_index(page, extras.shape[2])
    if alpha_at is None:
        return colour, None, Bands(extras, before_alpha=extras.shape[2]) if extras.size else None
    colour, alpha = split_alpha(np.dstack([colour, extras[..., alpha_at]]), _PREMULTIPLIED in page.extrasamples)
    further = np.delete(extras, alpha_at, 2)
    return colour, alpha, Bands(further, before_alpha=alpha_at) if further.size else None


def _upright(photo: Photo, orientation: int | None) -> Photo:
    colour = np.atleast_3d(turn_upright(photo.colour, orientation))
    alpha = None if photo.alpha is None else np.atleast_3d(turn_upright(photo.alpha, orientation))
    bands = photo.bands
    if bands is not None:
        planes = [turn_upright(plane, orientation) for plane in np.moveaxis(bands.samples, 2, 0)]
        bands = replace(bands, samples=np.dstack(planes))
    return replace(photo, colour=colour, alpha=alpha, bands=bands)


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
    if colours is None or page.samplesperpixel < colours or (colours == 1 and page.samplesperpixel > 2):
        raise ValueError(f"its {page.samplesperpixel} bands are not marked as grey, RGB, CMYK or Lab")
    if page.samplesperpixel > colours + _MOST_EXTRA_SAMPLES:
        raise ValueError(
            f"it has {page.samplesperpixel} bands, and the limit is {_MOST_EXTRA_SAMPLES} beside the colours"
        )
    if any(start + size > file_bytes for start, size in zip(page.dataoffsets, page.databytecounts, strict=True)):
        raise ValueError("it is cut off")
    if page.is_tiled:
        check_size(page.tilewidth, page.tilelength)


def _no_data(page: Any) -> int | None:
    """GDAL's no-data value, if a sample can have it."""
    with suppress(ValueError):
        value = float(page.tags.valueof(_GDAL_NO_DATA, ""))
        if value.is_integer() and 0 <= value < 2**page.bitspersample:
            return int(value)
    return None


def _resources(content: bytes, page: Any) -> bytes:
    """Photoshop's resources, with IPTC's fields among them, as in a JPEG. Writers disagree on these tags' types."""
    resources = _tag_bytes(content, page, _Tag.ImageResources)
    iptc = _tag_bytes(content, page, _Tag.IPTCNAA)
    if not iptc:
        return resources
    others = b"".join(whole for number, _, whole in resources_in(resources) if number != _IPTC_RESOURCE)
    return b"8BIM" + _IPTC_RESOURCE.to_bytes(2) + len(iptc).to_bytes(6) + iptc + bytes(len(iptc) % 2) + others


def _tag_bytes(content: bytes, page: Any, number: int) -> bytes:
    tag = page.tags.get(number)
    return content[tag.valueoffset : tag.valueoffset + tag.valuebytecount] if tag else b""


def _alpha_index(page: Any, extra_samples: int) -> int | None:
    """Which of the samples that follow the colours is alpha, if any is."""
    if extra_samples and not page.extrasamples:  # OpenCV doesn't mark its alpha
        return 0
    kinds = page.extrasamples[:extra_samples]
    return next((index for index, kind in enumerate(kinds) if kind in (_PREMULTIPLIED, _STRAIGHT)), None)


def _interpret(page: Any, samples: np.ndarray) -> tuple[np.ndarray, np.ndarray, bytes | None]:
    """Return grey or RGB, the samples that follow the colours, and the colour profile that then holds."""
    kind = page.photometric.name
    colours = _COLOURS[kind]
    profile = page.iccprofile
    colour = samples[..., :colours]
    extras = _full_range(samples[..., colours:], page.bitspersample)
    if kind == "PALETTE":
        palette = page.colormap.T
        if palette.max() <= 255:  # some writers store 8 bits, though the format asks for 16
            palette = palette * 257
        colour = _as_type(palette, extras.dtype)[colour[..., 0].astype(int)]
    else:
        colour = _full_range(colour, page.bitspersample)
    if kind == "MINISWHITE":
        colour = ~colour
    elif kind in _PILLOW_MODES and not (kind == "YCBCR" and page.compression in _JPEG_COMPRESSIONS):
        image = Image.frombytes(_PILLOW_MODES[kind], colour.shape[1::-1], _as_type(colour, np.uint8).tobytes())
        colour, profile = plain_pixels(image, profile)
        extras = _as_type(extras, np.uint8)
    return colour, extras, profile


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
    stored.endian = file.byteorder
    stored.bigtiff = file.is_bigtiff
    try:
        stored.load_from_fp(io.BytesIO(content), page.offset)
        tags = portable_tags(stored)
        tags.pop(_Tag.ImageDescription, None)
        layouts = (page.shaped_description, page.imagej_description, page.is_ome and page.description)
        captions = [text for text in (page.description, page.description1) if text and text not in layouts]
        if captions:
            tags[_Tag.ImageDescription] = captions[0].encode()
        return tags.tobytes().removeprefix(EXIF_PREFIX) if tags else None
    except UNREADABLE_EXIF:
        return None


def _extra_samples(photo: Photo) -> list[tuple[int, np.ndarray]]:
    """Return the kind and the plane of each sample that follows the colours, in the order of the source."""
    bands = photo.bands
    extras = [(_UNSPECIFIED, plane) for plane in np.moveaxis(bands.samples, 2, 0)] if bands else []
    if photo.alpha is not None:
        extras.insert(bands.before_alpha if bands else 0, (_STRAIGHT, photo.alpha))
    return extras


def encode(photo: Photo) -> bytes:
    """Return an uncompressed TIFF, whose header is written as an EXIF block.

    Neither Pillow nor tifffile writes 16-bit colour together with EXIF's camera and GPS parts.
    """
    stored = Image.Exif()
    metadata = photo.metadata
    stored.load(metadata.exif or b"")
    tags = portable_tags(stored)
    extras = _extra_samples(photo)
    samples = np.dstack([photo.colour, *(plane for _, plane in extras)]) if extras else photo.colour
    height, width, channels = samples.shape
    iptc = b"".join(data for number, data, _ in resources_in(metadata.photoshop) if number == _IPTC_RESOURCE)
    optional = {
        _Tag.ExtraSamples: tuple(kind for kind, _ in extras),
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
            _Tag.PhotometricInterpretation: 2 if photo.colour.shape[2] == 3 else 1,
            _Tag.StripOffsets: 0,  # Pillow counts it from the header's end
            _Tag.SamplesPerPixel: channels,
            _Tag.RowsPerStrip: height,
            _Tag.StripByteCounts: samples.nbytes,
        }
    )
    tags.endian = "<"
    return tags.tobytes().removeprefix(EXIF_PREFIX) + samples.astype(f"<u{samples.itemsize}", copy=False).tobytes()
