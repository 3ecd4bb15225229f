"""Removing the pictures that metadata embeds, and its claims about data that a result doesn't have.

A preview shows the hazy photo. If the photo was cropped earlier, it may also show what was cut away.
"""

import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from .metadata import byte_order, exif_directory
from .photo import Metadata

_DATA_TAGS = {513: 514, 273: 279}  # the offset and the length of a JPEG thumbnail, and of an uncompressed one
_JPEG_START = re.compile(rb"\xd8\xff[\xc0-\xfe]")  # some cameras overwrite the byte before these
# Thumbnails, a motion photo's video, an HDR gain map, a depth map, a second view, and the list of these.
_SIDE_DATA = (
    rb"(?:\w+:(?:Thumbnails|MotionPhoto\w*|MicroVideo\w*|HasExtendedXMP)"
    rb"|(?:G?Container|hdrgm|HDRGainMap|GDepth|GImage|GAudio):\w+)"
)
_XMP_SIDE_DATA = re.compile(
    rb"""\s%s\s*=\s*(?:"[^"]*"|'[^']*')|<(%s)(?:\s[^<>]*?)?(?:/>|>.*?(?:</\1\s*>|\Z))""" % (_SIDE_DATA, _SIDE_DATA),
    re.DOTALL,
)
_BASE64_JPEG = re.compile(rb"""(?<=[>"'])\s*/9j/[^<"']*""")
_PHOTOSHOP_PREVIEWS = (0x409, 0x40C, 0x422, 0x424)  # two thumbnails, and its copies of EXIF and XMP


def without_previews(metadata: Metadata) -> Metadata:
    exif = metadata.exif
    xmp = metadata.xmp
    kept = (whole for number, _, whole in resources_in(metadata.photoshop) if number not in _PHOTOSHOP_PREVIEWS)
    return replace(
        metadata,
        exif=exif and _blank_jpegs(_blank_thumbnail(exif)),  # makers' notes hold previews too
        xmp=xmp and _BASE64_JPEG.sub(b"", _XMP_SIDE_DATA.sub(b"", xmp)),
        photoshop=_blank_jpegs(b"".join(kept)),
        comments=tuple(map(_blank_jpegs, metadata.comments)),
    )


def _blank_thumbnail(exif: bytes) -> bytes:
    """Erase EXIF's second directory, the thumbnail. Nothing moves: makers' notes hold offsets into the block."""
    block = bytearray(exif)
    order = byte_order(exif)
    with suppress(struct.error):
        _, link = exif_directory(exif, 4)
        block[link : link + 4] = bytes(4)
        fields = {}
        for entry in exif_directory(exif, link)[0]:
            tag, kind, count, at = struct.unpack_from(f"{order}HHII", exif, entry)
            layout = f"{order}{count}{'H' if kind == 3 else 'I'}"
            if tag in (*_DATA_TAGS, *_DATA_TAGS.values()):
                fits_in_entry = struct.calcsize(layout) <= 4
                fields[tag] = struct.unpack_from(layout, exif, entry + 8 if fits_in_entry else at)
        for offsets, lengths in _DATA_TAGS.items():
            for start, length in zip(fields.get(offsets, ()), fields.get(lengths, ()), strict=False):
                if start > link:  # else the offset is wrong, and points into the tags
                    block[start : start + length] = bytes(len(block[start : start + length]))
    return bytes(block)


def _blank_jpegs(data: bytes) -> bytes:
    """Overwrite each JPEG that is embedded in `data` with zeros."""
    block = bytearray(data)
    end = 0
    while found := _JPEG_START.search(data, end):
        end = found.start() + 1
        while data[end : end + 1] == b"\xff" and data[end + 1 : end + 2] != b"\xda":  # the segments before the pixels
            end += 2 + int.from_bytes(data[end + 2 : end + 4])
        if data[end : end + 2] == b"\xff\xda":
            end_marker = data.find(b"\xff\xd9", end)
            end = len(data) if end_marker < 0 else end_marker + 1  # some run on beyond the block
            block[found.start() : end] = bytes(end - found.start())
        else:
            end = found.end()
    return bytes(block)


def resources_in(resources: bytes) -> Iterator[tuple[int, bytes, bytes]]:
    """Yield the number, the data and the whole of each of Photoshop's resources. Its parts have even lengths."""
    start = 0
    while resources.startswith(b"8BIM", start) and start + 12 <= len(resources):
        name_bytes = _padded_to_even(1 + resources[start + 6])  # the name's length, and the name
        data = start + 10 + name_bytes
        length = int.from_bytes(resources[data - 4 : data])
        end = data + _padded_to_even(length)
        yield int.from_bytes(resources[start + 4 : start + 6]), resources[data : data + length], resources[start:end]
        start = end


def _padded_to_even(length: int) -> int:
    return length + length % 2
