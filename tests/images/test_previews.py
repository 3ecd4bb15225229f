"""A result holds no picture but its own, and claims no data that it lacks."""

import base64
import io
import struct
from pathlib import Path
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image, PngImagePlugin
from support import save, scene

from casdyf_basicsr.images import Photo, read_photo, write_photo
from casdyf_basicsr.images.photo import Metadata

RGB = scene(0, 13, 21)
RESULTS = ["b.jpg", "b.png", "b.webp", "b.tif"]


def jpeg(seed, **settings):
    file = io.BytesIO()
    Image.fromarray(scene(seed)).save(file, "JPEG", **settings)
    return file.getvalue()


PREVIEW = jpeg(1)
PIXELS = PREVIEW[-60:-2]


def exif_with_thumbnail(thumbnail, tags=(513, 514), note=b"note"):
    main = Image.Exif()
    main.endian = "<"
    main.update({ExifTags.Base.Make: "Pinhole", ExifTags.IFD.Exif: {ExifTags.Base.MakerNote: note}})
    block = bytearray(main.tobytes()[6:])
    struct.pack_into("<I", block, 10 + 12 * 2, len(block))
    directory = struct.pack("<H HHII HHII I", 2, tags[0], 4, 1, len(block) + 30, tags[1], 4, 1, len(thumbnail), 0)
    return b"Exif\0\0" + block + directory + thumbnail


def rewritten(source, name):
    write_photo(Path(name), read_photo(source))
    return Path(name).read_bytes()


@pytest.mark.parametrize("name", RESULTS)
@pytest.mark.parametrize(
    "exif",
    [
        exif_with_thumbnail(PREVIEW),
        exif_with_thumbnail(PIXELS, tags=(273, 279)),
        exif_with_thumbnail(b"", note=b"note\0" + PREVIEW),
        exif_with_thumbnail(b"", note=b"note\0" + jpeg(1, exif=exif_with_thumbnail(jpeg(2)))),
    ],
    ids=["JPEG", "uncompressed", "in a maker's note", "with a thumbnail of its own"],
)
def test_exif_previews_are_erased_and_the_tags_stay(exif, name):
    assert PIXELS in save("a.jpg", RGB, exif=exif).read_bytes()
    assert PIXELS not in rewritten(Path("a.jpg"), name)
    with Image.open(name) as result:
        assert result.getexif()[ExifTags.Base.Make] == "Pinhole"
        assert result.getexif().get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.MakerNote].startswith(b"note")
        assert not result.getexif().get_ifd(ExifTags.IFD.IFD1)


def test_photoshops_thumbnail_goes_and_its_caption_stays():
    resources = b"".join(
        b"8BIM" + struct.pack(">HHI", number, 0, len(data)) + data + bytes(len(data) % 2)
        for number, data in {0x40C: bytes(29) + PREVIEW, 0x404: b"\x1c\2\x78\0\5Pier."}.items()
    )
    parts = [b"Photoshop 3.0\0" + part for part in (resources[:300], resources[300:])]
    segments = b"".join(b"\xff\xed" + (len(part) + 2).to_bytes(2) + part for part in parts)
    assert PIXELS not in rewritten(save("a.jpg", RGB, extra=segments), "b.jpg")
    with Image.open("b.jpg") as result:
        assert result.info["photoshop"] == {0x404: b"\x1c\2\x78\0\5Pier."}
    assert PIXELS not in rewritten(save("a.tif", RGB, tiffinfo={34377: resources}), "b.tif")


PREFIXES = ["rdf", "xmp", "xmpGImg", "dc", "GCamera", "Container", "Item", "hdrgm", "other"]
NAMESPACES = " ".join(f'xmlns:{prefix}="{prefix}"' for prefix in PREFIXES)
XMP = """<rdf:Description {1} dc:format="kept"
      GCamera:MotionPhoto="1" GCamera:MotionPhotoVersion='1' hdrgm:Version="1.0" other:Preview="{0}">
    <GCamera:MicroVideo>1</GCamera:MicroVideo> <GCamera:MicroVideoOffset rdf:value="4096"/> <dc:title>Pier</dc:title>
    <Container:Directory><rdf:Seq><Container:Item Item:Mime="video/mp4"/></rdf:Seq></Container:Directory>
    <xmp:Thumbnails><rdf:Alt><rdf:li><xmpGImg:image>{0}</xmpGImg:image></rdf:li></rdf:Alt></xmp:Thumbnails>
    </rdf:Description>""".format(base64.b64encode(PREVIEW).decode(), NAMESPACES)


@pytest.mark.parametrize("name", RESULTS)
@pytest.mark.parametrize("source", ["a.jpg", "imagemagick.png"])
def test_xmp_loses_its_thumbnails_and_no_longer_claims_a_video_or_a_gain_map(source, name):
    text = PngImagePlugin.PngInfo()
    text.add_text("Raw profile type xmp", f"\nxmp\n{len(XMP)}\n{XMP.encode().hex()}\n")
    assert b"Raw profile" not in rewritten(save(source, RGB, xmp=XMP.encode(), pnginfo=text), name)
    with Image.open(name) as result:
        description = ElementTree.fromstring(result.info["xmp"])
    assert description.attrib == {"{dc}format": "kept", "{other}Preview": ""}
    assert [(part.tag, part.text) for part in description] == [("{dc}title", "Pier")]


@given(st.integers(8, 120), st.binary(min_size=1, max_size=6))
def test_damaged_exif_keeps_its_length(tmp_path_factory, at, rubbish):
    exif = exif_with_thumbnail(PREVIEW)[6:]
    result = tmp_path_factory.mktemp("exif") / "a.png"
    write_photo(result, Photo(RGB, metadata=Metadata(exif[:at] + rubbish + exif[at + len(rubbish) :])))
    assert len(exif).to_bytes(4) + b"eXIf" in result.read_bytes()
    assert PIXELS not in result.read_bytes()
