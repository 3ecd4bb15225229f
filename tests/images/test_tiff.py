"""Every way to store a picture in a TIFF gives that picture."""

import io
from pathlib import Path

import cv2
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from PIL import ExifTags, Image, ImageCms
from support import cut_off, save, scene

from casdyf_basicsr.images import decode, read_photo, write_photo
from casdyf_basicsr.utils.errors import CasdyfError

RGB = scene(0, 26, 38)
DEEP = RGB.astype(np.uint16) * 256 + scene(1, 26, 38)
GREY = DEEP[..., :1]


def stored(samples, **settings):
    file = io.BytesIO()
    tifffile.imwrite(file, samples, **settings)
    return decode(file.getvalue(), "a.tif")


@given(
    deep=st.booleans(),
    channels=st.integers(1, 4),
    planar=st.booleans(),
    layout=st.fixed_dictionaries(
        {
            "compression": st.sampled_from([None, "lzw", "zlib", "zstd", "packbits"]),
            "byteorder": st.sampled_from("<>"),
            "bigtiff": st.booleans(),
            "tile": st.sampled_from([None, (16, 16)]),
        }
    ),
)
def test_layouts_are_read_and_written_whole(deep, channels, planar, layout, tmp_path_factory):
    samples = np.dstack([DEEP, GREY[::-1]] if deep else [RGB, RGB[::-1, :, :1]])[..., :channels]
    planar = planar and channels > 1
    photo = stored(
        np.moveaxis(samples, 2, 0) if planar else samples.squeeze(),
        photometric="rgb" if channels > 2 else "minisblack",
        planarconfig="separate" if planar else "contig" if channels > 1 else None,
        extrasamples=["unassalpha"] * (1 - channels % 2),
        extratags=[(271, "s", 0, "Pinhole", True)],
        **layout,
    )
    result = tmp_path_factory.mktemp("tiff") / "a.tif"
    write_photo(result, photo)
    assert_array_equal(np.atleast_3d(tifffile.imread(result)), samples, strict=True)
    assert b'"shape"' not in result.read_bytes()
    assert b"Pinhole" in result.read_bytes() or (layout["bigtiff"] and layout["byteorder"] == ">")


def test_white_is_zero_and_odd_depths_get_their_full_range():
    assert_array_equal(stored(~GREY[..., 0], photometric="miniswhite").colour, GREY)
    assert_array_equal(stored(~RGB[..., 0], photometric="miniswhite").colour, RGB[..., :1])
    assert_array_equal(stored(RGB[..., 0] < 128, photometric="miniswhite").colour, (RGB[..., :1] >= 128) * 255)
    pytest.importorskip("imagecodecs", "2026.3.6")  # older ones read odd depths, but can't write them
    assert_allclose(stored(DEEP >> 4, bitspersample=12).colour, DEEP, atol=16)
    assert_array_equal(stored(RGB[..., 0] >> 4, bitspersample=4).colour, (RGB[..., :1] >> 4) * 17)


