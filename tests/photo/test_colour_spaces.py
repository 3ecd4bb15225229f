"""However a file stores a picture's colours, its result looks like that of the same picture in sRGB."""

import io
import struct
import zlib
from pathlib import Path

import cv2
import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import ExifTags, Image, PngImagePlugin
from support import save
from videos import HAZY, run

from casdyf_basicsr import dehaze, load_network
from casdyf_basicsr.images import Photo, colour, read_photo

SRGB = imagecodecs.cms_profile("srgb")
D65, BT709, P3 = (0.3127, 0.329), (0.64, 0.33, 0.3, 0.6, 0.15, 0.06), (0.68, 0.32, 0.265, 0.69, 0.15, 0.06)


def profile_of(white, primaries, gamma):
    with_luminance = np.c_[np.reshape(primaries, (3, 2)), np.ones(3)].ravel().tolist()
    return imagecodecs.cms_profile("rgb", whitepoint=[*white, 1], primaries=with_luminance, gamma=gamma)


PROFILES = {
    "linear": profile_of(D65, BT709, 1.0),
    "ProPhoto": profile_of((0.3457, 0.3585), (0.7347, 0.2653, 0.1596, 0.8404, 0.0366, 0.0001), 1.8),
    "Adobe": imagecodecs.cms_profile("adobergb"),
    "P3": profile_of(D65, P3, 2.2),
}
DISPLAY_P3 = imagecodecs.cms_profile(
    "rgb",
    whitepoint=[*D65, 1],
    primaries=[0.68, 0.32, 1, 0.265, 0.69, 1, 0.15, 0.06, 1],
    transferfunction=np.uint16(colour.srgb_light(np.linspace(0, 1, 1024)) * 65535 + 0.5),
)


def converted(pixels, source, target, dtype):
    floats = np.float32(pixels / np.iinfo(pixels.dtype).max)
    floats = imagecodecs.cms_transform(floats, source, target, colorspace="rgb", outcolorspace="rgb", intent=1)
    return (floats.clip(0, 1) * np.iinfo(dtype).max).round().astype(dtype)


def result_of(source):
    done = run(source, "--png")
    assert done.exit_code == 0, done.stderr
    return read_photo(Path("out", source).with_suffix(".png"))


@pytest.fixture(scope="module")
def expected():
    return dehaze(load_network("photo"), HAZY)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("name", PROFILES)
def test_a_profile_is_obeyed(name, dtype, expected):
    tifffile.imwrite("a.tif", converted(HAZY, SRGB, PROFILES[name], dtype), iccprofile=PROFILES[name])
    result = result_of("a.tif")
    assert result.profile == PROFILES[name]
    assert cv2.PSNR(converted(result.rgb, result.profile, SRGB, np.uint8), expected) > (42 if dtype == np.uint8 else 50)


def test_a_grey_profile_is_obeyed():
    grey = HAZY[..., 1:2].repeat(3, 2)
    linear = converted(grey, SRGB, PROFILES["linear"], np.uint16)[..., 0]
    tifffile.imwrite("a.tif", linear, iccprofile=imagecodecs.cms_profile("gray", gamma=1.0))
    result = converted(result_of("a.tif").rgb, PROFILES["linear"], SRGB, np.uint8)
    assert cv2.PSNR(result, dehaze(load_network("photo"), grey)) > 50


P3_CHUNK = {b"cHRM": struct.pack(">8I", *(round(x * 1e5) for x in D65 + P3))}
PNG_SPACES = {
    "gAMA": (PROFILES["linear"], {b"gAMA": (100_000).to_bytes(4)}),
    "cICP": (PROFILES["linear"], {b"cICP": b"\1\x08\0\1"}),
    "cICP over a profile": (
        PROFILES["linear"],
        {b"cICP": b"\1\x08\0\1", b"iCCP": b"p\0\0" + zlib.compress(DISPLAY_P3)},
    ),
    "gAMA and cHRM": (PROFILES["P3"], {b"gAMA": (45_455).to_bytes(4), **P3_CHUNK}),
    "cHRM": (DISPLAY_P3, P3_CHUNK),
}


def write_png(name, dtype=np.uint16):
    profile, chunks = PNG_SPACES[name]
    encoded, added = imagecodecs.png_encode(converted(HAZY, SRGB, profile, dtype)), io.BytesIO()
    for chunk in chunks.items():
        PngImagePlugin.putchunk(added, *chunk)
    Path("a.png").write_bytes(encoded[:33] + added.getvalue() + encoded[33:])
    return profile


@pytest.mark.parametrize("name", PNG_SPACES)
def test_a_pngs_colour_chunks_are_obeyed(name, expected):
    profile = write_png(name)
    assert cv2.PSNR(converted(result_of("a.png").rgb, profile, SRGB, np.uint8), expected) > 50


