"""HEIC. The files in heic/ are RAMP as pillow-heif 1.4 saved it at quality 85."""

import io
import struct
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pillow_heif
import pytest
from PIL import ExifTags, Image, ImageCms

from casdyf_basicsr.images import decode, read_photo, write_photo
from casdyf_basicsr.photo.files import plan
from casdyf_basicsr.utils.errors import CasdyfError

FILES = Path(__file__).with_name("heic")
RAMP = np.dstack([*np.meshgrid(np.linspace(0, 255, 96), np.linspace(0, 255, 64)), np.full((64, 96), 128)])


def distance(pixels, expected):
    return np.abs(np.asarray(pixels, float) - expected).mean()


@pytest.mark.parametrize("name", ["a.jpg", "a.png"])
def test_it_is_turned_once_and_keeps_profile_position_and_xmp(name):
    photo = read_photo(FILES / "rotated.heic")
    write_photo(Path(name), photo)
    with Image.open(name) as result:
        assert result.format == {"a.jpg": "JPEG", "a.png": "PNG"}[name]
        assert distance(result, np.rot90(RAMP, -1)) < 1.5
        assert result.getexif()[ExifTags.Base.Orientation] == 1
        assert result.getexif().get_ifd(ExifTags.IFD.GPSInfo)[2] == (48, 51, 30)
        assert "sRGB" in ImageCms.getProfileDescription(io.BytesIO(result.info["icc_profile"]))
        assert b'tiff:Orientation="1" drone-dji:AbsoluteAltitude="+120.5"' in result.info["xmp"]


def test_ten_bits_reach_white_and_display_p3_becomes_a_profile():
    photo = read_photo(FILES / "ten_bits_p3.heic")
    assert photo.colour.max() == 65535
    assert distance(photo.colour[16:] / 257, RAMP[16:]) < 1
    write_photo(Path("a.png"), photo)
    np.testing.assert_array_equal(read_photo(Path("a.png")).colour, photo.colour)
    write_photo(Path("a.jpg"), photo)
    with Image.open("a.jpg") as result:
        assert distance(result, photo.colour / 257) < 1.5
        profile = io.BytesIO(result.info["icc_profile"])
    p3_red = Image.new("RGB", (1, 1), (234, 51, 35))  # sRGB's pure red, in Display P3
    assert distance(ImageCms.profileToProfile(p3_red, profile, ImageCms.createProfile("sRGB")), [255, 0, 0]) < 3


def test_hdr_curves_and_cut_files_are_refused():
    content = (FILES / "ten_bits_p3.heic").read_bytes()
    with pytest.raises(CasdyfError, match=r"a\.heic: its brightness is HDR \(PQ\)"):
        decode(content.replace(b"nclx\0\x0c\0\x0d", b"nclx\0\x09\0\x10"), "a.heic")
    with pytest.raises(CasdyfError, match=r"Cannot decode a\.heic"):
        decode(content[:-100], "a.heic")


@pytest.mark.parametrize("kind", [b"urn:mpeg:hevc:2015:auxid:2", b"urn:com:apple:aux:gainmap0"])
def test_depth_and_other_side_images_are_left_out(kind):
    photo = decode((FILES / "alpha.heic").read_bytes().replace(b"urn:mpeg:hevc:2015:auxid:1", kind), "a.heic")
    assert photo.alpha is None
    assert distance(photo.colour, RAMP) < 1


def test_transparency_needs_png():
    photo = read_photo(FILES / "alpha.heic")
    with pytest.raises(CasdyfError, match=r"transparency\. Pass --png"):
        write_photo(Path("a.jpg"), photo)
    write_photo(Path("a.png"), photo)
    assert distance(read_photo(Path("a.png")).alpha, RAMP[..., :1]) < 1


def test_more_exif_than_a_jpeg_holds_loses_only_the_private_tags():
    tags = Image.Exif()
    tags[ExifTags.Base.Make], tags[ExifTags.IFD.Exif] = "Pinhole", {ExifTags.Base.MakerNote: bytes(190_000), 34855: 200}
    photo = read_photo(FILES / "rotated.heic")
    write_photo(Path("a.jpg"), replace(photo, metadata=replace(photo.metadata, exif=tags.tobytes()[6:])))
    with Image.open("a.jpg") as result:
        assert result.getexif()[ExifTags.Base.Make] == "Pinhole"
        assert result.getexif().get_ifd(ExifTags.IFD.Exif) == {34855: 200}


def test_results_are_called_jpg_and_never_collide():
    names = ["a.HEIC", "b.heic", "B.jpg", "c.mpo", "c.hif", "d.tif", "d.mov"]

    def results(names, png=False):
        return [job.result.name for job in plan(list(map(Path, names)), Path("out"), png)[0]]

    assert results(names) == ["a.jpg", "b.heic.jpg", "B.jpg", "c.mpo.jpg", "c.hif.jpg", "d.tif", "d.mov"]
    assert results(["a.HEIC", "a.avi", "b.avi", "b.mkv"], png=True) == ["a.png", "a.mkv", "b.avi.mkv", "b.mkv"]


def test_a_crop_is_applied():
    file = io.BytesIO()
    pillow_heif.from_pillow(Image.fromarray(np.uint8(RAMP).repeat(3, 0).repeat(3, 1)[:-1])).save(file, quality=90)
    before, box, after = file.getvalue().partition(b"clap")  # an odd height is stored as a crop
    crop = struct.pack(">4IiIiI", 30, 1, 24, 1, -15, 1, 12, 1)  # its size, and its offset from the centre
    photo = decode(before + box + crop + after[len(crop) :], "a.heic")
    assert distance(photo.colour, RAMP[32:40, 38:48].repeat(3, 0).repeat(3, 1)) < 1.5


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({b"hvc1": b"jpeg"}, "a codec other than HEVC"),
        ({b"hvc1": b"vvc1"}, "a codec other than HEVC"),
        ({b"ftypheix": b"ftypavif", b"hvc1": b"av01"}, "a codec other than HEVC"),
        ({b"ftypheix": b"ftypmsf1"}, "several frames"),
    ],
)
def test_other_kinds_of_heif_are_not_called_damaged(changes, message):
    content = (FILES / "ten_bits_p3.heic").read_bytes()
    for old, new in changes.items():
        assert old in content
        content = content.replace(old, new)
    with pytest.raises(CasdyfError, match=rf"a\.heic: .*{message}"):
        decode(content, "a.heic")


def test_without_its_extra_the_message_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(CasdyfError, match=r"alpha\.heic: HEIC needs its extra: run pip install \"\.\[heic\]\""):
        read_photo(FILES / "alpha.heic")