@pytest.mark.parametrize("colour", [RGB, DEEP, GREY], ids=["rgb", "deep", "grey"])
def test_premultiplied_alpha_is_divided_out(colour):
    white = np.iinfo(colour.dtype).max
    alpha = np.full_like(colour[..., :1], white // 3)
    alpha[0] = 0
    samples = np.dstack([(colour * (alpha / white)).round().astype(colour.dtype), alpha])
    photo = stored(samples, photometric="minisblack" if colour is GREY else "rgb", extrasamples=["assocalpha"])
    assert_allclose(photo.colour[1:], colour[1:], atol=2)
    assert_array_equal(photo.alpha, alpha)


@pytest.mark.parametrize("mode", ["P", "CMYK", "LAB", "YCbCr", "1"])
def test_other_colour_models_come_out_as_pillow_shows_them(mode):
    image = Image.fromarray(RGB).convert(mode)
    assert_allclose(read_photo(save("a.tif", image)).rgb, image.convert("RGB"), atol=int(mode == "LAB"))


def test_jpeg_inside_and_opencvs_unmarked_alpha():
    assert np.abs(stored(RGB, compression="jpeg", compressionargs={"level": 98}).colour - RGB.astype(int)).mean() < 8
    cv2.imwrite("a.tif", np.dstack([DEEP[..., ::-1], GREY]))
    photo = read_photo(Path("a.tif"))
    assert_array_equal(np.dstack([photo.colour, photo.alpha]), np.dstack([DEEP, GREY]))


@pytest.mark.parametrize(
    "pages",
    [
        [(DEEP, {}), (RGB[::4, ::4], {})],
        [(RGB[::4, ::4], {"subfiletype": 1}), (DEEP, {})],
        [(DEEP, {}), (DEEP[:20, :30], {"subfiletype": 1}), (DEEP[::2, ::2], {"subfiletype": 1})],
        [(DEEP, {"subifds": 1}), (DEEP[::2, ::2], {"subfiletype": 1})],
    ],
)
def test_thumbnails_and_overviews_are_no_frames(pages):
    with tifffile.TiffWriter("a.tif") as file:
        for samples, settings in pages:
            file.write(samples, **settings)
    assert_array_equal(read_photo(Path("a.tif")).colour, DEEP)


@pytest.mark.parametrize(
    ("samples", "settings", "message"),
    [
        (np.stack([RGB, RGB]), {}, "several frames"),
        (RGB.astype(np.float32), {"photometric": "rgb"}, "floating-point"),
        (RGB.astype(np.int16), {"photometric": "rgb"}, "signed"),
        (np.dstack([RGB, RGB]), {"photometric": "minisblack", "planarconfig": "contig"}, "6 bands"),
        (np.dstack([RGB] * 7), {"photometric": "rgb", "extrasamples": [0] * 18}, "21 bands, and the limit is 16"),
        (RGB, {"extratags": [(50706, "B", 4, (1, 4, 0, 0), True)]}, "camera raw"),
    ],
)
def test_what_is_no_single_picture_is_refused(samples, settings, message):
    with pytest.raises(CasdyfError, match=rf"a\.tif: .*{message}"):
        stored(samples, **settings)


def test_a_cut_or_huge_file_is_refused():
    tifffile.imwrite("a.tif", DEEP)
    cut_off("a.tif")
    with pytest.raises(CasdyfError, match=r"a\.tif: it is cut off"):
        read_photo(Path("a.tif"))
    with tifffile.TiffFile("a.tif", mode="r+") as file:
        for side in ("ImageWidth", "ImageLength"):
            file.pages[0].tags[side].overwrite(20_000)
    with pytest.raises(CasdyfError, match="larger than the limit"):
        read_photo(Path("a.tif"))


def test_sixteen_bits_keep_position_map_coordinates_accents_and_profile():
    tags, corner = Image.Exif(), (0.0, 0.0, 0.0, 448251.75, 5411932.5, 0.0)
    tags.update({ExifTags.IFD.GPSInfo: {2: (48.0, 51.0, 30.0)}, 33922: corner, ExifTags.Base.Artist: "Zoxx"})
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    content = save("a.tif", RGB, exif=tags.tobytes(), icc_profile=profile).read_bytes()
    photo = decode(content.replace(b"Zoxx", "Zoë".encode()), "a.tif")
    write_photo(Path("b.tif"), photo.with_rgb(DEEP))
    assert_array_equal(cv2.imread("b.tif", -1)[..., ::-1], DEEP)
    with tifffile.TiffFile("b.tif") as file:
        page = file.pages[0]
        assert page.tags["GPSTag"].value["GPSLatitude"] == (48, 1, 51, 1, 30, 1)
        assert (page.tags["ModelTiepointTag"].value, page.iccprofile) == (corner, profile)
        assert page.tags["Artist"].value == "Zoë"