@pytest.mark.parametrize("suffix", ["jpg", "tif", "webp", "bmp"])
@pytest.mark.parametrize("name", PNG_SPACES)
def test_a_format_without_those_chunks_gets_srgb(name, suffix, expected):
    write_png(name)
    assert run("a.png", "-o", f"b.{suffix}").exit_code == 0
    result = read_photo(Path(f"b.{suffix}"))
    assert result.profile is None
    wanted = read_photo(save("c.jpg", expected, quality=95, subsampling=0)).rgb if suffix == "jpg" else expected
    assert cv2.PSNR(converted(result.rgb, SRGB, SRGB, np.uint8), wanted) > (42 if suffix == "jpg" else 50)


def test_converting_to_srgb_keeps_eight_bits(expected):
    write_png("gAMA", np.uint8)
    assert run("a.png", "-o", "b.tif").exit_code == 0
    result = tifffile.imread("b.tif")
    assert result.dtype == np.uint8
    assert cv2.PSNR(result, expected) > 42


def test_a_format_that_cannot_hold_the_profile_gets_srgb(expected):
    linear = converted(HAZY, SRGB, PROFILES["linear"], np.uint16)
    tifffile.imwrite("a.tif", linear, iccprofile=PROFILES["linear"])
    assert run("a.tif", "-o", "a.bmp").exit_code == 0
    assert cv2.PSNR(read_photo(Path("a.bmp")).rgb, expected) > 50
    tifffile.imwrite("grey.tif", linear[..., 1], iccprofile=imagecodecs.cms_profile("gray", gamma=1.0))
    assert run("grey.tif", "-o", "grey.webp", "--strength", 0).exit_code == 0
    np.testing.assert_allclose(read_photo(Path("grey.webp")).rgb[..., 1], HAZY[..., 1], atol=1)


def test_adobe_rgb_that_only_exif_names_is_obeyed(expected):
    tags = Image.Exif()
    tags[ExifTags.IFD.Exif] = {ExifTags.Base.ColorSpace: 0xFFFF, ExifTags.IFD.Interop: {1: "R03"}}
    save("a.jpg", converted(HAZY, SRGB, PROFILES["Adobe"], np.uint8), exif=tags.tobytes(), quality=100, subsampling=0)
    result = result_of("a.jpg")
    assert cv2.PSNR(converted(result.rgb, result.profile, SRGB, np.uint8), expected) > 40


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_colours_beyond_srgb_are_not_clipped(dtype):
    profile, white = PROFILES["ProPhoto"], np.iinfo(dtype).max
    stored = converted(HAZY, SRGB, profile, dtype)
    stored[40:50, 40:50], stored[40:50, 50:60] = (np.array([red, 0.7, 0.2]) * white for red in (0.1, 0.2))
    tifffile.imwrite("a.tif", stored, iccprofile=profile)
    result = result_of("a.tif").rgb
    within_srgb = converted(converted(result, profile, SRGB, np.uint16), SRGB, profile, dtype)
    assert result[45, 49, 0] + 0.05 * white < result[45, 50, 0] < within_srgb[45, 50, 0] - 0.1 * white
    np.testing.assert_array_equal(Photo(stored, profile=profile).edited(np.copy).rgb, stored)


@pytest.mark.parametrize("profile", [None, SRGB, b"damaged", imagecodecs.cms_profile("gray", gamma=1.0)], ids=range(4))
def test_srgb_and_unusable_profiles_convert_nothing(profile):
    shown = []
    Photo(HAZY, profile=profile).edited(lambda rgb: shown.append(rgb) or rgb)
    assert shown[0] is HAZY


@pytest.mark.parametrize("bits", [8, 10, 12, 14])
def test_fewer_bits_in_sixteen_keep_their_scale(bits, expected):
    white = 2**bits - 1
    tifffile.imwrite("a.tif", np.uint16((HAZY * (white / 255)).round()))
    result = result_of("a.tif").rgb
    assert result.max() <= white
    assert cv2.PSNR(np.uint8((result * (255 / white)).round()), expected) > 48


@pytest.mark.parametrize("weights", ["photo", "dcp"])
@pytest.mark.parametrize("level", [4096, 65535])
def test_one_bright_pixel_changes_no_other(level, weights):
    samples = HAZY * np.uint16(16)
    tifffile.imwrite("a.tif", samples)
    samples[10, 20] = level
    tifffile.imwrite("b.tif", samples)
    assert run("a.tif", "b.tif", "-w", weights).exit_code == 0
    expected = tifffile.imread("out/a.tif")
    expected[10, 20] = level
    np.testing.assert_allclose(tifffile.imread("out/b.tif"), expected, atol=4)


@pytest.mark.parametrize("vivid_rows", [0, 10, 90])
def test_display_p3_converts_twice_only_where_srgb_clips(vivid_rows):
    space, stored = colour.of_profile(DISPLAY_P3, grey=False), converted(HAZY, SRGB, DISPLAY_P3, np.uint8)
    stored[:vivid_rows] = 20, 200, 40
    before = space.to_srgb(stored)
    after = cv2.subtract(before, np.full_like(before, 30))
    result, exact = (each.restored(stored, before, after) for each in (space, space._replace(only_clips=False)))
    assert space.only_clips
    np.testing.assert_allclose(result, exact, atol=1)
    np.testing.assert_array_equal(result[:vivid_rows], exact[:vivid_rows])
